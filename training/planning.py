"""Decides what a night learns from: its window, its bad days, and where time is split."""

from __future__ import annotations

from datetime import date, datetime

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.entities.recall import feature_names as entity_features
from slatewise.features.ranking.featurizer import feature_names as ranking_features
from slatewise.features.ranking.spark.pipeline import FeaturePipeline, OddTraffic
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.features.window import LogWindow
from slatewise.infra import clock, encoders
from slatewise.infra.clock import DAY
from slatewise.infra.ledger import Ledger
from slatewise.infra.plan import Facts, Plan, digest
from slatewise.infra.settings import Settings
from slatewise.ingest import traffic

BINS = 20_000
HELD_OUT, HELD_OUT_WARM = 0.05, 0.15
TRAIN_SLICES = (0.47, 0.65, 0.82)
LEAST_DAYS, LEAST_HELD_OUT = 14, 200


def initial_plan(ledger: Ledger, settings: Settings, until: int | None, forgotten: int, live: date | None) -> Plan:
    """Return the plan of a full retrain, named after all its inputs so that the same night makes the same release."""
    if until:  # a mistyped year must not outrank every later night
        until = min(until, ledger.until, clock.end_of(max(ledger.days), settings.zone))
    else:
        until = min(ledger.until, traffic.night_of(ledger.days, settings.traffic, settings.zone, live))
    features = sorted(ranking_features(Catalogue.blank())), sorted(entity_features())
    day = clock.day_of(until - 1, settings.zone)
    start = settings.traffic.window_start(day)
    content = {str(d): summary.digest for d, summary in ledger.days.items() if start <= d <= day}
    catalogues = {name: account["digest"] for name, account in ledger.catalogues.items()}
    machinery = {"train": {"processes", "device", "timeout_seconds"}}
    chosen = settings.model_dump(
        exclude={
            **machinery,
            **dict.fromkeys(
                ("lake", "logs", "documents", "entities", "relations", "users", "spark", "storage", "keep_releases"),
                True,
            ),
        }
    )
    shape = [chosen[name] for name in ("timezone", "min_users", "traffic", "vectors", "matcher", "slate", "objective")]
    chosen["text"] = encoders.identity(settings.text) if settings.text else None
    shape += [chosen["sequence"], chosen["text"], bool(settings.entities)]
    window = [counts for d, counts in ledger.days.items() if start <= d <= day]
    shape += [any(getattr(counts, name) for counts in window) for name in ("views", "purchases", "with_pins")]
    shape += [sorted(ledger.logged(kind)) for kind in ("context", "result_attributes")]
    shape.append(sorted(ledger.attributes_of("users")))
    excluded = [d for d in traffic.excluded_days(ledger.days, settings.traffic) if start <= d <= day]
    return Plan(
        release=f"{day}-{digest(until, content, catalogues, chosen, features)[:8]}",
        date=day,
        until=until,
        start=start,
        excluded=excluded,
        forgotten=forgotten,
        days={d: counts.digest for d, counts in ledger.days.items() if start <= d <= day and d not in excluded},
        limits={
            "min_users": settings.min_users,
            "per_user": settings.slate.per_user,
            "shared": settings.slate.shared,
            "panel": settings.panel.size * settings.panel.queries,
        },
        signature=digest(shape, features, settings.documents and settings.documents.all_attributes),
        space_date=day,
        facts=Facts(encoder=chosen["text"]),
    )


def late_days(plan: Plan, live: Plan) -> list[date]:
    """Return the days, up to the live release's own, whose content has changed since it learned from them."""
    return sorted(day for day, content in plan.days.items() if day <= live.date and live.days.get(day) != content)


def may_warm_start(plan: Plan, live: Plan, window: LogWindow) -> bool:
    """Return whether the night may continue from the live release's weights.

    That needs a new day, the same settings and features, a recent full retrain and no `forget` since. A live model is
    also not worth continuing from if it fell back for want of data, or most of its data has changed.
    """
    has_new_day = any(day > live.date for day in plan.days)
    changed, whole = (sum(window.days[day].volume for day in days) for days in (late_days(plan, live), plan.days))
    young = (plan.date - live.space_date).days < window.settings.train.full_every_days
    alike = (live.signature, live.forgotten) == (plan.signature, plan.forgotten)
    return has_new_day and young and alike and bool(live.days) and changed <= whole / 2 and not live.facts.fell_back


def split(plan: Plan, searches: DataFrame, settings: Settings, earliest: int, late_lists: int = 0) -> None:
    """Set the plan's instants from a histogram of `searches`, which are none earlier than `earliest`.

    About `late_lists` earlier ones are learned from as well.
    """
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
    least = LEAST_HELD_OUT / max(count.sum(), 1)  # a sparse log needs more days than the cap
    plan.stacking_from, plan.validation_from, plan.test_from = (
        max(instant(1 - n * share), min(plan.last - n * cap, instant(1 - n * least))) for n in (3, 2, 1)
    )
    plan.test_searches = int(count[last >= plan.test_from].sum())
    plan.slices = [] if plan.warm_from else [instant(part * (1 - 3 * share)) for part in TRAIN_SLICES]
    # A long log is learned from its latest weeks; the rest is history and click statistics.
    enough = first[max(np.searchsorted(np.cumsum(lists), lists.sum() - settings.train.max_searches), 0)]
    plan.since = max(earliest, min(int(enough), plan.last - LEAST_DAYS * DAY))
    plan.sample = min(1, settings.train.max_searches / max(int(lists[last >= plan.since].sum()) + late_lists, 1))


def complete(plan: Plan, live: Plan | None, pipeline: FeaturePipeline) -> None:
    """Decide whether the night starts from the live release, split its time, and note what is odd about its days."""
    window = pipeline.window
    if live and may_warm_start(plan, live, window):
        plan.warm_from, plan.space_date, plan.late = live.release, live.space_date, late_days(plan, live)
        plan.lists, plan.document_clicks = live.lists, live.document_clicks
        late_lists = sum(window.days[day].clicks for day in plan.late)
        split(plan, pipeline.since(live.until), window.settings, live.until, late_lists)
        plan.first = live.first
    else:
        split(plan, pipeline.searches, window.settings, clock.midnight(window.first_day, pipeline.zone))
    _note_days(plan, window)
    _note_traffic(plan, window, pipeline.odd_traffic)


def as_full_retrain(plan: Plan, pipeline: FeaturePipeline) -> Plan:
    """Return a plan with the same held-out periods, and before them all that a full retrain would learn from."""
    if not plan.warm_from:
        return plan
    cold = plan.model_copy(update={"warm_from": None, "late": [], "lists": 0}, deep=True)
    split(cold, pipeline.searches, pipeline.window.settings, clock.midnight(pipeline.window.first_day, pipeline.zone))
    cold.stacking_from, cold.validation_from, cold.test_from = plan.stacking_from, plan.validation_from, plan.test_from
    return cold


def _note_days(plan: Plan, window: LogWindow) -> None:
    if plan.date >= datetime.now(window.settings.zone).date():
        plan.notes["date"] = f"The day {plan.date} has not ended, so this release has learned from part of it."
    if plan.excluded:
        plan.notes["days"] = (
            f"Left out, for missing clicks or by traffic.exclude: {', '.join(map(str, plan.excluded))}."
        )
    if plan.late:
        plan.notes["late rows"] = f"Learned again from the days that have changed: {', '.join(map(str, plan.late))}."
    if fault := traffic.faulty_days(window.ingested, window.settings.traffic).get(plan.date):
        lack = (
            f"only {window.days[plan.date].volume:,} searches, far fewer than usual: most of its log is missing"
            if fault == traffic.THIN
            else "under a third of the usual clicks: they are missing, or a crawler flooded the day"
        )
        plan.problems.append(f"{plan.date} has {lack} ({traffic.USUAL_FROM_HINT})")


def _note_traffic(plan: Plan, window: LogWindow, odd: list[OddTraffic]) -> None:
    crawled, shared = (sum(each.searches for each in odd if each.crawler == kind) for kind in (True, False))
    if odd:
        plan.notes["traffic"] = (
            f"{crawled:,} searches by crawlers were left out, and {shared:,} under shared ids made no profile."
        )
    last_day = sum(each.searches for each in odd if each.crawler and each.day == plan.date)
    if last_day and last_day > window.days[plan.date].volume / 2:
        plan.problems.append(f"crawlers made most of the searches of {plan.date}")
