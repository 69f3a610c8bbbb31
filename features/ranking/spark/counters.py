"""Click statistics on Spark: daily totals, and each request's counters as of its own cutoff.

Counters are spread over buckets by key, so one hot query's work is spread too. They travel as packed
arrays, rather than as one row for each count.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date
from operator import itemgetter

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from slatewise.features.ranking import click_stats
from slatewise.features.ranking.history import History
from slatewise.features.ranking.spark import routing
from slatewise.features.ranking.spark.counting import count_before
from slatewise.features.ranking.spark.routing import Route
from slatewise.features.ranking.spark.shards import Shard, numbers
from slatewise.infra.arrays import Array, Arrays, grouped, stacked
from slatewise.infra.clock import NEVER
from slatewise.infra.frames import column_or_nulls, spread
from slatewise.infra.store import pack, unpack

TOTALS_SCHEMA = "day date, payload binary"
_COUNTS, _LOOKUPS = range(2)  # the kinds of message
_EXPORTED = 0x5BD1E9955BD1E995  # sets the keys of the exported scorer's counters apart
SEARCHES_PER_BUCKET = 30_000


def bucket_count(searches: int, cores: int) -> int:
    return max(1, searches // SEARCHES_PER_BUCKET, min(searches // 5_000, 4 * cores))


def to_buckets(buckets: int) -> Route:
    # The key's top half scaled to the number of buckets, which is several times faster than a remainder.
    return Route.to(buckets, lambda arrays: (arrays["key"] >> 32 & 0xFFFFFFFF) * buckets >> 32)


def _rows(batches: Iterable[pa.RecordBatch]) -> Iterator[dict]:
    return (batch.slice(at, 1).to_pylist()[0] for batch in batches for at in range(len(batch)))


def _joined(payloads: list[bytes]) -> Arrays:
    return stacked([unpack(payload) for payload in payloads])


def daily_totals(shards: DataFrame, midnights: dict[date, int], buckets: int) -> DataFrame:
    """Return each counter's totals for each of these days, given the instants at which they begin."""
    days, starts, route = list(midnights), np.array(list(midnights.values())), to_buckets(buckets)

    def send(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in _rows(batches):
            events = click_stats.events(History.load(unpack(row["history"])), int(starts[0]))
            events["day"] = (np.searchsorted(starts, events.pop("time"), "right") - 1).astype(np.uint16)
            yield from route.sent(events, _COUNTS).to_batches()

    def add_up(messages: pa.Table) -> pa.Table:
        events = _joined(messages["payload"].to_pylist())
        each = [rows for rows in grouped(events["day"], len(days)) if len(rows)]
        totals = [pack(click_stats.add_up(events["key"][rows], events["add"].take(rows, axis=0))) for rows in each]
        return pa.table({"day": [days[events["day"][rows[0]]] for rows in each], "payload": totals})

    messages = route.delivered(shards.select("history").mapInArrow(send, routing.SCHEMA))
    return spread(messages, "receiver", buckets).applyInArrow(add_up, TOTALS_SCHEMA)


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
    shards: DataFrame, count: int, totals: DataFrame | None, since: int, buckets: int, exported: DataFrame | None = None
) -> DataFrame:
    """Answer the lookups of `count` shards, as rows of (shard, payload).

    A payload has the counters that are not zero, as `at` (which lookup) and `totals`. The argument `totals` has the
    daily totals from before `since`; the shards hold all that happened from then on. `exported` holds shards of the
    whole log as the exported scorer counts it.
    """
    route, back = to_buckets(buckets), Route.to(count, itemgetter("shard"))

    def send_exported(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in _rows(batches):
            events = click_stats.events(History.load(unpack(row["history"])))
            yield from route.sent(events | {"key": events["key"] ^ _EXPORTED}, _COUNTS).to_batches()

    def send(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in _rows(batches):
            shard = Shard.load(row)
            yield from route.sent(click_stats.events(shard.history, since), _COUNTS).to_batches()
            if len(shard.requests):
                key, time = map(np.concatenate, zip(*shard_lookups(shard), strict=True))
                at, sender = (
                    np.arange(len(key), dtype=np.int32),
                    np.full(len(key), row["shard"], np.min_scalar_type(count)),
                )
                yield from route.sent({"key": key, "time": time, "at": at, "shard": sender}, _LOOKUPS).to_batches()

    def send_totals(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            days = _joined(batch["payload"].to_pylist())
            summed = click_stats.add_up(days["key"], days["add"])
            yield from route.sent(summed | {"time": np.zeros_like(summed["key"])}, _COUNTS).to_batches()

    def answer(messages: pa.Table) -> pa.Table:
        if len(received := routing.by_kind(messages)) < 2:
            return messages.slice(0, 0)
        lookups = received[_LOOKUPS]
        at, totals = count_before(received[_COUNTS], lookups["key"], lookups["time"])
        return back.sent({"shard": lookups["shard"][at], "at": lookups["at"][at], "totals": totals})

    messages = shards.mapInArrow(send, routing.SCHEMA)
    if exported is not None:
        messages = messages.union(exported.select("history").mapInArrow(send_exported, routing.SCHEMA))
    if totals is not None:
        messages = messages.union(totals.select("payload").mapInArrow(send_totals, routing.SCHEMA))
    replies = spread(route.delivered(messages), "receiver", buckets).applyInArrow(answer, routing.SCHEMA)
    return back.delivered(replies).selectExpr("receiver as shard", "payload")
