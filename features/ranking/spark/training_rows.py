"""The personal ranker's training rows: chunks of history, with the searches that they lead up to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.ranking import batches, boost_features, click_stats
from slatewise.features.ranking.featurizer import Extra
from slatewise.features.ranking.spark.request_batches import RequestBatch
from slatewise.features.ranking.spark.shards import numbers, runs
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, Ragged, mix
from slatewise.infra.clock import DAY
from slatewise.infra.store import pack

if TYPE_CHECKING:
    from slatewise.infra.plan import Plan
    from slatewise.infra.settings import Settings

STALE_SHARE, SCORER_SHARE = 0.2, 0.5
ROW_LISTS = 16
LONGEST_LIST = 100
MOST_FOR_PATHS = 20_000  # held-out searches that come again as `fresh` and as `stale`
SMALL_LOG = 5000  # lists, under which the server blends in a linear ranker


def part_of(plan: Plan) -> Column:
    """Return the name of the period that a row's time falls in."""
    time = F.col("time")
    return (
        F.when(time >= plan.test_from, "test")
        .when(time >= plan.validation_from, "validation")
        .when(time >= plan.stacking_from, "stacking")
        .otherwise("train")
    )


def targets(searches: DataFrame, plan: Plan, earliest: int, settings: Settings) -> DataFrame:
    """Return the requests to learn from, each knowing what one of the ways of serving would know.

    The held-out ones, and half of the rest, know other users' clicks as the exported scorer does: up to last midnight,
    and not under rare queries. Some come twice, the second time with an earlier cutoff, as a published slate has.

    At a full retrain, those that choices are made on also come as the part `fresh`, knowing all before them as the
    server does, and as `stale`, knowing only last night as the boosts do. In a small log, the train period comes
    again as `fresh_train`.
    """
    unlearned, seed = (F.col("time") >= plan.since) | F.col("day").isin(plan.late), settings.seed
    chosen = searches.where(unlearned & activity.rankable() & activity.sampled(plan.sample, seed))
    date, zero = (F.year("day"), F.month("day"), F.dayofmonth("day")), F.lit(0)
    midnight = F.unix_micros(F.make_timestamp(*date, zero, zero, zero, F.lit(settings.timezone)))
    as_scorer = (part_of(plan) != "train") | activity.sampled(SCORER_SHARE, seed + 2)
    last_night = F.when(midnight > plan.first, midnight)
    live = activity.as_requests(
        chosen, part_of(plan).alias("part"), as_scorer.alias("as_scorer"), last_night.alias("night")
    )
    longest = min(3 * DAY, max((plan.last - plan.first) // 5, 1))
    part, time = F.col("part"), F.col("time")
    is_delayed = (part == "train") & activity.sampled(STALE_SHARE, seed + 1)
    share = 0 if plan.warm_from else MOST_FOR_PATHS / max(0.1 * plan.lists * plan.sample, 1)
    is_small = F.lit(not plan.warm_from and plan.lists < SMALL_LOG)
    for_paths = part.isin("stacking", "validation") & activity.sampled(share, seed + 3)

    def copy(name: Column, cutoff: Column, as_scorer: Column) -> Column:
        return F.struct(
            name.alias("part"),
            F.greatest(cutoff, F.lit(earliest)).alias("cutoff"),
            F.when(as_scorer, F.col("night")).alias("counted_until"),
            F.when(as_scorer, settings.min_users).alias("least_searches"),
        )

    copies = F.array(
        copy(part, time, F.col("as_scorer")),
        F.when(is_delayed, copy(part, time - F.pmod(F.xxhash64("search_key"), F.lit(longest)), F.col("as_scorer"))),
        F.when((part == "train") & is_small, copy(F.lit("fresh_train"), time, F.lit(False))),
        F.when(for_paths, copy(F.lit("fresh"), time, F.lit(False))),
        F.when(for_paths, copy(F.lit("stale"), F.coalesce("night", F.lit(plan.stacking_from)), F.lit(False))),
    )
    kept = (name for name in live.columns if name not in ("part", "cutoff", "as_scorer", "night"))
    return live.select(*kept, F.inline(F.array_compact(copies))).withColumn(
        "results", F.slice("results", 1, LONGEST_LIST)
    )


def packed(part: str, draws: Array, sizes: list[int], arrays: list[Arrays]) -> dict[str, object]:
    """Return training rows of one period as the columns of `stream.SCHEMA`."""
    return {"part": [part] * len(sizes), "size": sizes, "draw": draws, "payload": [pack(each) for each in arrays]}


def _row_numbers(chunk: Array) -> Array:
    """Assign lists, given in order of chunk, to training rows.

    A chunk that is cut in two is encoded twice, so only one with many lists is cut.
    """
    first, stop = np.searchsorted(chunk, chunk), np.searchsorted(chunk, chunk, "right")
    return np.where(stop - first <= 2 * ROW_LISTS, first, np.arange(len(chunk))) // ROW_LISTS


def rows(batch: RequestBatch, lists: Arrays, with_purchases: bool = False) -> Iterator[dict[str, object]]:
    """Label the featurized lists, and pack those with a click and several candidates into training rows."""
    left_out = () if with_purchases else (*batches.OF_PURCHASES, "times")
    outcomes = batch.outcomes() | {"times": batch.requests.time}
    lists = lists | {name: values for name, values in outcomes.items() if name not in left_out}
    docs = Ragged.load(lists, "docs")
    useful = (docs.sum(lists["labels"]) > 0) & (docs.lengths > 1)
    parts, keys = batch.request_rows["part"].to_numpy(), numbers(batch.request_rows["search_key"])
    for part in np.unique(parts[useful]):
        chosen = np.flatnonzero(useful & (parts == part))
        chosen = chosen[np.lexsort((lists["steps_seen"][chosen], lists["chunk"][chosen]))]
        each = runs(chosen, _row_numbers(lists["chunk"][chosen]))
        first = [row[0] for row in each]
        kept = {name: values for name, values in lists.items() if part == "stale" or name not in batches.OF_BOOSTS}
        yield packed(
            part,
            mix(keys[first], batch.requests.cutoff[first]),
            list(map(len, each)),
            list(batches.split(kept, each)),
        )


@dataclass(frozen=True)
class RowPacker:
    """Turns a batch of requests into training rows with these features. It travels to the executors."""

    catalogue: Callable[[], Catalogue]
    features: list[str]
    min_users: int
    extra: Callable[[], Extra] | None = None

    def __call__(self, batch: RequestBatch) -> Iterator[dict[str, object]]:
        least = numbers(batch.request_rows["least_searches"])
        batch = replace(batch, totals=click_stats.hiding_rare_queries(batch.requests, batch.totals, least))
        lists = batch.lists(catalogue := self.catalogue(), self.features, self.extra() if self.extra else None)
        if "stale" in batch.request_rows["part"].unique().to_pylist():
            queries = batch.request_rows["query"].to_pylist()
            lists["word_features"] = boost_features.of_words(
                batch.requests, batch.totals, catalogue, queries, list(map(str.split, queries)), self.min_users
            )
        return rows(batch, lists, catalogue.space.attributes.has_purchases)
