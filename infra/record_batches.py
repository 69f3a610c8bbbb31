"""Arrow record batches that travel through Spark as single binary values.

Spark spends microseconds on each row that it converts, sorts or shuffles, and next to nothing on a batch of thousands.
A DataFrame of packed batches has `payload`, its `rows` and `bytes`, and any label columns that were added.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from slatewise.infra.frames import arrow_schema, with_schema

COLUMNS = "rows long, bytes long, payload binary"
MOST_BYTES = 16 << 20
PackedBatch = dict[str, Any]


def to_bytes(table: pa.Table, compression: str | None = None) -> bytes:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def from_bytes(payload: bytes) -> pa.Table:
    return pa.ipc.open_stream(payload, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def _size(table: pa.Table) -> int:
    """Return the bytes that a table takes in Arrow's stream format."""
    return sum(map(pa.ipc.get_record_batch_size, table.to_batches()))


def wrap(table: pa.Table, compression: str = "lz4") -> PackedBatch:
    """Pack a table into one row of `COLUMNS`."""
    return {"rows": len(table), "bytes": _size(table), "payload": to_bytes(table, compression)}


def unwrap(packed: pa.Table | pa.RecordBatch) -> pa.Table:
    """Unpack some packed batches into one table."""
    return pa.concat_tables(from_bytes(payload.as_buffer()) for payload in packed["payload"]).combine_chunks()


def by_label(table: pa.Table, labels: np.ndarray) -> Iterator[tuple[Any, pa.Table]]:
    """Split a table by label, into (label, rows) pairs."""
    order = np.argsort(labels, kind="stable")
    names, first, counts = np.unique(labels[order], return_index=True, return_counts=True)
    ordered = table if len(names) == 1 else table.take(order)
    return zip(names.tolist(), map(ordered.slice, first, counts, strict=False), strict=True)


def gathered(tables: Iterable[pa.Table], most: int = MOST_BYTES) -> Iterator[pa.Table]:
    """Concatenate small tables into ones of about `most` bytes."""
    held, size = [], 0
    for table in tables:
        held.append(table)
        if (size := size + _size(table)) >= most:
            yield pa.concat_tables(held).combine_chunks()
            held, size = [], 0
    if held:
        yield pa.concat_tables(held).combine_chunks()


def each(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[PackedBatch, pa.Table]]:
    """Yield each packed batch's Spark row, and the table that it holds."""
    for packed_batch in (packed_batch for batch in batches for packed_batch in batch.to_pylist()):
        yield packed_batch, from_bytes(packed_batch["payload"])


def make(rows: DataFrame, work: Callable[[Iterable[pa.RecordBatch]], Iterable[PackedBatch]], labels: str) -> DataFrame:
    """Run `work` on each partition to make a DataFrame of packed batches. `labels` is the DDL of their labels."""
    schema = f"{labels}, {COLUMNS}"
    arrow = arrow_schema(schema)
    return rows.mapInArrow(lambda batches: (pa.RecordBatch.from_pylist([p], arrow) for p in work(batches)), schema)


def expand(packed: DataFrame, fields: Sequence[tuple[str, pa.DataType]]) -> DataFrame:
    """Unpack these columns of the packed batches into ordinary Spark rows."""
    schema = pa.schema(fields)

    def rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in gathered((with_schema(table, schema) for _, table in each(batches)), MOST_BYTES // 8):
            yield from table.to_batches()

    return packed.select("payload").mapInArrow(rows, from_arrow_schema(schema))
