"""The derivation of the rows of `clean/` from parsed events, on Spark."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.infra import clock, frames, record_batches
from slatewise.infra.arrays import Array, mix
from slatewise.infra.clock import NEVER
from slatewise.infra.frames import arrow_schema, partitions, spread
from slatewise.infra.ledger import Day, Ledger
from slatewise.infra.record_batches import PackedBatch
from slatewise.infra.settings import Settings
from slatewise.ingest import assemble
from slatewise.ingest.actions import PURCHASE
from slatewise.ingest.assemble import Assembly
from slatewise.ingest.columns import true
from slatewise.ingest.hashing import hashed, hashed_together
from slatewise.ingest.input_format import EVENT, TIMED

BUCKET_BYTES = 64 << 20
FEW_POSITIONS = 20  # among more positions than this, a single 0 is an outlier
TABLES = {"searches": assemble.SEARCHES, "clicks": assemble.CLICKS, "views": assemble.VIEWS}
_ASSEMBLED = pa.schema(
    [("kind", pa.string()), ("key", pa.int64()), *(each for each in EVENT if each[0] not in ("document", "cleared"))]
)
# `named` counts searches with an id, `typed` clicks with only a query, and `later` pages past the first.
_OF_DAYS = (
    "orphans",
    "digest",
    "on_documents",
    "not_in_list",
    "without_search",
    "purchases",
    "with_attributes",
    "with_pins",
    "with_a_sort",
)
_COUNTS = ("rows", *_OF_DAYS, "named", "typed", "later")


def zero_based_logs(ledger: Ledger, settings: Settings) -> list[str]:
    """Return the logs whose top result has position 0. In those, 0 is about as common as 1 or more so."""
    positions: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for stats in ledger.files.values():
        positions[stats.log].update(stats.positions)
    first = {
        log: 0 if count["zero"] > count["one"] / 2 and (count["zero"] > 1 or count.total() < FEW_POSITIONS) else 1
        for log, count in positions.items()
    }
    first |= {log.path: log.first_position for log in settings.logs if log.first_position is not None}
    return sorted(log for log, position in first.items() if position == 0)


def _one_based(events: pa.Table) -> pa.Table:
    """Add one to every position, for a log that counts positions from 0."""
    one, clicks = pa.scalar(1, pa.int32()), events["clicks"].combine_chunks()
    fields = list(clicks.type.value_type)
    values = [
        pc.add(v, one) if f.name == "position" else v for f, v in zip(fields, clicks.values.flatten(), strict=True)
    ]
    moved = pa.ListArray.from_arrays(clicks.offsets, pa.StructArray.from_arrays(values, fields=fields))
    columns = {"position": pc.add(events["position"], one), "clicks": moved.cast(clicks.type)}
    return pa.table({name: columns.get(name, events[name]) for name in events.column_names})


def _contents(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Flag the rows that hold what only some logs have, so that a night does no work for what its log lacks."""
    names = {"attributes": "with_attributes", "pinned": "with_pins", "sort": "with_a_sort"}
    flags = {count: rows[column].is_valid() for column, count in names.items() if column in rows.column_names}
    return flags | ({"purchases": pc.equal(rows["grade"], PURCHASE)} if "grade" in rows.column_names else {})


def _bucketed(events: pa.Table, key: Array, buckets: int) -> Iterator[PackedBatch]:
    for bucket, rows in record_batches.by_label(events, ((key >> 20) % buckets).astype(np.min_scalar_type(buckets))):
        yield {"bucket": bucket} | record_batches.wrap(rows)


def _each_bucket(
    bucketed: DataFrame, buckets: int, work: Callable[[pa.Table], Iterable[PackedBatch]], labels: str
) -> DataFrame:
    schema = f"{labels}, {record_batches.COLUMNS}"
    arrow = arrow_schema(schema)
    return spread(bucketed, "bucket", buckets).applyInArrow(
        lambda rows: pa.Table.from_pylist(list(work(record_batches.unwrap(rows))), arrow), schema
    )


@dataclass(frozen=True)
class Derived:
    """The searches and clicks derived from events, and each day's counts."""

    packed: DataFrame  # record batches, labelled by `table` and `day`
    days: dict[date, Day]

    def rows(self, table: str, since: date = date(1970, 1, 1)) -> DataFrame:
        chosen = self.packed.where((F.col("table") == table) & (F.col("day") >= since)).hint("rebalance", "day")
        return record_batches.expand(chosen, [*TABLES[table], ("day", pa.date32())])

    def stored(self, table: str, since: date) -> DataFrame:
        """Return a table's rows from `since` on, in the form that `clean/` holds."""
        return self.rows(table, since).drop("listed_twice").withColumn("time", F.timestamp_micros("time"))


def derive(
    events: DataFrame, ledger: Ledger, settings: Settings, keep: Callable[[DataFrame], DataFrame], until: int = NEVER
) -> Derived:
    """Assemble searches and clicks from the record batches of timed events.

    Events are bucketed by their search's id, or with none by user and query. Where that may have separated a search
    from its later pages or from its clicks, they are bucketed again, all by the user and query of their search.
    """
    events, zone, zero_based = (
        events.where(F.col("kind").isin(*TIMED)),
        settings.zone,
        zero_based_logs(ledger, settings),
    )
    owners = any(log.format == "ubi" and log.user for log in settings.logs)
    size = events.agg(F.sum("bytes")).collect()[0][0] or 0
    buckets = 1 if size < BUCKET_BYTES // 4 else partitions(events.sparkSession, size, BUCKET_BYTES)

    def to_buckets(batches: Iterable[pa.RecordBatch]) -> Iterator[PackedBatch]:
        tables = (
            (_one_based if packed_batch["log"] in zero_based else pa.table)(frames.with_schema(table, _ASSEMBLED))
            for packed_batch, table in record_batches.each(batches)
        )
        for rows in record_batches.gathered(tables, BUCKET_BYTES):
            rows = rows if pc.max(rows["time"]).as_py() < until else rows.filter(pc.less(rows["time"], until))
            key = hashed(rows["search_id"])
            key = key if key.all() else np.where(key, key, mix(hashed(rows["user_id"]), hashed(rows["query"])))
            key = np.where(true(pc.equal(rows["kind"], "view").combine_chunks()), rows["key"].to_numpy(), key)
            yield from _bucketed(rows, key, buckets)

    def assembled(rows: pa.Table) -> Iterator[PackedBatch]:
        assembly = Assembly(rows, owners)
        split_counts = {
            "named": int(assembly.named[assembly.lead].sum()),
            "typed": int((~assembly.named & (assembly.query != 0))[assembly.click_rows].sum()),
            "later": len(assembly.later_pages),
        }
        for name in TABLES:
            table = getattr(assembly, name)
            days, digests = clock.days_of(table["time"].to_numpy(), zone), hashed_together(table.columns) >> 40
            summed = {"digest": digests} | _contents(table) | (assembly.click_fit if name == "clicks" else {})
            for column, values in (summed | {"day": days}).items():
                table = table.append_column(column, values if isinstance(values, pa.ChunkedArray) else [values])
            for day, day_rows in record_batches.by_label(table, days):
                counts = {column: pc.sum(day_rows[column]).as_py() for column in summed}
                counts["orphans"] = day_rows["search_key"].null_count if name == "clicks" else 0
                counts["last"] = pc.max(day_rows["time"]).as_py() * (name != "views")
                payload = record_batches.wrap(day_rows.drop(list(summed)))
                yield {"table": name, "day": day} | counts | split_counts | payload
                split_counts = {}

    def counted(bucketed: DataFrame) -> tuple[DataFrame, list]:
        labels = "table string, day date, last long, " + ", ".join(f"{name} long" for name in _COUNTS[1:])
        made = keep(_each_bucket(bucketed, buckets, assembled, labels))
        sums = (F.sum(name).alias(name) for name in _COUNTS)
        return made, made.groupBy("table", "day").agg(F.max("last").alias("last"), *sums).collect()

    bucketed = record_batches.make(events.select("log", "payload"), to_buckets, "bucket int")
    made, totals = counted(bucketed)
    named, typed, later = (any(row[name] for row in totals) for name in ("named", "typed", "later"))
    if buckets > 1 and named and (typed or later):
        again = _each_bucket(
            bucketed, buckets, lambda rows: _bucketed(*Assembly(rows, owners).regrouped(), buckets), "bucket int"
        )
        made, totals = counted(again)
    days = {row["day"]: Day() for row in totals}
    for row in totals:
        day = days[row["day"]]
        setattr(day, row["table"], row["rows"])
        for name in _OF_DAYS:
            setattr(day, name, getattr(day, name) + (row[name] or 0))
        day.last = max(day.last, row["last"])
    return Derived(made, days)
