"""Writing a command's result where the user asked for it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from infra.delta import Table
from infra.errors import BadInput
from infra.frames import cached
from infra.store import Place

PARTITION_LINES = 100_000


def checked(target: Place, source: str) -> Place:
    """Refuse an output whose writing would destroy something that is not an earlier output."""
    if target.url == source or source.startswith(f"{target}/"):
        raise BadInput(f"--output {target} would overwrite the input. Choose another.")
    if target.fs.isdir(target.path) and target.children():
        ours = (target / "_SUCCESS").exists() if target.name.endswith((".csv", ".parquet")) else Table(target).exists()
        if not ours or target.name.endswith(".jsonl"):
            raise BadInput(f"--output {target} is a folder that holds other files. Choose another.")
    return target


def write_lines(rows: DataFrame, count: int, order: Sequence[str], line: Column, target: Place) -> None:
    """One plain file from about `count` rows. The driver holds a partition at a time.

    Rows that fill more than one are read twice, the first time for a sample.
    """
    lines = rows.repartitionByRange(1 + count // PARTITION_LINES, *order).sortWithinPartitions(*order).select(line)
    target.write_all(f"{row[0]}\n".encode() for row in lines.toLocalIterator(prefetchPartitions=True))


def _cell(name: str, kind: str) -> Column:
    if kind.startswith("array"):
        return F.to_json(name).alias(name)
    # A spreadsheet would run text that begins like a formula.
    return F.regexp_replace(name, r"^([=+\-@\t\r])", "'$1").alias(name)


def write(rows: DataFrame, count: int, columns: Iterable[str], target: Place) -> None:
    """`.jsonl` is one file, in the order of `file` and `line`; `.csv` and `.parquet` are folders; the rest is Delta."""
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
