"""The `score` job, which writes the trained models' tables to `staged/<release>/`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame

from slatewise.infra.plan import Plan
from slatewise.infra.releases import Staged
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines
from slatewise.scoring import entity_tables, personal_tables
from slatewise.scoring.release import Model


def score(run: Context) -> None:
    plan = run.plan_for("score")
    if "score" in plan.done:
        return
    with run.job("score", plan):
        staged, model = Staged(run.lake, plan.release), Model.of(run.models(plan.release), run.settings)
        if plan.has_ranking:
            score_users(run, plan, model, staged)
            staged.write("document_vectors", personal_tables.document_vectors(run.read("clean/documents"), model))
        if plan.entities:
            _score_entities(run, plan, model, staged)
        staged.commit()


def score_users(run: Context, plan: Plan, model: Model, staged: Staged) -> None:
    """Stage the `user_profiles` and `slates` tables."""
    rows = _user_rows(run, plan, model, "slate")
    staged.write("user_profiles", rows.where("query is null"))
    staged.write("slates", personal_tables.slates_of(rows))


def withhold(run: Context, plan: Plan, staged: Staged, kinds: list[str]) -> None:
    """Take these kinds of slate out of the staged table. A site with rules gets slates that hold those alone."""
    withheld = personal_tables.is_of_kinds(kinds)
    kept = staged.read(run.spark, "slates").where(~withheld)
    if run.settings.rules:
        rows = _user_rows(run, plan, Model.of(run.models(plan.release), run.settings), "ruled")
        kept = kept.unionByName(personal_tables.slates_of(rows).where(withheld), allowMissingColumns=True)
    staged.write("slates", kept)
    staged.commit()


def _user_rows(run: Context, plan: Plan, model: Model, ranker: str) -> DataFrame:
    per_batch, pipeline = partial(personal_tables.profiles_and_slates, model, ranker), pipelines.open_for(run, plan)
    pipeline.attributes = replace(
        pipeline.attributes, past=None
    )  # tomorrow has the latest values, whatever tonight's date
    return run.keep(personal_tables.map_users(pipeline, model, per_batch, personal_tables.SCHEMA))


def _score_entities(run: Context, plan: Plan, model: Model, staged: Staged) -> None:
    settings, queries = run.settings, run.read("features/queries", plan.versions["queries"])
    plan.facts.index = entity_tables.write_index(run.spark, model, settings.matcher.exact_below, settings.seed)
    staged.write("entity_vectors", entity_tables.entity_vectors(run.spark, model, plan.entities))
    staged.write("entity_neighbours", entity_tables.entity_neighbours(run.spark, model, plan.entities))
    staged.write("query_entities", entity_tables.query_entities(queries, model, settings.min_users))
