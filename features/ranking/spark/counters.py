"""Click statistics on Spark: daily totals, and each request's counters as of its own cutoff.

Counters are spread over buckets by key, so one hot query's work is spread too. They travel as packed
arrays, one row for each (shard, bucket), rather than one row for each count.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from slatewise.features.ranking import click_stats
from slatewise.features.ranking.history import History
from slatewise.features.ranking.spark.counting import count_before
from slatewise.features.ranking.spark.shards import Shard, numbers
from slatewise.infra.arrays import Array, Arrays, grouped, stacked
from slatewise.infra.clock import NEVER
from slatewise.infra.frames import column_or_nulls, spread
from slatewise.infra.store import pack, unpack

TOTALS_SCHEMA = "day date, payload binary"
_MESSAGES = "bucket int, shard int, payload binary"
_COUNTS = -1  # in place of a shard: the message holds counts, not lookups
_EXPORTED = 0x5BD1E9955BD1E995  # sets the keys of the exported scorer's counters apart
SEARCHES_PER_BUCKET = 30_000


def bucket_count(searches: int, cores: int) -> int:
    return max(1, searches // SEARCHES_PER_BUCKET, min(searches // 5_000, 4 * cores))


def _messages(arrays: Arrays, shard: int, buckets: int) -> pa.RecordBatch:
    # The key's top half scaled to the number of buckets, which is several times faster than a remainder.
    each = grouped((arrays["key"] >> 32 & 0xFFFFFFFF) * buckets >> 32, buckets)
    parts = {bucket: rows for bucket, rows in enumerate(each) if len(rows)}
    return pa.record_batch(
        [
            pa.array(list(parts), pa.int32()),
            pa.array([shard] * len(parts), pa.int32()),
            pa.array(
                [pack({name: values.take(rows, axis=0) for name, values in arrays.items()}) for rows in parts.values()],
                pa.binary(),
            ),
        ],
        ["bucket", "shard", "payload"],
    )


def _rows(batches: Iterable[pa.RecordBatch]) -> Iterator[dict]:
    return (batch.slice(at, 1).to_pylist()[0] for batch in batches for at in range(len(batch)))


def _joined(payloads: list[bytes]) -> Arrays:
    return stacked([unpack(payload) for payload in payloads])


def daily_totals(shards: DataFrame, midnights: dict[date, int], buckets: int) -> DataFrame:
    """Return each counter's totals for each of these days, given the instants at which they begin."""
    days, starts = list(midnights), np.array(list(midnights.values()))

    def send(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in _rows(batches):
            events = click_stats.events(History.load(unpack(row["history"])), int(starts[0]))
            events["day"] = (np.searchsorted(starts, events.pop("time"), "right") - 1).astype(np.uint16)
            yield _messages(events, _COUNTS, buckets)

    def add_up(messages: pa.Table) -> pa.Table:
        events = _joined(messages["payload"].to_pylist())
        each = [rows for rows in grouped(events["day"], len(days)) if len(rows)]
        totals = [pack(click_stats.add_up(events["key"][rows], events["add"].take(rows, axis=0))) for rows in each]
        return pa.table({"day": [days[events["day"][rows[0]]] for rows in each], "payload": totals})

    return spread(shards.select("history").mapInArrow(send, _MESSAGES), "bucket", buckets).applyInArrow(
        add_up, TOTALS_SCHEMA
    )


def shard_lookups(shard: Shard) -> Iterator[tuple[Array, Array]]:
    """Yield the (key, cutoff) of the counters that each run of requests needs, in the order of `Shard.batches`.

    A request with `counted_until` sees other users' clicks only up to then.
    """
    until, exported = (column_or_nulls(shard.request_rows, name) for name in ("counted_until", "as_exported"))
    cutoff = np.minimum(shard.requests.cutoff, numbers(until.cast(pa.int64()), NEVER))
    salt = _EXPORTED * numbers(exported.cast(pa.int64()))
    for _, parts in shard.batches():
        for rows in parts:
            key, request = click_stats.lookups(shard.requests.take(rows))
            yield key ^ salt[rows][request], cutoff[rows][request]


def answers(
    shards: DataFrame, totals: DataFrame | None, since: int, buckets: int, exported: DataFrame | None = None
) -> DataFrame:
    """Answer every shard's lookups, as rows of (shard, payload).

    A payload has the counters that are not zero, as `at` (which lookup) and `totals`. The argument `totals` has the
    daily totals from before `since`; the shards hold all that happened from then on. `exported` holds shards of the
    whole log as the exported scorer counts it.
    """

    def send_exported(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in _rows(batches):
            events = click_stats.events(History.load(unpack(row["history"])))
            yield _messages(events | {"key": events["key"] ^ _EXPORTED}, _COUNTS, buckets)

    def send(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in _rows(batches):
            shard = Shard.load(row)
            yield _messages(click_stats.events(shard.history, since), _COUNTS, buckets)
            if len(shard.requests):
                key, time = map(np.concatenate, zip(*shard_lookups(shard), strict=True))
                yield _messages(
                    {"key": key, "time": time, "at": np.arange(len(key), dtype=np.int32)}, row["shard"], buckets
                )

    def send_totals(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            days = _joined(batch["payload"].to_pylist())
            summed = click_stats.add_up(days["key"], days["add"])
            yield _messages(summed | {"time": np.zeros_like(summed["key"])}, _COUNTS, buckets)

    def answer(messages: pa.Table) -> pa.Table:
        received = list(zip(messages["shard"].to_pylist(), messages["payload"].to_pylist(), strict=True))
        counts = [payload for shard, payload in received if shard == _COUNTS]
        lookups = [(shard, unpack(payload)) for shard, payload in received if shard != _COUNTS and counts]
        replies = []
        if lookups:
            key, time = (np.concatenate([lookup[name] for _, lookup in lookups]) for name in ("key", "time"))
            at, totals = count_before(_joined(counts), key, time)
            number = np.concatenate([lookup["at"] for _, lookup in lookups])[at]
            sender = np.repeat(np.arange(len(lookups), dtype=np.int32), [len(lookup["at"]) for _, lookup in lookups])
            replies = [
                pack({"at": number[rows], "totals": totals.take(rows, axis=0)})
                for rows in grouped(sender[at], len(lookups))
            ]
        return pa.table(
            {"shard": pa.array([shard for shard, _ in lookups], pa.int32()), "payload": pa.array(replies, pa.binary())}
        )

    messages = shards.mapInArrow(send, _MESSAGES)
    if exported is not None:
        messages = messages.union(exported.select("history").mapInArrow(send_exported, _MESSAGES))
    if totals is not None:
        messages = messages.union(totals.select("payload").mapInArrow(send_totals, _MESSAGES))
    return spread(messages, "bucket", buckets).applyInArrow(answer, "shard int, payload binary")
