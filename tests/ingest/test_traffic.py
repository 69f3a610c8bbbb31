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
    ("last", "live", "night"),
    [
        pytest.param((0, 1, 0), 2, 2, id="a click past midnight"),
        pytest.param((2, 1, 0), 2, 2, id="searches past midnight"),
        pytest.param((3, 0), None, 2, id="thin, first night"),
        pytest.param((3, 0), 1, 2, id="thin, after a sound day that is not live yet"),
        pytest.param((3, 0), 2, 3, id="thin, to be refused"),
        pytest.param((90, 40), 2, 3, id="ordinary"),
    ],
)
def test_a_night_is_dated_by_its_last_real_day(last, live, night):
    until = traffic.night_of(log((100, 50), (100, 50), last), Traffic(), UTC, live and date(2026, 3, live))
    assert until == clock.end_of(date(2026, 3, night), UTC)


@pytest.mark.parametrize(("zone", "day", "hour"), [(UTC, 7, 10), (ZoneInfo("Europe/Helsinki"), 3, 1.9)])
def test_a_stray_row_and_the_end_of_a_file_that_was_cut_in_utc_make_no_day(zone, day, hour):
    stray, live = date(2026, 3, day), date(2026, 3, 2)
    days = log((100, 50), (100, 50)) | {stray: Day(searches=3, last=clock.midnight(stray, zone) + hour * 3600 * 10**6)}
    assert traffic.night_of(days, Traffic(), zone, live) == clock.end_of(live, zone)
