"""The log and the crowd's daily totals, as the jobs after `ingest` read them."""

from __future__ import annotations

from datetime import date, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.ranking.spark import counters, request_batches
from slatewise.features.ranking.spark.candidates import Engine
from slatewise.features.ranking.spark.pipeline import Describer, Shards
from slatewise.infra import clock
from slatewise.infra.plan import Plan, digest
from slatewise.jobs.context import Context

CROWD, PLAIN_DAYS = "features/crowd", "features/plain_days.json"


class History:
    def __init__(self, run: Context, start: date, until: int, excluded: list[date]) -> None:
        self.run, self.start, self.last_day = run, start, clock.day_of(until, run.zone)
        days = {day: summary for day, summary in run.ledger().days.items() if start <= day <= self.last_day}
        how = digest(run.settings.traffic.model_dump(exclude={"exclude", "usual_from"}), run.settings.timezone)
        # Only whole days have totals; what is left of the log is counted event by event.
        self._wanted = {
            str(day): f"{how} {day not in excluded and days[day].digest}" for day in days if day < self.last_day
        }
        self._marks = run.lake / f"{CROWD}.json"
        self.first_day = min(days, default=self.last_day)
        whole = activity.Log(run.read("clean/searches"), run.read("clean/clicks"))
        within = (
            F.col("day").between(start, self.last_day) & (F.unix_micros("time") < until) & ~F.col("day").isin(excluded)
        )
        log = whole.where(within)
        # Days that an earlier job found to hold no crawler and no shared id are not searched again.
        self._day_marks = {day: f"{how} {summary.digest}" for day, summary in days.items() if day not in excluded}
        stored = (run.lake / PLAIN_DAYS).read_json({})
        plain = {day: stored.get(str(day)) for day in days if day < self.last_day}
        self.crawled = []
        if doubtful := [day for day in self._day_marks if plain.get(day) != self._day_marks[day]]:
            some = log.where(F.col("day").isin(doubtful))
            odd = run.keep(activity.odd_traffic(some.searches, some.clicks, run.settings.traffic))
            self.crawled = odd.groupBy("day", "crawler").agg(F.sum("searches").alias("searches")).collect()
        size, unlisted = (
            sum(day.volume for day in days.values()),
            any(day.orphans for day in days.values()),
        )
        self.describer = Describer(log.people(odd) if self.crawled else log, size, unlisted, run.zone, run.caches)

    @classmethod
    def of(cls, run: Context, plan: Plan) -> History:
        return cls(run, plan.start, plan.until, plan.excluded)

    def note_plain_days(self) -> None:
        odd = {row["day"] for row in self.crawled}
        whole = {str(day): mark for day, mark in self._day_marks.items() if day < self.last_day and day not in odd}
        (self.run.lake / PLAIN_DAYS).write_json(whole)

    @property
    def searches(self) -> DataFrame:
        return self.describer.whole

    def since(self, instant: int) -> DataFrame:
        day = clock.day_of(instant, self.run.zone)
        return (
            self.describer.log.where(F.col("day") >= day)
            .activity(self.describer.unlisted)
            .where(F.col("time") >= instant)
        )

    def totals_until(self) -> date:
        """The first day whose stored totals are missing or out of date."""
        stored = {
            day: mark for day, mark in self._marks.read_json({}).items() if str(self.start) <= day < str(self.last_day)
        }
        differing = [day for day in stored.keys() | self._wanted.keys() if stored.get(day) != self._wanted.get(day)]
        return date.fromisoformat(min(differing)) if differing else self.last_day

    def encode(self, requests: DataFrame, since: date, engine: Engine | None, count: int = 0) -> Shards:
        return self.describer.encode(requests, since if since > self.first_day else None, engine, count)

    def update_totals(self, encoded: Shards, first: date) -> None:
        """`encoded` holds all that happened from `first` on."""
        if first >= self.last_day:
            return
        self._marks.write_json({day: mark for day, mark in self._wanted.items() if day < str(first)})
        days = (first + timedelta(n) for n in range((self.last_day - first).days + 1))
        totals = counters.daily_totals(
            encoded.rows, {day: clock.midnight(day, self.run.zone) for day in days}, self.describer.buckets
        )
        whole = totals.where(F.col("day") < self.last_day).hint("rebalance", "day")
        self.run.lake.table(CROWD).write(whole, f"day >= '{first}' or day < '{self.start}'", partition=["day"])
        self._marks.write_json(self._wanted)

    def visit(self, encoded: Shards, since: date, visitor: request_batches.Visitor, schema: str) -> DataFrame:
        totals = self.run.read(CROWD).where(F.col("day") >= self.start) if since > self.first_day else None
        return self.describer.visit(encoded, totals, since, visitor, schema)

    def describe(
        self,
        requests: DataFrame,
        earliest: int,
        visitor: request_batches.Visitor,
        schema: str,
        engine: Engine | None = None,
        count: int = 0,
    ) -> DataFrame:
        """Run `visitor` over requests whose cutoffs are none before `earliest`."""
        since = min(clock.day_of(earliest, self.run.zone), self.totals_until())
        return self.visit(self.encode(requests, since, engine, count), since, visitor, schema)
