"""The one path from requests to the kernel, for training, scoring, evaluation and `rerank` alike."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from zoneinfo import ZoneInfo

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from features import counters, pieces, shards
from features.activity import Log
from features.candidates import Engine, with_candidates
from infra import clock
from infra.frames import cached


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

    def activity(self) -> DataFrame:
        return self.log.activity(self.unlisted)

    def keep(self, frame: DataFrame) -> DataFrame:
        return self.caches.enter_context(cached(frame))

    def encode(
        self, requests: DataFrame, since: date | None, engine: Engine | None = None, count: int = 0
    ) -> DataFrame:
        """Shards with the requests' users and all that happened from `since` on; with None, everything.

        `count` is the number of requests, where they may outnumber the log.
        """
        if engine and self.unlisted:
            requests = with_candidates(requests, self.activity(), engine, self.buckets).where("size(results) > 0")
        log = self.log
        if since:
            requests = self.keep(requests)
            log = log.concerning(since, requests)
        return self.keep(
            shards.encode(log.activity(self.unlisted), requests, shards.shard_count(self.searches + count, self._cores))
        )

    def visit(
        self, encoded: DataFrame, totals: DataFrame | None, since: date, visitor: pieces.Visitor, schema: str
    ) -> DataFrame:
        """No request's cutoff may be before `since`, and `totals` must hold every day before it."""
        earlier = None if totals is None else totals.where(F.col("day") < since)
        answers = counters.answers(encoded, earlier, clock.midnight(since, self.zone), self.buckets)
        return pieces.visit(encoded, answers, visitor, schema)
