"""The feature pipeline opened on the lake's tables, and the daily results that it stores for later nights."""

from __future__ import annotations

from datetime import date

from slatewise.features.activity import CleanLog
from slatewise.features.ranking.spark.as_of import Attributes
from slatewise.features.ranking.spark.pipeline import FeaturePipeline, Shards
from slatewise.features.window import LogWindow
from slatewise.infra.plan import Plan
from slatewise.jobs.context import Context

CLICK_TOTALS, TOTALLED_DAYS = "features/crowd", "features/crowd.json"
PLAIN_DAYS = "features/plain_days.json"  # the days found to hold no crawler and no shared id


def open_window(
    run: Context, start: date, until: int, excluded: list[date], as_of_now: bool = False
) -> FeaturePipeline:
    """Open the pipeline. With `as_of_now`, requests get the latest attributes whatever their time."""
    window = LogWindow(start, until, excluded, (ledger := run.ledger()).days, run.settings)
    views, users, past = (
        run.read(f"clean/{name}") if (table := run.lake.table(f"clean/{name}")).exists() and table.files() else None
        for name in ("views", "users", "past_values")
    )
    return FeaturePipeline(
        CleanLog(run.read("clean/searches"), run.read("clean/clicks"), views),
        window,
        unchecked_days=window.days_not_in((run.lake / PLAIN_DAYS).read_json({})),
        stored_totals=lambda: run.read(CLICK_TOTALS),
        totals_until=window.first_stale_day((run.lake / TOTALLED_DAYS).read_json({})),
        keep=run.keep,
        attributes=Attributes(users if ledger.attributes_of("users") else None, None if as_of_now else past),
    )


def open_for(run: Context, plan: Plan, as_of_now: bool = False) -> FeaturePipeline:
    return open_window(run, plan.start, plan.until, plan.excluded, as_of_now)


def store_plain_days(run: Context, pipeline: FeaturePipeline) -> None:
    """Record the days that have no crawler and no shared id, so that later nights need not check them."""
    odd = {traffic.day for traffic in pipeline.odd_traffic}
    (run.lake / PLAIN_DAYS).write_json(pipeline.window.fingerprints_without(odd))


def store_totals(run: Context, pipeline: FeaturePipeline, encoded: Shards) -> None:
    """Bring the daily click totals up to date. `encoded` must hold every day whose totals are stale."""
    window, first = pipeline.window, pipeline.totals_until
    if first < window.last_day:
        (run.lake / TOTALLED_DAYS).write_json(window.fingerprints_without([day for day in window.days if day >= first]))
        replaced = f"day >= '{first}' or day < '{window.start}'"
        run.lake.table(CLICK_TOTALS).write(pipeline.missing_totals(encoded), replaced, partition=["day"])
        (run.lake / TOTALLED_DAYS).write_json(window.fingerprints)
