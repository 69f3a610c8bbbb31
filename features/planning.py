"""Deciding what a night learns from: its window, its bad days, and where time is split."""

from __future__ import annotations

from datetime import date
from statistics import median

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from features import activity
from features.kernel.history import DAY
from infra import clock
from infra.plan import Day, Ledger, Plan, digest
from infra.settings import Settings

BINS = 20_000
HELD_OUT, HELD_OUT_WARM = 0.05, 0.15
FIT_SLICES = (0.47, 0.65, 0.82)
LEAST_DAYS = 14


def days_without_clicks(days: dict[date, Day]) -> list[date]:
    """Days on which searches got under a third of their usual clicks: a lost click log, or a flood."""
    usual: list[float] = []
    bad = []
    for day, summary in sorted(days.items()):
        if summary.searches:
            expected = median(usual[-14:]) * summary.searches if usual else 0
            if expected >= 30 and summary.clicks < expected / 3:
                bad.append(day)
            if summary.searches >= 30:
                usual.append(summary.clicks / summary.searches)
    return bad


def excluded_days(ledger: Ledger, settings: Settings) -> list[date]:
    chosen = [day for day in ledger.days if settings.traffic.excludes(day)]
    return sorted({*chosen, *days_without_clicks(ledger.days)})


def outline(ledger: Ledger, settings: Settings, until: int, forgotten: int) -> Plan:
    """A full retrain, named after all that goes into it, so that the same night makes the same release."""
    day = clock.day_of(until - 1, settings.zone)
    start = settings.traffic.window_start(day)
    content = {str(d): summary.digest for d, summary in ledger.days.items() if start <= d <= day}
    catalogues = {name: account["digest"] for name, account in ledger.catalogues.items()}
    machinery = {"train": {"processes", "device", "timeout_seconds"}}
    chosen = settings.model_dump(
        exclude={
            **machinery,
            **dict.fromkeys(
                ("lake", "logs", "documents", "entities", "relations", "spark", "storage", "keep_releases"), True
            ),
        }
    )
    shape = [chosen[name] for name in ("timezone", "min_users", "traffic", "vectors", "matcher", "slate")]
    return Plan(
        release=f"{day}-{digest(until, content, catalogues, chosen)[:8]}",
        date=day,
        until=until,
        start=start,
        excluded=[d for d in excluded_days(ledger, settings) if start <= d <= day],
        signature=digest(shape, forgotten, settings.documents and settings.documents.attributes),
        space_date=day,
    )


def may_warm_start(plan: Plan, live: Plan, ledger: Ledger, settings: Settings) -> bool:
    """A live model that fell back for want of data is not worth continuing from."""
    news = [day for day in ledger.days if live.date < day <= plan.date and day not in plan.excluded]
    young = (plan.date - live.space_date).days < settings.train.full_every_days
    return bool(news) and young and live.signature == plan.signature and not live.facts.get("fell_back")


def split(plan: Plan, searches: DataFrame, settings: Settings, earliest: int) -> None:
    """Set the plan's instants from a histogram of `searches`, which are none earlier than `earliest`."""
    width = max((plan.until - earliest) // BINS, 1)
    binned = searches.groupBy(F.floor((F.col("time") - earliest) / width)).agg(
        F.min("time"),
        F.max("time"),
        F.count("*"),
        F.count_if(activity.rankable()),
        F.count_if(F.size(activity.clicked_docs()) > 0),
    )
    rows = np.array(sorted(tuple(row)[1:] for row in binned.collect()) or [(earliest, earliest, 0, 0, 0)], np.int64)
    first, last, count, lists, clicked = rows.T
    plan.first, plan.last = int(first[0]), int(last[-1])
    plan.lists, plan.document_clicks = (plan.lists + int(lists.sum()), plan.document_clicks + int(clicked.sum()))
    before = (np.cumsum(count) - count) / max(count.sum(), 1)

    def instant(share: float) -> int:
        return int(np.append(first, plan.last + 1)[np.searchsorted(before, share)])

    share, cap = HELD_OUT_WARM if plan.warm_from else HELD_OUT, int(settings.train.held_out_days * DAY)
    plan.stage, plan.valid, plan.gate = (max(instant(1 - n * share), plan.last - n * cap) for n in (3, 2, 1))
    plan.slices = [] if plan.warm_from else [instant(part * (1 - 3 * share)) for part in FIT_SLICES]
    # A long log is learned from its latest weeks; the rest is history and crowd statistics.
    enough = first[max(np.searchsorted(np.cumsum(lists), lists.sum() - settings.train.max_searches), 0)]
    plan.since = max(earliest, min(int(enough), plan.last - LEAST_DAYS * DAY))
    plan.sample = min(1, settings.train.max_searches / max(int(lists[last >= plan.since].sum()), 1))
