"""The writing of a command's result to the path that the user named."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress

import pyarrow.parquet
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.infra.delta import SPARK_FILE, Table
from slatewise.infra.errors import BadInput
from slatewise.infra.frames import cached
from slatewise.infra.store import Place

PARTITION_LINES = 100_000
RANKED, PANELS = ["request_id", "doc_ids", "scores"], ["query", "entity_ids", "scores", "sources"]
LONGEST_LINE = 16 << 20
_BOOKKEEPING = re.compile(r"\.?_(SUCCESS|temporary/|committed_|started_)")  # files of Spark's committers


def _columns_of(target: Place) -> list[str] | None:
    """Return the columns of the data at `target`: [] if it has no rows, None if `write` could not have written it."""
    if target.name.endswith(".jsonl"):
        with suppress(IsADirectoryError, ValueError, TypeError, RecursionError), target.fs.open(target.path) as file:
            return list(dict(json.loads(line))) if (line := file.readline(LONGEST_LINE)) else []
        return None
    if target.fs.isfile(target.path):
        return None
    if not target.name.endswith((".csv", ".parquet")):
        return Table(target).columns() if Table(target).exists() else None if target.contents() else []
    names = [name for name in target.contents() if not _BOOKKEEPING.match(name)]
    if not all(map(SPARK_FILE.fullmatch, names)):
        return None
    for part in (target / name for name in names if not name.startswith(".")):
        with suppress(ValueError), part.fs.open(part.path) as file:
            if target.name.endswith(".parquet"):
                return list(pyarrow.parquet.read_schema(file).names)
            return file.readline(LONGEST_LINE).decode().strip().split(",")
        return None
    return None if any(name.startswith("_temporary/") for name in target.contents()) else []  # a job may be writing


def checked(target: Place, source: str) -> Place:
    """Refuse an output whose writing would destroy anything but an earlier answer, which is known by its columns."""
    if target.url == source or source.startswith(f"{target}/"):
        raise BadInput(f"--output {target} would overwrite the input. Choose another.")
    if target.exists() and _columns_of(target) not in ([], RANKED, PANELS):
        raise BadInput(f"--output {target} holds something other than an earlier output. Choose another, or remove it.")
    return target


def write_lines(rows: DataFrame, count: int, order: Sequence[str], line: Column, target: Place) -> None:
    """Write about `count` rows, sorted, as one text file. The driver holds one partition at a time.

    Rows that fill more than one partition are read twice, the first time for a sample.
    """
    lines = rows.repartitionByRange(1 + count // PARTITION_LINES, *order).sortWithinPartitions(*order).select(line)
    target.write_all(f"{row[0]}\n".encode() for row in lines.toLocalIterator(prefetchPartitions=True))


def _cell(name: str, kind: str) -> Column:
    if kind.startswith("array"):
        return F.to_json(name).alias(name)
    # A spreadsheet would run text that begins like a formula.
    return F.regexp_replace(name, r"^([=+\-@\t\r])", "'$1").alias(name)


def write(rows: DataFrame, count: int, columns: Iterable[str], target: Place) -> None:
    """Write rows in the format that the target's name implies.

    `.jsonl` is one file, in the order of `file` and `line`; `.csv` and `.parquet` are folders; the rest is Delta.
    """
    chosen = rows.select(*columns)
    if count < PARTITION_LINES:
        chosen = chosen.repartition(1)
    if target.name.endswith(".jsonl"):
        line = F.to_json(F.struct(*chosen.columns), {"ignoreNullFields": "false"})
        with cached(rows) if count >= PARTITION_LINES else nullcontext(rows) as ready:
            write_lines(ready, count, ["file", "line"], line, target)
    elif target.name.endswith(".csv"):
        chosen.select([_cell(*column) for column in chosen.dtypes]).write.csv(
            target.url, "overwrite", header=True, escape='"'
        )
    elif target.name.endswith(".parquet"):
        chosen.write.parquet(target.url, "overwrite")
    else:
        Table(target).write(chosen)
