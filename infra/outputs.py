"""Writing a command's result where the user asked for it."""

from __future__ import annotations

from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from infra.delta import Table
from infra.errors import BadInput
from infra.store import Place


def checked(target: Place, source: str) -> Place:
    """Refuse an output whose writing would destroy something that is not an earlier output."""
    if target.url == source or source.startswith(f"{target}/"):
        raise BadInput(f"--output {target} would overwrite the input. Choose another.")
    if target.fs.isdir(target.path) and target.children():
        ours = (target / "_SUCCESS").exists() if target.name.endswith((".csv", ".parquet")) else Table(target).exists()
        if not ours or target.name.endswith(".jsonl"):
            raise BadInput(f"--output {target} is a folder that holds other files. Choose another.")
    return target


def write_lines(lines: DataFrame, target: Place) -> None:
    """One plain file from a frame of one column. The driver holds a partition at a time."""
    target.write_all(f"{row[0]}\n".encode() for row in lines.toLocalIterator(prefetchPartitions=True))


def _cell(name: str, kind: str) -> Column:
    if kind.startswith("array"):
        return F.to_json(name).alias(name)
    # A spreadsheet would run text that begins like a formula.
    return F.regexp_replace(name, r"^([=+\-@\t\r])", "'$1").alias(name)


def write(rows: DataFrame, columns: Iterable[str], target: Place) -> None:
    """`.jsonl` is one file, in the order of `file` and `line`; `.csv` and `.parquet` are folders; the rest is Delta."""
    chosen = rows.select(*columns)
    if target.name.endswith(".jsonl"):
        write_lines(
            rows.orderBy("file", "line").select(F.to_json(F.struct(*chosen.columns), {"ignoreNullFields": "false"})),
            target,
        )
    elif target.name.endswith(".csv"):
        chosen.select([_cell(*column) for column in chosen.dtypes]).write.csv(
            target.url, "overwrite", header=True, escape='"'
        )
    elif target.name.endswith(".parquet"):
        chosen.write.parquet(target.url, "overwrite")
    else:
        Table(target).write(chosen)
