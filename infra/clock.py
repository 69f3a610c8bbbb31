"""Conversions between days and instants. An instant is a time in epoch microseconds."""

from __future__ import annotations

from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
SESSION_GAP = 1_800 * SECOND  # a session ends after this long without activity
NEVER = 1 << 62
_QUARTER = 900_000_000  # a quarter of an hour; midnight in every zone falls on a multiple of it
_UNITS = {10**11: 10**6, 10**14: 1000, 10**17: 1}  # epoch numbers below each limit count this many microseconds
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def micros(moment: datetime, zone: tzinfo) -> int:
    """Convert a datetime to an instant. A naive datetime is taken to be in `zone`."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=zone)) - _EPOCH) // _MICROSECOND


def epoch_micros(numbers: Any) -> Any:
    """Convert epoch numbers, one or many, by the first of s, ms, µs and ns that gives a date before about 5000."""
    if isinstance(numbers, np.ndarray):
        units = [numbers < limit for limit in _UNITS]
        return np.select(units, [numbers * micros for micros in _UNITS.values()], numbers // 1000)
    return next((numbers * micros for limit, micros in _UNITS.items() if numbers < limit), numbers // 1000)


def moment(instant: int, zone: ZoneInfo) -> datetime:
    return (_EPOCH + instant * _MICROSECOND).astimezone(zone)


def day_of(instant: int, zone: ZoneInfo) -> date:
    return moment(instant, zone).date()


def days_of(instants: np.ndarray, zone: ZoneInfo) -> np.ndarray:
    quarters, quarter = np.unique(instants // _QUARTER, return_inverse=True)
    return np.array([day_of(at * _QUARTER, zone) for at in quarters.tolist()], "datetime64[D]")[quarter]


def midnight(day: date, zone: ZoneInfo) -> int:
    """Return the instant at which the day begins."""
    return micros(datetime(day.year, day.month, day.day), zone)


def end_of(day: date, zone: ZoneInfo) -> int:
    return midnight(day + timedelta(1), zone)


def default_until(days: list[date], zone: ZoneInfo) -> int:
    """Return the end of the newest of these days that has ended, or of the earliest if none has."""
    today = datetime.now(zone).date()
    return end_of(max((day for day in days if day < today), default=min(days)), zone)
