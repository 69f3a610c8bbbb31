"""Evaluates orders of results on the held-out searches, and chooses which slates and boosts to publish."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation import explain, gate, held_out
from slatewise.evaluation.figures import Figures
from slatewise.evaluation.held_out import FOUND, LAST_STEP, SCORED, HeldOutScorer, as_published
from slatewise.evaluation.measures import UNDER, judged, measures
from slatewise.evaluation.metrics import METRICS
from slatewise.evaluation.results import (
    GOALS,
    LESS,
    PATHS,
    Figure,
    Paths,
    RankingResult,
    SystemFigures,
)
from slatewise.evaluation.rival import Rival
from slatewise.features.activity import query_counts
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra import clock
from slatewise.infra.plan import Plan
from slatewise.scoring.release import BOOSTS, Model

LEAST_SERVED = 20
LEAST_PURCHASES = 10  # logged or awaited, for a figure
Publish = Callable[[dict[str, bool], str, str], DataFrame]  # `as_published`, given its `served`, `model` and `system`
_NONE = dict.fromkeys(FOUND, False)


def choose_served(published: Publish, model: Model, has_rules: bool) -> dict[str, bool]:
    """Return whether to publish each kind of slate, and the boosts: yes, unless it would have lost on validation."""
    both = published(dict.fromkeys(_NONE, True), "slate", "published")
    unchanged: Column = F.transform("ranks", lambda _, place: place)
    without = both.withColumns({"system": F.lit("without"), "ranks": unchanged})
    rows = both.union(published(_NONE, "slate", "without") if has_rules else without)
    figures = Figures(judged(rows.where(F.array_contains("slices", "validation")), model), ["merit"])
    gains = {
        kind: figures.relative_gain("published", "without", f"validation, {FOUND[kind]}", "merit") for kind in _NONE
    }
    return {kind: not (gain and gain.count >= LEAST_SERVED and _harmful(gain)) for kind, gain in gains.items()}


def _harmful(gain: Figure) -> bool:
    """Say whether a loss is over one standard error. The order that slates hold has already won on validation."""
    return gain.value + (gain.high - gain.value) / 2 < 0


def of_last_step() -> Column:
    return F.col("system").rlike("^(judged|shipped) ")


def last_step(scored: DataFrame, model: Model) -> dict[str, Figure | None]:
    """Return the shipped weights' gain over the judged ones, on the validation and test searches together."""
    rows = scored.where(of_last_step()).withColumn("slices", F.array(F.lit("all")))
    figures = Figures(judged(rows, model), ["gate_merit", "map"])
    return {
        label: figures.relative_gain(
            f"shipped {name}", f"judged {name}", "all", "gate_merit" if name == "slate" else "map"
        )
        for name, label in LAST_STEP.items()
    }


def _purchases(figures: Figures, within: str = "all") -> tuple[float, float]:
    """Return the held-out purchases that have been logged, and those that are still expected."""
    bought, awaited = (
        figures.totals("logged", within, name)[0].sum() if name in figures.metrics else 0
        for name in ("bought", "awaited")
    )
    return bought, awaited


def goal_gain(figures: Figures, goal: str, system: str, within: str = "all") -> Figure | None:
    """Return a system's gain over the engine, with an interval that allows for the error in position bias."""
    if goal not in figures.metrics:
        return None
    gain, *others = (figures.relative_gain(system, "logged", within, goal + under) for under in UNDER)
    if gain and goal != "clicks":
        count = round(sum(_purchases(figures, within)))
        gain = gain.model_copy(update={"count": count}) if count >= LEAST_PURCHASES else None
    if not gain:
        return None
    shifts = [0, *(other.value - gain.value for other in others if other)]
    below, above = np.hypot([gain.value - gain.low, gain.high - gain.value], [min(shifts), max(shifts)])
    return gain.model_copy(update={"low": gain.value - float(below), "high": gain.value + float(above)})


def summarise(figures: Figures, objective: str) -> RankingResult:
    """Collect the ranking figures."""

    def table(name: str) -> dict[str, SystemFigures]:
        """Return each system's figures in one slice, with inverse pairs as totals rather than as means."""
        searches, rows = figures.totals("logged", name, "pairs")[1].sum(), {}
        for system, row in figures.table(name, "logged", "map").items():
            better, worse, pairs = (row.mean(count) or 0 for count in ("better", "worse", "pairs"))
            means = {metric: row.mean(metric) for metric in METRICS if metric != "pairs"}
            means |= {"better": round(better * searches), "worse": round(worse * searches)}
            rows[system] = SystemFigures.model_validate(
                dict(
                    gain=row.gain,
                    **{
                        f"{goal}_gain": goal_gain(figures, goal, system, name)
                        for goal in GOALS[: 3 if name == "all" else 1]
                    },
                    **means | {"p_improve": (better - worse) / pairs if pairs else None},
                )
            )
        return {system: row for system, row in rows.items() if not system.startswith(("live release", "ruled, "))}

    def paths(over_scorer: str, over_tables: str, within: str, metric: str = "gate_merit") -> Paths:
        return Paths(
            scorer=figures.relative_gain("slate", over_scorer, within, metric),
            tables=figures.relative_gain("published", over_tables, within, metric),
            # The engine's order is the same whatever is known; the live release is judged as the scorer runs it.
            server=figures.relative_gain("server", over_scorer, within, metric) if within == "all" else None,
        )

    engine = ("ruled", "ruled, published", "all") if "ruled" in figures.systems else ("logged", "logged", "all")
    live = ("live release", "live release, published", "since live")
    # Revenue may rise as purchases fall, or the reverse, so neither counts against a release that ranks for the other.
    checked = {
        LESS[goal]: f"logged_{goal}" for goal in GOALS[1:] if objective in ("clicks", goal) and goal in figures.metrics
    }
    checked["fewer purchases, by the chance of each click to sell,"] = "expected_sales"
    sales_checks = {
        f"{loss} than the {name}": found
        for (loss, metric), (name, over) in product(
            checked.items(), {"engine's order": engine, "live release": live}.items()
        )
        if (found := paths(*over, metric)).scorer
    }

    count = figures.totals("logged", "all", "hit")[1].sum()
    hidden = ("all", "since live", "validation")
    return RankingResult(
        searches=int(count),
        click_among_candidates=figures.mean("logged", "all", "hit"),
        served={
            kind: float(figures.totals("published", within, "hit")[1].sum() / max(count, 1))
            for kind, within in FOUND.items()
        },
        systems=table("all"),
        slices={name: table(name) for name in figures.slices if name not in hidden and not name.endswith(" slate")},
        objective=objective,
        purchases_logged=round(_purchases(figures)[0]),
        purchases_awaited=round(_purchases(figures)[1]),
        against_engine=paths(*engine),
        against_live_release=paths(*live),
        sales_checks=sales_checks,
    ).model_copy(
        update={
            goal: Paths(**{path: goal_gain(figures, goal, system) for path, system in PATHS.items()}) for goal in GOALS
        }
    )


def evaluate(
    pipeline: FeaturePipeline,
    plan: Plan,
    candidate: Model,
    rankers: Sequence[str],
    live: Rival | None,
    documents: DataFrame,
) -> tuple[RankingResult, dict[str, list[dict[str, Any]]]]:
    """Return the figures of these rankers on the test period, and examples for the report."""
    settings, keep, rival = pipeline.window.settings, pipeline.keep, live if live and live.plan.has_ranking else None
    held = keep(held_out.searches_of(pipeline.searches, plan, settings, rival.unseen_from if rival else plan.until))
    models = (candidate, *([rival.model] if rival else []))
    requests = held_out.requests(held, pipeline, plan, any((each.files.place / BOOSTS).exists() for each in models))
    earliest, scorer = (
        min(plan.validation_from, *held_out.nights(plan, settings)),
        HeldOutScorer(candidate, rankers, rival.model if rival else None, plan.until),
    )
    exported = pipeline.without_rare_queries(held_out.night_of_test(plan, settings))
    # With no logged lists there is no engine's order to gain over.
    has_lists, has_rules = bool(plan.facts.bias and plan.facts.bias.source != "no lists"), bool(settings.rules)
    goals = GOALS[: 3 if candidate.files().space.attributes.has_purchases else 1] * has_lists
    scored = keep(
        pipeline.map_requests(requests, earliest, scorer, SCORED, lambda: candidate.files().engine, exported=exported)
    )
    tables = keep(held_out.slates_of(scored))
    published: Publish = partial(as_published, scored, tables, held, max_move=settings.max_move)

    def publishing(kinds: dict[str, bool]) -> tuple[DataFrame, RankingResult]:
        rows = scored.where(~F.col("role").isin("slate", "boosts") & ~of_last_step())
        rows = rows.union(published(kinds, "slate", "published"))
        if has_rules:
            rows = rows.union(published(_NONE, "ruled", "ruled, published"))
        if rival:
            rows = rows.union(published(rival.plan.facts.served, "live release", "live release, published"))
        measured = keep(judged(rows.where(held_out.in_test_period()), candidate, goals))
        result = summarise(Figures(measured, measures(goals)), plan.facts.objective)
        return measured, result.model_copy(update={"published_kinds": kinds})

    measured, result = publishing(plan.facts.served or choose_served(published, candidate, has_rules))
    if not plan.facts.served and not live and gate.loses_clicks(result.against_engine.tables):
        # With nothing live to keep, a release without slates serves better than none.
        measured, result = publishing(dict.fromkeys(result.published_kinds, False))
    result.last_step = last_step(scored, candidate) if candidate.judged else {}
    result.period = [
        clock.moment(end, pipeline.zone).isoformat() for end in (min(plan.test_from, plan.last), plan.last)
    ]
    common = keep(query_counts(pipeline.searches).where(F.col("people") >= settings.min_users))
    return result, explain.examples(scored, measured, common, documents)
