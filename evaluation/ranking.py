"""Evaluates orders of results on the held-out searches, and chooses which kinds of slate to publish."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation import explain, gate, held_out
from slatewise.evaluation.counterfactual import REPORTING_FLOOR, Estimator
from slatewise.evaluation.figures import Figures
from slatewise.evaluation.held_out import LAST_STEP, SCORED, HeldOutScorer, as_published
from slatewise.evaluation.metrics import METRICS, measure
from slatewise.evaluation.results import (
    Figure,
    Paths,
    RankingResult,
    SystemFigures,
)
from slatewise.evaluation.rival import Rival
from slatewise.features.activity import query_counts
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.spark.shards import list_offsets
from slatewise.infra import clock
from slatewise.infra.arrays import Ragged
from slatewise.infra.frames import map_columns
from slatewise.infra.plan import Plan
from slatewise.scoring.release import Model

LEAST_SERVED = 20
# Estimates of a list's clicks: to report, the same with more and less bias, for the gate, and for close choices.
ESTIMATES = ("clicks", "clicks_if_steeper", "clicks_if_flatter", "gate_merit", "merit")
_JUDGED = "system string, search_key long, user_id string, query string, slices array<string>"


def judged(rows: DataFrame, model: Model) -> DataFrame:
    """Return the metrics on logged clicks, and the estimated clicks, of each row of `SCORED` that has labels."""

    def work(batch: pa.RecordBatch) -> dict[str, Any]:
        names = ("ranks", "labels", "slots", "docs", "blend")
        ranks, labels, slots, catalogue_rows, blend = (batch[name].flatten().to_numpy() for name in names)
        docs, stages = Ragged(catalogue_rows, list_offsets(pa.chunked_array([batch["ranks"]]))), model().ranking
        estimator = Estimator(stages.choices.click_model, stages.catalogue, docs, slots, labels > 0, blend)
        steeper, flatter, doubted = (estimator.under(estimator.model.steeper(errors)) for errors in (1.96, -1.96, 1))
        # Bias that the model misses favours the order that was shown, so the gate gives a new one the benefit of doubt.
        merits = doubted.merit(ranks, REPORTING_FLOOR), estimator.merit(ranks)
        estimates = *(each.clicks(ranks) for each in (estimator, steeper, flatter)), *merits
        return (
            dict(zip(batch.schema.names, batch.columns, strict=True))
            | measure(docs, ranks, labels, docs.ranks(-slots))
            | dict(zip(ESTIMATES, estimates, strict=True))
            | {"hit": np.sign(docs.sum(labels))}
        )

    measured = (f"{name} double" for name in (*METRICS, *ESTIMATES, "hit"))
    return map_columns(rows.drop("doc_ids", "attended"), work, ", ".join([_JUDGED, *measured]))


def choose_served(scored: DataFrame, held: DataFrame, model: Model) -> dict[str, bool]:
    """Return whether to publish each kind of slate: yes, unless it would have lost clicks on validation."""
    validation = held.where(F.array_contains("slices", "validation"))
    both = as_published(scored, validation, {"personal": True, "shared": True}, "slate", "published")
    unchanged: Column = F.transform("ranks", lambda _, place: place)
    rows = both.union(both.withColumns({"system": F.lit("logged"), "ranks": unchanged}))
    figures = Figures(judged(rows, model), ["merit"])
    gains = {
        kind: figures.relative_gain("published", "logged", f"validation, {kind} slate", "merit")
        for kind in ("personal", "shared")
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


def clicks_gain(figures: Figures, system: str, within: str = "all") -> Figure | None:
    """Return a system's gain in clicks over the engine, with an interval that allows for the error in position bias."""
    gain, *others = (figures.relative_gain(system, "logged", within, name) for name in ESTIMATES[:3])
    if not gain:
        return None
    shifts = [0, *(other.value - gain.value for other in others if other)]
    below, above = np.hypot([gain.value - gain.low, gain.high - gain.value], [min(shifts), max(shifts)])
    return gain.model_copy(update={"low": gain.value - float(below), "high": gain.value + float(above)})


def summarise(figures: Figures, has_lists: bool) -> RankingResult:
    """Collect the ranking figures. With no logged lists there is no engine's order to gain clicks over."""

    def table(name: str) -> dict[str, SystemFigures]:
        """Return each system's figures in one slice, with inverse pairs as totals rather than as means."""
        searches, rows = figures.totals("logged", name, "pairs")[1].sum(), {}
        for system, row in figures.table(name, "logged", "map").items():
            better, worse, pairs = (row.mean(count) or 0 for count in ("better", "worse", "pairs"))
            means = {metric: row.mean(metric) for metric in METRICS if metric != "pairs"}
            means |= {"better": round(better * searches), "worse": round(worse * searches)}
            rows[system] = SystemFigures(
                gain=row.gain,
                clicks_gain=clicks_gain(figures, system, name) if has_lists else None,
                **means | {"p_improve": (better - worse) / pairs if pairs else None},
            )
        return {system: row for system, row in rows.items() if not system.startswith("live release")}

    def paths(over_scorer: str, over_tables: str, within: str) -> Paths:
        return Paths(
            scorer=figures.relative_gain("slate", over_scorer, within, "gate_merit"),
            tables=figures.relative_gain("published", over_tables, within, "gate_merit"),
        )

    count = figures.totals("logged", "all", "hit")[1].sum()
    hidden = ("all", "since live", "validation")
    return RankingResult(
        searches=int(count),
        click_among_candidates=figures.mean("logged", "all", "hit"),
        served={
            kind: float(figures.totals("published", f"{kind} slate", "hit")[1].sum() / max(count, 1))
            for kind in ("personal", "shared")
        },
        systems=table("all"),
        slices={name: table(name) for name in figures.slices if name not in hidden and not name.endswith(" slate")},
        clicks=Paths(scorer=clicks_gain(figures, "slate"), tables=clicks_gain(figures, "published"))
        if has_lists
        else Paths(),
        against_engine=paths("logged", "logged", "all"),
        against_live_release=paths("live release", "live release, published", "since live"),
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
    requests = held_out.requests(held, pipeline.searches, plan, settings)
    earliest, scorer = (
        min(plan.validation_from, *held_out.nights(plan, settings)),
        HeldOutScorer(candidate, rankers, rival.model if rival else None),
    )
    exported = pipeline.without_rare_queries(held_out.night_of_test(plan, settings))
    has_lists = bool(plan.facts.bias and plan.facts.bias.source != "no lists")
    scored = keep(
        pipeline.map_requests(requests, earliest, scorer, SCORED, lambda: candidate.files().engine, exported=exported)
    )

    def publishing(kinds: dict[str, bool]) -> tuple[DataFrame, RankingResult]:
        rows = scored.where((F.col("role") != "slate") & ~of_last_step())
        rows = rows.union(as_published(scored, held, kinds, "slate", "published"))
        if rival:
            rows = rows.union(
                as_published(scored, held, rival.plan.facts.served, "live release", "live release, published")
            )
        measured = keep(judged(rows.where(held_out.in_test_period()), candidate))
        result = summarise(Figures(measured, (*METRICS, *ESTIMATES, "hit")), has_lists)
        return measured, result.model_copy(update={"published_kinds": kinds})

    measured, result = publishing(plan.facts.served or choose_served(scored, held, candidate))
    if not plan.facts.served and not live and gate.loses_clicks(result.against_engine.tables):
        # With nothing live to keep, a release without slates serves better than none.
        measured, result = publishing(dict.fromkeys(result.published_kinds, False))
    result.last_step = last_step(scored, candidate) if candidate.judged else {}
    result.period = [
        clock.moment(end, pipeline.zone).isoformat() for end in (min(plan.test_from, plan.last), plan.last)
    ]
    common = keep(query_counts(pipeline.searches).where(F.col("people") >= settings.min_users))
    return result, explain.examples(scored, measured, common, documents)
