"""Everyone's clicks since a release, in a table of fixed size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec.structs import asdict

from slatewise.features.ranking import click_stats
from slatewise.features.ranking.history import History
from slatewise.infra.arrays import Array
from slatewise.infra.text import keys_of
from slatewise.serving.server.events import Event
from slatewise.serving.server.sessions import Increment

BUCKETS, WAYS = 1 << 19, 4  # two million counters, in 50 MB


class Counters:
    """The counters of `click_stats`, for events from `since` on. Where a bucket is full, its smallest gives way."""

    def __init__(self, since: int, buckets: int = BUCKETS) -> None:
        self.since, self._buckets = since, buckets
        self._keys = np.zeros((buckets, WAYS), np.int64)
        self._totals = np.zeros((buckets * WAYS, click_stats.TOTALS), np.float32)

    def _find(self, keys: Array) -> tuple[Array, Array, Array]:
        """Return each key's bucket, its row of the totals, and whether that row is its own."""
        bucket = (keys >> 32) % self._buckets
        rows = WAYS * bucket + (self._keys.take(bucket, axis=0) == keys[:, None]).argmax(axis=1)
        return bucket, rows, self._keys.take(rows) == keys

    def __call__(self, keys: Array) -> Array:
        _, rows, found = self._find(keys)
        return np.asarray(self._totals.take(rows, axis=0) * found[:, None])

    def add(self, keys: Array, totals: Array) -> None:
        """Add to these counters, whose keys must all differ."""
        while len(keys):
            bucket, rows, found = self._find(keys)
            self._totals[rows[found]] = np.maximum(self._totals[rows[found]] + totals[found], 0)
            keys, totals, bucket = keys[~found], totals[~found], bucket[~found]
            held = self._totals.reshape(self._buckets, -1).take(bucket, axis=0).reshape(-1, WAYS, click_stats.TOTALS)
            rows = WAYS * bucket + held.sum(axis=2).argmin(axis=1)
            self._keys.put(rows, keys)
            placed = self._keys.take(rows) == keys  # of several that want one row, the others try again
            self._totals[rows[placed]] = np.maximum(totals[placed], 0)
            keys, totals = keys[~placed], totals[~placed]

    def count(self, events: Sequence[tuple[Event, Increment]], sign: int = 1) -> None:
        """Count what these events add, or with a `sign` of -1 take it back, but for what the release has learned."""
        events = [each for each in events if max([each[0].time, *(c.time for c in each[0].clicks)]) >= self.since]
        if not events:
            return
        searched = [(event, more) for event, more in events if event.kind != "views"]
        viewed = [(event, more) for event, more in events if event.kind == "views" and more.is_new]
        searches = [
            {
                "time": event.time if more.is_new else self.since - 1,
                "query": more.query,
                "market": more.market,
                "results": event.results,
                "clicks": list(map(asdict, more.clicks)),
            }
            for event, more in searched
        ]
        history = History.of(searches, [asdict(event.clicks[0]) for event, _ in viewed])
        # Each event stands for a user of its own, since its increment has settled all that the user's others bear on.
        views = replace(history.views, user=-1 - np.arange(len(viewed)), market=keys_of(m.market for _, m in viewed))
        first = np.array([flag for _, more in searched for flag in more.first], bool)
        found = click_stats.events(replace(history, user=np.arange(len(searches)), views=views), self.since, first)
        if len(found["key"]):
            summed = click_stats.add_up(found["key"], found["add"])
            self.add(summed["key"], (sign * summed["add"] / 64).astype(np.float32))
