"""Evaluates orders of results on the held-out searches, and chooses which kinds of slate to publish."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation import explain, gate, held_out
from slatewise.evaluation.figures import Figures
from slatewise.evaluation.held_out import LAST_STEP, SCORED, HeldOutScorer, as_published
from slatewise.evaluation.metrics import METRICS, measure
from slatewise.evaluation.results import (
    AgainstLiveRelease,
    Figure,
    RankingResult,
    SystemFigures,
)
from slatewise.evaluation.rival import Rival
from slatewise.features.entities.spark.entity_tables import query_counts
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.spark.shards import list_offsets
from slatewise.infra import clock
from slatewise.infra.arrays import Ragged
from slatewise.infra.frames import map_columns
from slatewise.infra.plan import Plan
from slatewise.scoring.release import Model

LEAST_CONTROL = 200  # searches of the control arm, with which it alone is used
LEAST_SERVED, NEGLIGIBLE = 20, 0.003
_JUDGED = "system string, search_key long, user_id string, query string, slices array<string>"


def judged(rows: DataFrame) -> DataFrame:
    """Return the metrics of each row of `SCORED` that has `ranks` and `labels`."""

    def work(batch: pa.RecordBatch) -> dict[str, Any]:
        ranks, labels, shown = (batch[name].flatten().to_numpy() for name in ("ranks", "labels", "shown_at"))
        docs = Ragged(ranks, list_offsets(pa.chunked_array([batch["ranks"]])))
        return (
            dict(zip(batch.schema.names, batch.columns, strict=True))
            | measure(docs, ranks, labels, shown)
            | {"hit": np.sign(docs.sum(labels))}
        )

    return map_columns(
        rows.drop("doc_ids", "attended"), work, ", ".join([_JUDGED, *(f"{name} double" for name in (*METRICS, "hit"))])
    )


def choose_served(scored: DataFrame, held: DataFrame) -> dict[str, bool]:
    """Choose the kinds of slate to publish: each that did no harm on the validation searches it would have served."""
    validation = held.where(F.array_contains("slices", "validation"))
    both = as_published(scored, validation, {"personal": True, "shared": True}, "slate", "published")
    unchanged: Column = F.transform("ranks", lambda _, place: place)
    figures = Figures(
        judged(both.union(both.withColumns({"system": F.lit("logged"), "ranks": unchanged}))), ["map_any_click"]
    )
    gains = {
        kind: figures.gain("published", "logged", f"validation, {kind} slate", "map_any_click")
        for kind in ("personal", "shared")
    }
    return {kind: not (gain and gain.count >= LEAST_SERVED and _harmful(gain)) for kind, gain in gains.items()}


def of_last_step() -> Column:
    """Return the condition that a row is scored only to compare the weights before and after the last step."""
    return F.col("system").rlike("^(judged|shipped) ")


def last_step(scored: DataFrame) -> dict[str, Figure | None]:
    """Return what the last step of training gained, on the validation and test searches together."""
    figures = Figures(judged(scored.where(of_last_step()).withColumn("slices", F.array(F.lit("all")))), ["map"])
    return {label: figures.gain(f"shipped {name}", f"judged {name}", "all", "map") for name, label in LAST_STEP.items()}


def _harmful(gain: Figure) -> bool:
    return gain.high < 0 or gain.value < -NEGLIGIBLE


def summarise(figures: Figures) -> RankingResult:
    control = figures.totals("logged", "control arm", "map")[1].sum() >= LEAST_CONTROL
    within = "control arm" if control else "all"

    def table(name: str) -> dict[str, SystemFigures]:
        """Return each system's figures in one slice, with inverse pairs as totals rather than as means."""
        searches, rows = figures.totals("logged", name, "pairs")[1].sum(), {}
        for system, row in figures.table(name, "logged", "map").items():
            better, worse, pairs = (row.mean(count) or 0 for count in ("better", "worse", "pairs"))
            means = {metric: row.mean(metric) for metric in METRICS if metric != "pairs"}
            means |= {"better": round(better * searches), "worse": round(worse * searches)}
            rows[system] = SystemFigures(
                gain=row.gain, **means | {"p_improve": (better - worse) / pairs if pairs else None}
            )
        return {system: row for system, row in rows.items() if not system.startswith("live release")}

    count = figures.totals("logged", "all", "hit")[1].sum()
    hidden = ("all", "since live", "personal slate", "shared slate", "no slate")
    return RankingResult(
        judged_on=within,
        searches=int(count),
        click_among_candidates=figures.mean("logged", "all", "hit"),
        served={
            kind: float(figures.totals("published", f"{kind} slate", "hit")[1].sum() / max(count, 1))
            for kind in ("personal", "shared")
        },
        systems=table(within),
        slices={
            name: table(name) for name in figures.slices if name not in hidden and not name.startswith("validation")
        },
        against_live_release=AgainstLiveRelease(
            live=figures.gain("slate", "live release", "since live", "map"),
            as_published=figures.gain("published", "live release, published", "since live", "map"),
        ),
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
    scored = keep(pipeline.map_requests(requests, earliest, scorer, SCORED, lambda: candidate.files().engine))

    def publishing(kinds: dict[str, bool]) -> tuple[DataFrame, RankingResult]:
        rows = scored.where((F.col("role") != "slate") & ~of_last_step())
        rows = rows.union(as_published(scored, held, kinds, "slate", "published"))
        if rival:
            rows = rows.union(
                as_published(scored, held, rival.plan.facts.served, "live release", "live release, published")
            )
        measured = keep(judged(rows.where(F.array_contains("slices", "all"))))
        return measured, summarise(Figures(measured, (*METRICS, "hit"))).model_copy(update={"published_kinds": kinds})

    measured, result = publishing(plan.facts.served or choose_served(scored, held))
    if not plan.facts.served and not live and gate.is_loss(result.gain("published")):
        # With nothing live to keep, a release without slates serves better than none.
        measured, result = publishing(dict.fromkeys(result.published_kinds, False))
    result.last_step = last_step(scored)
    result.period = [
        clock.moment(end, pipeline.zone).isoformat() for end in (min(plan.test_from, plan.last), plan.last)
    ]
    common = keep(query_counts(pipeline.searches).where(F.col("people") >= settings.min_users))
    return result, explain.examples(scored, measured, common, documents)
