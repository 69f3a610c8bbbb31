from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest

from slatewise.infra import clock
from slatewise.infra.ledger import Day
from slatewise.infra.settings import Traffic
from slatewise.ingest import traffic

UTC, FIRST = ZoneInfo("UTC"), date(2026, 3, 1)


def log(*counts):
    """Each day as (searches, clicks[, the hour of its last row])."""
    days = {}
    for at, (searches, clicks, *hour) in enumerate(counts):
        day = FIRST + timedelta(at)
        days[day] = Day(searches=searches, clicks=clicks, last=clock.midnight(day, UTC) + [*hour, 23][0] * 3600 * 10**6)
    return days


def faults(days, **settings):
    return {day.day: fault for day, fault in traffic.faulty_days(days, Traffic(**settings)).items()}


@pytest.mark.parametrize(("outage", "fault"), [((100, 0), "clicks"), ((3, 0), "searches")])
def test_an_outage_never_becomes_usual_unless_the_settings_say_so(outage, fault):
    days = log(*[(100, 50)] * 3, *[outage] * 20)
    assert faults(days) == dict.fromkeys(range(4, 24), fault)
    assert faults(days, usual_from=date(2026, 3, 6)) == {4: fault, 5: fault}


def test_a_quiet_weekend_a_first_day_of_flood_and_a_tiny_log_are_not_faults():
    assert not faults(log(*[(5000, 2000)] * 5, (400, 150), (300, 100)))
    assert not faults(log((90_000, 100), *[(900, 400)] * 5))
    assert not faults(log((6, 3), (1, 0), (7, 0)))


@pytest.mark.parametrize(
    ("last", "has_live", "night"),
    [((0, 1, 0), True, 2), ((2, 1, 0), True, 2), ((3, 0), False, 2), ((3, 0), True, 3), ((90, 40), True, 3)],
    ids=["a click past midnight", "searches past midnight", "thin, first night", "thin, to be refused", "ordinary"],
)
def test_a_night_is_dated_by_its_last_real_day(last, has_live, night):
    until = traffic.night_of(log((100, 50), (100, 50), last), Traffic(), UTC, has_live)
    assert until == clock.end_of(date(2026, 3, night), UTC)
