"""Parsed rows as `events/` stores them: in record batches, each of one file, kind and day."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date
from zoneinfo import ZoneInfo

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.infra import clock, record_batches
from slatewise.infra.arrays import mix
from slatewise.infra.frames import column_or_nulls
from slatewise.infra.record_batches import PackedBatch
from slatewise.infra.text import key_of
from slatewise.ingest.columns import as_list
from slatewise.ingest.hashing import hashed, hashed_together
from slatewise.ingest.input_format import EVENT, NOT_UNDERSTOOD, TIMED

LABELS = "file string, kind string, day date"
# Stored keys were made from these columns, in this order.
_ALWAYS_IN_KEY = (
    *("kind", "search_id", "user_id", "session_id", "time", "query", "results", "position"),
    *("entities", "engine_results", "variant", "clicks", "document"),
)


def keyed(events: pa.Table) -> pa.Table:
    """Add a `key` that hashes each event's content, so duplicates share it. Rejected and unused rows use `origin`."""
    if events["kind"][0].as_py() in NOT_UNDERSTOOD:
        return events.append_column("key", events["origin"])
    key = hashed_together(column_or_nulls(events, name) for name in _ALWAYS_IN_KEY)
    for name in dict(EVENT).keys() - set(_ALWAYS_IN_KEY):  # a row that lacks a newer column keeps the key that it had
        key += (more := hashed(events[name])).astype(bool) * mix(more, key_of(name))
    return events.append_column("key", [key])


def wrapped(batches: Iterable[pa.RecordBatch], zone: ZoneInfo) -> Iterator[PackedBatch]:
    """Pack a parser's output, for one file or many, into record batches labelled by file, kind and day."""
    for table in record_batches.gathered(pa.Table.from_batches([batch]) for batch in batches):
        for _, rows in record_batches.by_label(table, hashed_together([table["file"], table["kind"]])):
            labels = {name: rows[name][0].as_py() for name in ("file", "kind")}
            if labels["kind"] == "file_stats":
                yield from (labels | {"payload": raw.encode()} for raw in as_list(rows["raw"].combine_chunks()))
                continue
            rows = keyed(rows) if "search_id" in rows.column_names else rows
            yield from (
                labels | {"day": day} | record_batches.wrap(day_rows, "zstd") for day, day_rows in by_day(rows, zone)
            )


def by_day(rows: pa.Table, zone: ZoneInfo) -> Iterable[tuple[date | None, pa.Table]]:
    """Split rows of one kind by day. Catalogue rows, and rows with no time, have no day."""
    if rows["kind"][0].as_py() not in (*TIMED, *NOT_UNDERSTOOD) or "time" not in rows.column_names:
        return [(None, rows)]
    if not rows["time"].null_count:
        return record_batches.by_label(rows, clock.days_of(rows["time"].to_numpy(), zone))
    timed = rows.filter(rows["time"].is_valid())
    return [(None, rows.filter(rows["time"].is_null())), *(by_day(timed, zone) if len(timed) else ())]


def with_days(stored: DataFrame, otherwise: date) -> DataFrame:
    """Give a day to the rejected and unused rows that have none, so that they too leave the history window."""
    return stored.withColumn("day", F.coalesce("day", F.when(F.col("kind").isin(*NOT_UNDERSTOOD), F.lit(otherwise))))
