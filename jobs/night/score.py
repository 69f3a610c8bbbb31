"""The trained models into `staged/<release>/`."""

from __future__ import annotations

from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.ranking.spark.request_batches import Visitor
from slatewise.features.ranking.spark.slate_requests import slate_requests
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Staged
from slatewise.jobs.context import Context
from slatewise.jobs.night.history import History
from slatewise.scoring import entity_tables, personal_tables
from slatewise.scoring.release import Model


def score(run: Context) -> None:
    with run.writing():
        plan = run.plan_for("score")
        if "score" in plan.seconds:
            return
        with run.timed("score", plan):
            staged, model = (
                Staged(run.lake, plan.release),
                Model.of(run.lake / "models" / plan.release, run.settings),
            )
            if "lists" in plan.versions:
                score_people(run, plan, model, staged)
                staged.write("document_vectors", personal_tables.document_vectors(run.read("clean/documents"), model))
            if plan.entities:
                _entities(run, plan, model, staged)
            staged.commit()


def visit_people(history: History, plan: Plan, model: Model, visitor: Visitor, schema: str) -> DataFrame:
    """Run `visitor` over the requests for tonight's slates and profiles."""
    slates = slate_requests(history.searches, history.run.settings, [plan.until])
    requests = slates.unionByName(personal_tables.profile_requests(history.searches, plan.until))
    encoded = history.describer.encode(requests, None, lambda: model.files().engine, history.describer.searches // 2)
    return history.visit(encoded, history.totals_until(), visitor, schema)


def score_people(run: Context, plan: Plan, model: Model, staged: Staged) -> None:
    visitor = partial(personal_tables.profiles_and_slates, model)
    rows = run.keep(visit_people(History.of(run, plan), plan, model, visitor, personal_tables.SCHEMA))
    staged.write("user_profiles", rows.where("query is null"))
    staged.write("slates", rows.where("query is not null"))


def _entities(run: Context, plan: Plan, model: Model, staged: Staged) -> None:
    settings = run.settings
    plan.facts["index"] = entity_tables.write_index(run.spark, model, settings.matcher.exact_below, settings.seed)
    staged.write("entity_vectors", entity_tables.entity_vectors(run.spark, model, plan.entities))
    staged.write("entity_neighbours", entity_tables.entity_neighbours(run.spark, model, plan.entities))
    common = run.read("features/queries", plan.versions["queries"]).where(
        (F.col("people") >= settings.min_users) & (F.col("query") != "")
    )
    queries = common.orderBy(F.desc("searches"), "query").limit(settings.panel.queries).select("query")
    staged.write(
        "query_entities", entity_tables.query_entities(queries.union(run.spark.range(1).select(F.lit(""))), model)
    )
