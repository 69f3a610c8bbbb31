"""Delta tables. Delta's jars write them, and delta-rs, which no other module imports, lists a version's files."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from slatewise.infra.store import Place

if TYPE_CHECKING:
    from deltalake import DeltaTable
    from pyspark.sql import DataFrame, SparkSession

_GLOB = re.compile(r"[][{}*?\\]")  # Hadoop reads a path as a glob, so these are escaped
# A data file as Spark names it, or Hadoop's checksum of one.
SPARK_FILE = re.compile(r"\.?part-\d{5,}-[0-9a-f-]{36}[.-]c\d{3}[.\w]*")
# For tables of binary payloads: row groups of a few MB, however few rows that is.
_LARGE_VALUES = {
    "parquet.block.size": str(2 << 20),
    "parquet.page.size.row.check.min": "4",
    "parquet.page.size.row.check.max": "32",
    "parquet.enable.dictionary": "false",
    "parquet.statistics.truncate.length": "16",
}


@contextmanager
def _set(spark: SparkSession, properties: dict[str, str]) -> Iterator[None]:
    """Set session properties temporarily. Delta drops Parquet options from a write, but passes on the session's."""
    with ExitStack() as undo:
        for name, value in properties.items():
            before = spark.conf.get(name, None)
            undo.callback(spark.conf.unset, name) if before is None else undo.callback(spark.conf.set, name, before)
            spark.conf.set(name, value)
        yield


@dataclass(frozen=True)
class Table:
    """A Delta table."""

    place: Place
    guard: Callable[[], None] = field(default=lambda: None, compare=False)  # raises if this run may no longer write

    def exists(self) -> bool:
        log = self.place / "_delta_log"
        return any(file.name.endswith(".json") and file.name[0].isdigit() for file in log.children())

    def _open(self, version: int | None = None) -> DeltaTable:
        from deltalake import DeltaTable

        return DeltaTable(self.place.url, version, self.place.delta_options or None)

    def version(self) -> int | None:
        return self._open().version() if self.exists() else None

    def identity(self) -> str:
        """Return the table's id, which changes if the table is deleted and created again."""
        return str(self._open().metadata().id)

    def partitions(self, column: str) -> list[str]:
        """Return the non-null values of a partition column, sorted."""
        return sorted(filter(None, (each[column] for each in self._open().partitions()))) if self.exists() else []

    def columns(self) -> list[str]:
        return [column.name for column in self._open().schema().fields]

    def _paths(self, version: int | None) -> set[str]:
        return set(map(unquote, self._open(version).get_add_actions().column("path").to_pylist()))

    def files(self, version: int | None = None, **partition: str) -> list[Place]:
        """Return the data files of one version, sorted. A folder scan would also find removed ones."""
        wanted = {f"{column}={value}" for column, value in partition.items()}
        return [self.place / path for path in sorted(self._paths(version)) if wanted <= set(path.split("/"))]

    def scan(
        self, version: int | None = None, where: Any = None, columns: list[str] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Stream the rows of one of the lake's tables, without Spark and without the partition column."""
        import pyarrow.dataset

        if paths := [file.path for file in self.files(version)] if self.exists() else []:
            for batch in pyarrow.dataset.dataset(paths, filesystem=self.place.fs).to_batches(
                columns=columns, filter=where, batch_size=2048
            ):
                yield from batch.to_pylist()

    def rows(self, version: int | None = None, where: Any = None) -> list[dict[str, Any]]:
        return list(self.scan(version, where))

    def read(self, spark: SparkSession, version: int | None = None) -> DataFrame:
        """Read one of the lake's tables from its file list, which Delta's own reader runs three jobs to get."""
        from pyspark.sql.types import StructType

        from slatewise.infra.frames import empty

        opened = self._open(version)
        if "deletionVectors" in (opened.protocol().reader_features or ()) and any(
            child.name.startswith("deletion_vector_") for child in self.place.children()
        ):  # another writer has marked rows of these files as deleted
            return spark.read.format("delta").option("versionAsOf", opened.version()).load(self.place.url)
        schema = StructType.fromJson(json.loads(opened.schema().to_json()))
        if not (files := [_GLOB.sub(r"\\\g<0>", file.url) for file in self.files(version)]):
            return empty(spark, schema)
        return spark.read.schema(schema).option("basePath", self.place.url).parquet(*files).select(schema.names)

    def read_any(self, spark: SparkSession) -> DataFrame:
        """Read a user's table with Delta's own reader, since it may have deletion vectors or renamed columns."""
        return spark.read.format("delta").load(self.place.url)

    def write(
        self,
        frame: DataFrame,
        where: str | None = None,
        append: bool = False,
        partition: Sequence[str] = (),
        large_values: bool = False,
        new_columns: bool = False,
    ) -> int:
        """Replace the table or its rows that match `where`, or append, in one commit. Return the new version."""
        self.guard()
        writer = frame.write.format("delta").mode("append" if append else "overwrite")
        if new_columns:
            writer = writer.option("mergeSchema", True)
        if where and self.exists():
            writer = writer.option("replaceWhere", where)
        with _set(frame.sparkSession, _LARGE_VALUES if large_values else {}):
            writer.partitionBy(*partition).save(self.place.url)
        return self._open().version()

    def vacuum(self, keep: Iterable[int] = (), since: int | None = None) -> None:
        """Delete the data files that are read neither by the latest version, one in `keep`, nor any from `since` on.

        Delta's own vacuum goes by age, which would spare a forgotten user and drop a held release.
        """
        if (latest := self.version()) is None:
            return
        found, live = set(self.place.contents()), self._paths(latest)
        if unlisted := live - found:
            raise FileNotFoundError(
                f"A listing of {self.place} lacks its live file {min(unlisted)}, so nothing in it has been deleted."
            )
        versions = {*keep, *range(latest if since is None else since, latest)}
        needed = live.union(*map(self._paths, versions))
        self.guard()
        for path in found:
            *folders, name = path.split("/")
            written_by_us = SPARK_FILE.fullmatch(name) and all("=" in folder for folder in folders)
            if written_by_us and "/".join([*folders, name.removeprefix(".").removesuffix(".crc")]) not in needed:
                (self.place / path).remove()

    def drop(self) -> None:
        """Delete the table: its log, and then the data files. Anything else in its folder stays."""
        self.guard()
        (self.place / "_delta_log").remove()
        for path in self.place.contents():
            if SPARK_FILE.fullmatch(path.rpartition("/")[2]):
                (self.place / path).remove()
