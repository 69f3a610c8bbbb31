"""The one path from requests to their features, for training, scoring, evaluation and `rerank` alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.activity import CleanLog
from slatewise.features.ranking.spark import counters, request_batches, shards
from slatewise.features.ranking.spark.as_of import Attributes
from slatewise.features.ranking.spark.candidates import Engine, with_candidates
from slatewise.features.ranking.spark.request_batches import BatchFunction
from slatewise.features.window import LogWindow
from slatewise.infra import clock


@dataclass(frozen=True)
class Shards:
    """Users' histories and requests, with one row for each of `count` groups of users."""

    rows: DataFrame
    count: int


@dataclass(frozen=True)
class OddTraffic:
    """The searches of one day that were made by crawlers, or else under ids that many people share."""

    day: date
    crawler: bool
    searches: int


class FeaturePipeline:
    """A window of the log without its crawlers, and the click statistics as of any instant in it."""

    def __init__(
        self,
        log: CleanLog,
        window: LogWindow,
        unchecked_days: list[date],
        stored_totals: Callable[[], DataFrame],
        totals_until: date,
        keep: Callable[[DataFrame], DataFrame],
        attributes: Attributes = Attributes(),  # noqa: B008
    ) -> None:
        """Narrow the log to the window and remove its crawlers, which are looked for only in `unchecked_days`.

        `stored_totals` gives the daily click totals, which are current for the days before `totals_until`.
        `keep` caches a frame for as long as the pipeline is used.
        """
        self.window, self.totals_until, self.keep, self._stored_totals = window, totals_until, keep, stored_totals
        self.log, self.zone = log.where(window.contains), window.settings.zone
        self.attributes = attributes
        self.size = sum(day.volume + day.views // activity.VIEWS_PER_SEARCH for day in window.days.values())
        self.has_orphans = any(day.orphans for day in window.days.values())
        self.odd_traffic: list[OddTraffic] = []
        if unchecked_days:
            unchecked = self.log.where(F.col("day").isin(unchecked_days))
            odd = keep(
                activity.odd_traffic(unchecked.searches, unchecked.clicks, window.settings.traffic, unchecked.views)
            )
            self.odd_traffic = [OddTraffic(*row) for row in odd.groupBy("day", "crawler").sum("searches").collect()]
            self.log = self.log.people(odd) if self.odd_traffic else self.log

    @property
    def cores(self) -> int:
        return int(self.log.searches.sparkSession.sparkContext.defaultParallelism)

    @property
    def buckets(self) -> int:
        return counters.bucket_count(self.size, self.cores)

    @cached_property
    def searches(self) -> DataFrame:
        """Every search of the window with its clicks, cached from the first time that it is asked for."""
        return self.keep(self.log.activity(self.has_orphans))

    def since(self, instant: int) -> DataFrame:
        """Return the searches from this instant on, with their clicks, reading no earlier day."""
        recent = self.log.where(F.col("day") >= clock.day_of(instant, self.zone))
        return recent.activity(self.has_orphans).where(F.col("time") >= instant)

    def activity(self, narrow: Callable[[DataFrame], DataFrame] = lambda rows: rows) -> DataFrame:
        """Return the searches that `narrow` keeps, with their clicks, without caching the whole window for it."""
        if "searches" in vars(self):
            return narrow(self.searches)
        return self.log.each(narrow).activity(self.has_orphans)

    def encode(self, requests: DataFrame, since: date, engine: Engine | None = None, count: int = 0) -> Shards:
        """Group the requests by user, with those users' whole histories and all that happened from `since` on.

        `engine` gives candidates to requests that have none. `count` is the number of requests, where they are many.
        """
        narrowed = since > self.window.first_day
        if engine and self.has_orphans:
            requests = with_candidates(requests, self.activity(), engine, self.buckets).where("size(results) > 0")
        if narrowed or self.attributes:
            requests = self.keep(requests)

        def narrow(rows: DataFrame) -> DataFrame:
            return self.log.concerning(rows, since, requests) if narrowed else rows

        searches, views = self.activity(narrow), None if self.log.views is None else narrow(self.log.views)
        count = shards.shard_count(self.size + count, self.cores)
        return Shards(self.keep(shards.encode(searches, views, self.attributes.added_to(requests), count)), count)

    def without_rare_queries(self, until: int) -> DataFrame:
        """Return the whole window as shards, without the queries that few people had typed before `until`."""
        searches = activity.without_rare_queries(self.searches, until, self.window.settings.min_users)
        no_requests = activity.as_requests(self.searches.limit(0))
        return shards.encode(searches, self.log.views, no_requests, shards.shard_count(self.size, self.cores))

    def missing_totals(self, encoded: Shards) -> DataFrame:
        """Return the click totals of each whole day from `totals_until` on, from shards that hold those days."""
        first, last = self.totals_until, self.window.last_day
        days = (first + timedelta(n) for n in range((last - first).days + 1))
        totals = counters.daily_totals(
            encoded.rows, {day: clock.midnight(day, self.zone) for day in days}, self.buckets
        )
        return totals.where(F.col("day") < last).hint("rebalance", "day")

    def map_batches(
        self, encoded: Shards, since: date, per_batch: BatchFunction, schema: str, exported: DataFrame | None = None
    ) -> DataFrame:
        """Run `per_batch` over encoded requests. Click totals come from the store for the days before `since`.

        Requests that are marked `as_exported` get theirs from the shards `exported` instead.
        """
        earlier = None
        if since > self.window.first_day:
            earlier = self._stored_totals().where((F.col("day") >= self.window.start) & (F.col("day") < since))
        answers = counters.answers(
            encoded.rows, encoded.count, earlier, clock.midnight(since, self.zone), self.buckets, exported
        )
        return request_batches.map_batches(encoded.rows, answers, encoded.count, per_batch, schema)

    def map_requests(
        self,
        requests: DataFrame,
        earliest: int,
        per_batch: BatchFunction,
        schema: str,
        engine: Engine | None = None,
        count: int = 0,
        exported: DataFrame | None = None,
    ) -> DataFrame:
        """Run `per_batch` over requests, none of which has a cutoff before the instant `earliest`."""
        since = min(clock.day_of(earliest, self.zone), self.totals_until)
        return self.map_batches(self.encode(requests, since, engine, count), since, per_batch, schema, exported)
