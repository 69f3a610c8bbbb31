"""Parsed rows as `events/` keeps them: in parcels, one for each file, kind and day."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date
from functools import reduce
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from features.kernel.arrays import Array, Ragged, mix, offsets_of
from features.logs.columns import as_list, list_lengths, present
from features.logs.parse import ENVELOPE
from features.logs.shape import EVENT, TIMED
from infra import clock, parcels
from infra.parcels import Parcel

LABELS = "file string, kind string, day date"


def hashed(values: pa.Array | pa.ChunkedArray) -> Array:
    """A 64-bit key for each value, made from its content; 0 for null."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if values.null_count == len(values):
        return np.zeros(len(values), np.int64)
    if pa.types.is_map(values.type):
        values = values.view(pa.list_(pa.struct([values.type.key_field, values.type.item_field])))
    if pa.types.is_list(values.type):
        items = Ragged(hashed(values.flatten()), offsets_of(list_lengths(values)))
        keys = np.diff(offsets_of(mix(mix(items.values, items.place), 1))[items.offsets]) + 1
    elif pa.types.is_struct(values.type):
        keys = hashed_together(values.flatten())
    elif pa.types.is_string(values.type):
        encoded = values.fill_null("").dictionary_encode()
        distinct = pd.util.hash_array(encoded.dictionary.to_numpy(False), categorize=False)
        keys = distinct.view(np.int64)[encoded.indices.to_numpy()]
    else:
        numbers = values.cast(pa.float64() if pa.types.is_floating(values.type) else pa.int64()).fill_null(0)
        keys = mix(numbers.to_numpy().view(np.int64), 1)
    return keys * present(values) if values.null_count else keys


def hashed_together(columns: Iterable[pa.Array | pa.ChunkedArray]) -> Array:
    return reduce(mix, map(hashed, columns))


def keyed(events: pa.Table) -> pa.Table:
    """The key is made from content, so a repeated row repeats it. What was not understood has only its place."""
    unused = events["kind"][0].as_py() == "unused"
    names = ("file", "line") if unused else ("kind", *(name for name, _ in EVENT))
    return events.append_column("key", pa.array(hashed_together(events[name] for name in names)))


def wrapped(batches: Iterable[pa.RecordBatch], zone: ZoneInfo) -> Iterator[Parcel]:
    """What a parser gave, for one file or many."""
    for table in parcels.gathered(pa.Table.from_batches([batch]) for batch in batches):
        for _, rows in parcels.by_label(table, hashed_together([table["file"], table["kind"]])):
            labels = {name: rows[name][0].as_py() for name in ("file", "kind")}
            if labels["kind"] == "account":
                yield from (labels | {"payload": raw.encode()} for raw in as_list(rows["raw"].combine_chunks()))
                continue
            rows = keyed(rows) if "search_id" in rows.column_names else rows
            days: Iterable[tuple[date | None, pa.Table]] = [(None, rows)]
            if labels["kind"] in TIMED:
                days = parcels.by_label(rows, clock.days_of(rows["time"].to_numpy(), zone))
            yield from (labels | {"day": day} | parcels.wrap(some, "zstd") for day, some in days)


def from_rows(rows: DataFrame, zone: ZoneInfo) -> DataFrame:
    """The parcels of a table that has one row for each event, and its `log`."""
    schema = pa.schema(ENVELOPE + EVENT)

    def wrap(batches: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
        for table in parcels.gathered(pa.Table.from_batches([batch]) for batch in batches):
            for _, some in parcels.by_label(table, hashed(table["log"])):
                parsed = some.select(schema.names).cast(schema).to_batches()
                yield from ({"log": some["log"][0].as_py()} | parcel for parcel in wrapped(parsed, zone))

    return parcels.make(rows, wrap, f"{LABELS}, log string")
