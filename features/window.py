"""The days of the log that a release may see, and which of the things stored for each day are still current."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from pyspark.sql import Column
from pyspark.sql import functions as F

from slatewise.infra import clock
from slatewise.infra.ledger import Day
from slatewise.infra.plan import digest
from slatewise.infra.settings import Settings

Fingerprints = Mapping[str, str]  # by ISO day: a digest of the rows and settings that something stored was made from


@dataclass(frozen=True)
class LogWindow:
    """The part of the log that a release may see: from the day `start` to the instant `until`, less `excluded`."""

    start: date
    until: int
    excluded: list[date]
    ingested: dict[date, Day]
    settings: Settings

    @cached_property
    def last_day(self) -> date:
        """The day that `until` falls in. It is the only one that may not be whole."""
        return clock.day_of(self.until, self.settings.zone)

    @cached_property
    def days(self) -> dict[date, Day]:
        return {day: counts for day, counts in self.ingested.items() if self.start <= day <= self.last_day}

    @property
    def first_day(self) -> date:
        return min(self.days, default=self.last_day)

    @property
    def contains(self) -> Column:
        """The condition that a row of `clean/` is in the window."""
        within = F.col("day").between(self.start, self.last_day) & (F.unix_micros("time") < self.until)
        return within & ~F.col("day").isin(self.excluded)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """The current fingerprint of each whole day."""
        how = digest(self.settings.traffic.model_dump(exclude={"exclude", "usual_from"}), self.settings.timezone)
        whole = {day: counts for day, counts in self.days.items() if day < self.last_day}
        return {str(day): f"{how} {day not in self.excluded and counts.digest}" for day, counts in whole.items()}

    def first_stale_day(self, stored: Fingerprints) -> date:
        """Return the first day whose stored fingerprint is missing or out of date, or else the last day."""
        inside = {day for day in stored if str(self.start) <= day < str(self.last_day)} | self.fingerprints.keys()
        stale = [day for day in inside if stored.get(day) != self.fingerprints.get(day)]
        return date.fromisoformat(min(stale)) if stale else self.last_day

    def days_not_in(self, stored: Fingerprints) -> list[date]:
        """Return the days to learn from that have no current fingerprint among those stored."""
        current = {day for day, fingerprint in self.fingerprints.items() if stored.get(day) == fingerprint}
        return [day for day in self.days if day not in self.excluded and str(day) not in current]

    def fingerprints_without(self, days: Collection[date]) -> Fingerprints:
        return {day: mark for day, mark in self.fingerprints.items() if date.fromisoformat(day) not in days}
