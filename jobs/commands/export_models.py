"""The exports that need Spark."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pyspark.sql import functions as F

from slatewise.exports import judgments as judgment_lines
from slatewise.exports import scorer as scorer_files
from slatewise.features import activity
from slatewise.features.entities.spark import entity_tables
from slatewise.features.ranking.spark import counters, shards
from slatewise.infra import outputs
from slatewise.infra.errors import BadInput
from slatewise.jobs.commands.answer import live_model
from slatewise.jobs.context import Context
from slatewise.jobs.night.history import History
from slatewise.scoring.release import Model
from slatewise.scoring.rerank import SHARED_CROWD


def scorer(run: Context, out: Path) -> None:
    plan, model = live_model(run, shared=True)
    if "lists" in plan.versions and not model.weights(SHARED_CROWD).exists():
        with run.writing():
            history = History.of(run, plan)
            common = entity_tables.typed_by(history.searches).where(F.col("people") >= run.settings.min_users)
            count = shards.shard_count(history.describer.searches, run.spark.sparkContext.defaultParallelism)
            encoded = shards.encode(
                scorer_files.without_rare_queries(history.searches, common),
                activity.as_requests(history.searches.limit(0)),
                count,
            )
            totals = counters.daily_totals(encoded, {plan.start: 0}, history.describer.buckets)
            model.weights(SHARED_CROWD).write_arrays(scorer_files.crowd_snapshot(totals))
    scorer_files.write(out, replace(model, device="cpu"), plan, run.settings.timezone)


def judgments(run: Context, kind: str, out: Path) -> None:
    plan, _ = live_model(run)
    if "lists" not in plan.versions:
        raise BadInput(f"{plan.release} has no ranking to export. {plan.notes['ranking']}")
    history, model = History.of(run, plan), Model.of(run.lake / "models" / plan.release, run.settings, judged=True)
    ids = history.describer.log.searches.select("search_key", "search_id")
    held = history.since(plan.gate).where(activity.rankable()).join(ids, "search_key", "left")
    requests = activity.as_requests(held, F.coalesce("search_id", F.lower(F.hex("search_key"))).alias("search_id"))
    lines = run.keep(
        history.describe(
            requests,
            plan.gate,
            judgment_lines.Visitor(model, kind),
            judgment_lines.SCHEMA,
            lambda: model.files().engine,
        )
    )
    for name in judgment_lines.FILES[kind]:
        some, file = lines.where(F.col("file") == name), run.place(str(out.resolve() / name))
        outputs.write_lines(some, some.count(), ["search_key", "place"], F.col("line"), file)
    if kind == "letor":
        (out / "feature_names.txt").write_text(
            "".join(f"{at} {name}\n" for at, name in enumerate(model().ranking.recipe.features, 1))
        )
