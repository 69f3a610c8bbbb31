"""The `score` job, which writes the trained models' tables to `staged/<release>/`."""

from __future__ import annotations

from functools import partial

from pyspark.sql import DataFrame

from slatewise.features.ranking.spark.boost_requests import boost_requests
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Staged
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines
from slatewise.scoring import boosts, entity_tables, personal_tables
from slatewise.scoring.release import BOOSTS, Model


def score(run: Context) -> None:
    plan = run.plan_for("score")
    if "score" in plan.done:
        return
    with run.job("score", plan):
        staged, model = Staged(run.lake, plan.release), Model.of(run.models(plan.release), run.settings)
        if plan.has_ranking:
            log = score_users(run, plan, model, staged).log
            staged.write("document_vectors", personal_tables.document_vectors(run.read("clean/documents"), log, model))
        if plan.entities:
            _score_entities(run, plan, model, staged)
        staged.commit()


def score_users(run: Context, plan: Plan, model: Model, staged: Staged) -> FeaturePipeline:
    """Stage the `user_profiles`, `slates` and `boosts` tables, and return the pipeline that made them."""
    pipeline, is_learned = pipelines.open_for(run, plan, as_of_now=True), model.weights(BOOSTS).exists()
    more = (
        boost_requests(pipeline, run.read("clean/documents"), is_learned) if is_learned or run.settings.rules else None
    )
    rows = _user_rows(pipeline, model, "slate", more)
    staged.write("user_profiles", rows.where("state is not null"))
    staged.write("slates", personal_tables.slates_of(rows))
    if more is not None:
        staged.write("boosts", boosts.boosts_of(rows))
    return pipeline


def withhold(run: Context, plan: Plan, staged: Staged, kinds: list[str]) -> None:
    """Take boosts, or these kinds of slate, out of the staged tables. A site with rules keeps what holds those."""
    if "boosts" in kinds:
        staged.write("boosts", boosts.of_rules_alone(staged.read(run.spark, "boosts")))
    if kinds != ["boosts"]:
        withheld = personal_tables.is_of_kinds(kinds)
        kept = staged.read(run.spark, "slates").where(~withheld)
        if run.settings.rules:
            model = Model.of(run.models(plan.release), run.settings)
            rows = _user_rows(pipelines.open_for(run, plan, as_of_now=True), model, "ruled")
            kept = kept.unionByName(personal_tables.slates_of(rows).where(withheld), allowMissingColumns=True)
        staged.write("slates", kept)
    staged.commit()


def _user_rows(pipeline: FeaturePipeline, model: Model, ranker: str, more: DataFrame | None = None) -> DataFrame:
    per_batch = partial(personal_tables.profiles_and_slates, model, ranker)
    return pipeline.keep(personal_tables.map_users(pipeline, model, per_batch, personal_tables.SCHEMA, more))


def _score_entities(run: Context, plan: Plan, model: Model, staged: Staged) -> None:
    settings, queries = run.settings, run.read("features/queries", plan.versions["queries"])
    plan.facts.index = entity_tables.write_index(run.spark, model, settings.matcher.exact_below, settings.seed)
    staged.write("entity_vectors", entity_tables.entity_vectors(run.spark, model, plan.entities))
    staged.write("entity_neighbours", entity_tables.entity_neighbours(run.spark, model, plan.entities))
    staged.write("query_entities", entity_tables.query_entities(queries, model, settings.min_users))
