"""Runs a function over requests, with their history and click statistics, on the executors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from slatewise.features.ranking import click_stats, purchases
from slatewise.features.ranking.batches import NOT_SHOWN, PURCHASED
from slatewise.features.ranking.featurizer import Extra, Featurizer
from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import Requests
from slatewise.features.ranking.spark.counters import shard_lookups
from slatewise.features.ranking.spark.shards import Shard, key_lists, numbers
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, IdMap, largest, mix, pairs_among, total
from slatewise.infra.clock import NEVER, SECOND
from slatewise.infra.frames import arrow_schema, spread, table
from slatewise.infra.store import unpack


class Labels:
    """What came of each document in a shard's searches."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    @cached_property
    def _table(self) -> tuple[IdMap, Arrays]:
        history, bought = self._shard.history, purchases.credited(self._shard.history)
        search = numbers(self._shard.search_rows["search_key"])[history.click_search]
        clicked, which = np.unique(mix(search, history.click_doc), return_inverse=True)
        label, size = (history.click_grade + (history.satisfied_at < NEVER)).astype(np.int8), len(clicked) + 1
        label[bought.click] = PURCHASED
        delay = (bought.time - history.time[history.click_search[bought.click]]) / SECOND
        return IdMap(clicked), {
            "labels": largest(which + 1, label, size),
            "values": total(which[bought.click] + 1, np.fmax(bought.value, 0), size),
            "delays": -largest(which[bought.click] + 1, -delay.astype(np.float32), size, -np.inf),
        }

    def __call__(self, search_key: Array, doc: Array) -> Arrays:
        """Return each one's label, the value of its purchases, and the seconds until the first of them.

        A label is 0 for no click, 1 a click, 2 a satisfied one, 3 a cart and 4 a purchase.
        """
        clicked, columns = self._table
        at = clicked(mix(search_key, doc))
        return {name: values[at] for name, values in columns.items()}


@dataclass(frozen=True)
class RequestBatch:
    """Some requests with all that their features need: their users' history and their click totals."""

    history: History
    requests: Requests
    totals: Array
    request_rows: pa.Table
    search_rows: pa.Table
    _labels: Labels
    _featurizers: dict[tuple[int, int], Featurizer]

    def lists(self, catalogue: Catalogue, names: Sequence[str] | None = None, extra: Extra | None = None) -> Arrays:
        """Return the requests as lists with these features; by default, with all that there are."""
        if (key := (id(catalogue), id(extra))) not in self._featurizers:
            self._featurizers[key] = Featurizer(self.history, catalogue, extra)
        return self._featurizers[key](self.requests, self.totals, names)

    def take(self, rows: Array) -> RequestBatch:
        if len(rows) == len(self.requests):
            return self
        totals = self.totals[np.isin(click_stats.lookups(self.requests)[1], rows)]
        return replace(
            self, requests=self.requests.take(rows), totals=totals, request_rows=self.request_rows.take(rows)
        )

    def outcomes(self) -> Arrays:
        """Return each candidate's slot and what `Labels` says of it, for requests made by `as_requests`.

        A slot is the position at which it was shown, from 0, or `NOT_SHOWN`. Where no list was logged, all are 0.
        """
        docs, rows = self.requests.docs, self.request_rows
        shown, first = key_lists(rows["shown"]), numbers(rows["first_position"])[docs.owner]
        moved = pairs_among(shown, docs.values, docs.owner) + 1
        place = np.where(moved > 0, np.append(0, shown.place)[moved], docs.place)
        hidden = (moved == 0) & (shown.lengths[docs.owner] > 0)
        slots = np.select([hidden, first > 0], [NOT_SHOWN, np.minimum(place + first - 1, NOT_SHOWN - 1)])
        labels = self._labels(numbers(rows["search_key"])[docs.owner], docs.values)
        return labels | {"slots": slots.astype(np.uint8)}


def shard_batches(shard: Shard, replies: Iterable[bytes]) -> Iterator[RequestBatch]:
    """Yield a shard's requests in batches, with their totals from the payloads of `counters.answers`."""
    sizes = [len(key) for key, _ in shard_lookups(shard)]
    totals = np.zeros((sum(sizes), click_stats.TOTALS), np.float32)
    for reply in map(unpack, replies):
        totals[reply["at"]] = reply["totals"]
    answered, labels = iter(np.split(totals, np.cumsum(sizes, dtype=int))), Labels(shard)
    for searches, parts in shard.batches():
        views = shard.history.views.of_users(*shard.requests.user[[parts[0][0], parts[-1][-1]]])
        history, search_rows = replace(shard.history.take(searches), views=views), shard.search_rows.take(searches)
        featurizers: dict[tuple[int, int], Featurizer] = {}
        for rows in parts:
            yield RequestBatch(
                history,
                shard.requests.take(rows),
                next(answered),
                shard.request_rows.take(rows),
                search_rows,
                labels,
                featurizers,
            )


BatchFunction = Callable[[RequestBatch], Iterable[dict[str, object]]]


def map_batches(shards: DataFrame, answers: DataFrame, count: int, per_batch: BatchFunction, schema: str) -> DataFrame:
    """Run `per_batch` over the shards' batches. It yields columns by name, and those that it leaves out are null."""
    arrow = arrow_schema(schema)

    def map_shard(rows: pa.Table, replies: pa.Table) -> pa.Table:
        shard = Shard.load(rows.to_pylist()[0])
        found = (
            columns for batch in shard_batches(shard, replies["payload"].to_pylist()) for columns in per_batch(batch)
        )
        return pa.concat_tables([arrow.empty_table(), *(table(columns, arrow) for columns in found)])

    return spread(shards, "shard", count).cogroup(spread(answers, "shard", count)).applyInArrow(map_shard, schema)
