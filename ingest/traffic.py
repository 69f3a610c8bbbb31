"""The detection of days whose log is incomplete, from their counts of searches and clicks."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from math import sqrt
from statistics import median
from zoneinfo import ZoneInfo

from slatewise.infra import clock
from slatewise.infra.clock import SECOND
from slatewise.infra.ledger import Day
from slatewise.infra.settings import Traffic

USUAL_DAYS = 14
FEW_SEARCHES = 30
SPILL_OVER = 3600 * SECOND  # how far past midnight the log of the day before may run
THIN, CLICKLESS = "searches", "clicks"
USUAL_FROM_HINT = "if traffic has changed for good, set traffic.usual_from"


def _far_below(count: int, expected: float, share: float) -> bool:
    """Return whether a count is under this share of what is expected, and by more than chance."""
    return count < min(share * expected, expected - 3 * sqrt(expected))


def faulty_days(days: dict[date, Day], traffic: Traffic) -> dict[date, str]:
    """Return the days that lack most of their searches (`THIN`) or most of their clicks (`CLICKLESS`).

    The baseline is taken from healthy days alone, so that a long outage never becomes the norm.
    """
    healthy: list[Day] = []
    faults, restart = {}, traffic.usual_from
    for day, counts in sorted(days.items()):
        if restart and day >= restart:
            healthy, restart = [], None
        usual = healthy[-USUAL_DAYS:]
        volume = median(each.volume for each in usual) if usual else 0
        rates = [each.clicks / each.volume for each in usual if each.volume >= FEW_SEARCHES / 3]
        # A quiet weekend is no fault, and one or two days may themselves be a flood.
        share = 0.2 if counts.volume < FEW_SEARCHES else 0.05 if len(usual) > 2 else 0
        if not counts.volume or _far_below(counts.volume, volume, share):
            faults[day] = THIN
        elif rates and _far_below(counts.clicks, median(rates) * counts.volume, 1 / 3):
            faults[day] = CLICKLESS
        elif not traffic.excludes(day):
            healthy.append(counts)
    return faults


def excluded_days(days: dict[date, Day], traffic: Traffic) -> list[date]:
    """Return the days that no model learns from: those that the settings exclude, and those that lack clicks."""
    faults = faulty_days(days, traffic)
    return [day for day in sorted(days) if traffic.excludes(day) or faults.get(day) == CLICKLESS]


def last_ordinary_day(days: dict[date, Day], traffic: Traffic) -> date:
    """Return the last day of the history window. A few rows with a later date do not move it."""
    faults = faulty_days(days, traffic)
    return max((day for day in days if faults.get(day) != THIN), default=max(days, default=date.min))


def night_of(days: dict[date, Day], traffic: Traffic, zone: ZoneInfo, live: date | None) -> int:
    """Return a night's cutoff: the end of the newest day of the log that has ended; of today, if there is no other.

    A thin day counts, for the gate to refuse, only if it follows on from the log and no healthy day is waiting to go
    live. Rows that ran past midnight, in `zone` or in UTC, make no day.
    """
    faults, today = faulty_days(days, traffic), datetime.now(zone).date()
    healthy = [day for day in days if faults.get(day) != THIN]

    def is_outage(day: date) -> bool:
        ahead_of_utc = max(zone.utcoffset(datetime.combine(day, time())) or timedelta(), timedelta())
        spilled = days[day].last < clock.midnight(day, zone) + SPILL_OVER + ahead_of_utc.seconds * SECOND
        return bool(days[day].volume) and not spilled and day - timedelta(1) in days and day < today

    if live and not any(live < day < today for day in healthy):
        healthy += filter(is_outage, days.keys() - healthy)
    return clock.default_until(sorted(healthy or days), zone)
