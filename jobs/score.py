"""The trained models into `staged/<release>/`."""

from __future__ import annotations

from pyspark.sql import functions as F

from features.slate_requests import slate_requests
from infra.plan import Plan
from infra.releases import Staged
from jobs.context import Context
from jobs.history import History
from scoring import entity_tables, personal_tables
from scoring.release import Model


def score(run: Context) -> None:
    with run.writing():
        plan = run.plan_for("score")
        if "score" in plan.seconds:
            return
        with run.timed("score", plan):
            staged, model = (
                Staged(run.lake, plan.release),
                Model.at(run.lake / "models" / plan.release, panel=run.settings.panel),
            )
            if "lists" in plan.versions:
                _people(run, plan, model, staged)
            if plan.entities:
                _entities(run, plan, model, staged)
            staged.commit()


def _people(run: Context, plan: Plan, model: Model, staged: Staged) -> None:
    history = History.of(run, plan)
    slates = slate_requests(history.searches, run.settings, [plan.until])
    requests = slates.unionByName(personal_tables.profile_requests(history.searches, plan.until))
    encoded = history.describer.encode(requests, None, lambda: model.files().engine, history.describer.searches // 2)
    rows = run.keep(
        history.visit(
            encoded,
            history.totals_until(),
            lambda piece: personal_tables.profiles_and_slates(model, piece),
            personal_tables.SCHEMA,
        )
    )
    staged.write("user_profiles", rows.where("query is null"))
    staged.write("slates", rows.where("query is not null"))
    staged.write("document_vectors", personal_tables.document_vectors(run.read("clean/documents"), model))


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


if __name__ == "__main__":
    from jobs.cli import submitted

    submitted(__file__)
