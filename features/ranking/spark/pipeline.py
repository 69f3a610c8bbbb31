"""The one path from requests to the kernel, for training, scoring, evaluation and `rerank` alike."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from zoneinfo import ZoneInfo

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.activity import Log
from slatewise.features.ranking.spark import counters, request_batches, shards
from slatewise.features.ranking.spark.candidates import Engine, with_candidates
from slatewise.infra import clock
from slatewise.infra.frames import cached


@dataclass(frozen=True)
class Shards:
    rows: DataFrame
    count: int


@dataclass(frozen=True)
class Describer:
    log: Log
    searches: int  # about how many the log holds
    unlisted: bool  # whether any click lacks its search
    zone: ZoneInfo
    caches: ExitStack

    @property
    def _cores(self) -> int:
        return int(self.log.searches.sparkSession.sparkContext.defaultParallelism)

    @property
    def buckets(self) -> int:
        return counters.bucket_count(self.searches, self._cores)

    @cached_property
    def whole(self) -> DataFrame:
        """`Log.activity`, kept from the first time that a job asks for it."""
        return self.keep(self.log.activity(self.unlisted))

    def activity(self, narrow: Callable[[DataFrame], DataFrame] = lambda rows: rows) -> DataFrame:
        if "whole" in vars(self):
            return narrow(self.whole)
        return Log(narrow(self.log.searches), narrow(self.log.clicks)).activity(self.unlisted)

    def keep(self, frame: DataFrame) -> DataFrame:
        return self.caches.enter_context(cached(frame))

    def encode(self, requests: DataFrame, since: date | None, engine: Engine | None = None, count: int = 0) -> Shards:
        """Shards with the requests' users and all that happened from `since` on; with None, everything.

        `count` is the number of requests, where they may outnumber the log.
        """
        if engine and self.unlisted:
            requests = with_candidates(requests, self.activity(), engine, self.buckets).where("size(results) > 0")
        if since:
            requests = self.keep(requests)
        searches = self.activity(lambda rows: self.log.concerning(rows, since, requests) if since else rows)
        count = shards.shard_count(self.searches + count, self._cores)
        return Shards(self.keep(shards.encode(searches, requests, count)), count)

    def visit(
        self, encoded: Shards, totals: DataFrame | None, since: date, visitor: request_batches.Visitor, schema: str
    ) -> DataFrame:
        """No request's cutoff may be before `since`, and `totals` must hold every day before it."""
        earlier = None if totals is None else totals.where(F.col("day") < since)
        answers = counters.answers(encoded.rows, earlier, clock.midnight(since, self.zone), self.buckets)
        return request_batches.visit(encoded.rows, answers, encoded.count, visitor, schema)
