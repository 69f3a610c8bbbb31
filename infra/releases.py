"""Staged tables, and their copying into `published/`. Reading needs no Spark."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from slatewise.infra.errors import BadInput
from slatewise.infra.lake import Lake
from slatewise.infra.schemas import RELEASES, TABLES

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

RELEASES_LISTED = 400


def in_parallel[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> dict[Item, Result]:
    """Run `work` on each item in threads. Small Spark jobs mostly wait on the driver, so they overlap well."""
    items = list(items)
    with ThreadPoolExecutor(3) as pool:
        return dict(zip(items, pool.map(work, items), strict=True))


class Staged:
    """The tables in `staged/<release>/`: Parquet folders, and a manifest that names each table's folder."""

    def __init__(self, lake: Lake, release: str) -> None:
        self.release, self.place = release, lake / "staged" / release
        self.folders: dict[str, str] = (self.place / "manifest.json").read_json({})

    def read(self, spark: SparkSession, name: str) -> DataFrame:
        if name not in self.folders:
            from slatewise.infra.frames import empty

            return empty(spark, TABLES[name].ddl)
        return spark.read.schema(TABLES[name].ddl).parquet((self.place / self.folders[name]).url)

    def write(self, name: str, rows: DataFrame) -> None:
        """Write a table to a new folder, which takes effect at `commit`."""
        from pyspark.sql import functions as F

        folder = f"{name}-{uuid.uuid4().hex[:8]}"
        TABLES[name].conform(rows.withColumn("release", F.lit(self.release))).write.parquet((self.place / folder).url)
        self.folders[name] = folder

    def commit(self) -> None:
        (self.place / "manifest.json").write_json(self.folders)
        for child in self.place.children():
            if child.name not in ("manifest.json", *self.folders.values()):
                child.remove()


class Release(BaseModel):
    """One row of `published/releases`."""

    release: str
    date: date
    status: str
    reason: str
    versions: dict[str, int] = {}
    entity_index: str | None = None
    held: bool = False
    created: datetime
    trained_until: datetime
    figures: dict[str, float] = {}


class Releases:
    """The `published/releases` table, held in memory. Changes to it are stored by `commit`."""

    def __init__(self, lake: Lake) -> None:
        self.lake, self.table = lake, lake.table("published/releases")
        rows: list[dict[str, Any]] = [
            row | {name: dict(row[name]) for name in ("versions", "figures")} for row in self.table.rows()
        ]
        self.all = sorted((Release(**row) for row in rows), key=lambda release: release.created)

    @property
    def live(self) -> Release | None:
        return next((release for release in self.all if release.status == "live"), None)

    def require_live(self) -> Release:
        if not self.live:
            raise BadInput(f"{self.lake.root} has no live release. Run `slatewise nightly` first.")
        return self.live

    def find(self, name: str) -> Release | None:
        return next((release for release in self.all if release.release == name), None)

    def copy(self, spark: SparkSession, release: str, tables: Iterable[str] = TABLES) -> dict[str, int]:
        """Make these published tables hold a staged release; return their new versions."""
        staged = Staged(self.lake, release)
        return in_parallel(
            lambda name: self.lake.table(f"published/{name}").write(
                TABLES[name].conform(staged.read(spark, name)), new_columns=True
            ),
            tables,
        )

    def commit(self, spark: SparkSession) -> None:
        import pyarrow as pa

        from slatewise.infra.frames import arrow_schema

        self.all = [r for at, r in enumerate(self.all) if r.versions or at >= len(self.all) - RELEASES_LISTED]
        rows = [
            r.model_dump() | {"versions": list(r.versions.items()), "figures": list(r.figures.items())}
            for r in self.all
        ]
        frame = spark.createDataFrame(pa.Table.from_pylist(rows, arrow_schema(RELEASES.ddl)))
        self.table.write(RELEASES.conform(frame).coalesce(1))

    def torn(self) -> list[str]:
        """Return the tables that are ahead of the live release, as when a run died between two commits."""
        live = self.live
        found = {name: self.lake.table(f"published/{name}").version() for name in TABLES if live}
        return [name for name, version in found.items() if live and version != live.versions.get(name)]

    def repair(self, spark: Callable[[], SparkSession]) -> None:
        """Restore the live release in any table that is ahead of it."""
        if (torn := self.torn()) and self.live:
            self.live.versions |= self.copy(spark(), self.live.release, torn)
            self.commit(spark())

    def go_live(self, spark: SparkSession, release: Release, outgoing: str, why: str) -> None:
        """Publish a release's tables, and give the one that it replaces the status `outgoing` and reason `why`."""
        release.versions = self.copy(spark, release.release)
        if previous := self.live:
            previous.status, previous.reason, previous.held = outgoing, why, False
        release.status = "live"


def now() -> datetime:
    return datetime.now(UTC)
