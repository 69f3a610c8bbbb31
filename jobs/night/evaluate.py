"""The candidate on the latest part of the log, into `reports/<release>/`."""

from __future__ import annotations

from datetime import date
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation import entities, explain, gate, ranking
from slatewise.evaluation.figures import Figures
from slatewise.evaluation.metrics import METRICS
from slatewise.features import activity
from slatewise.features.entities.spark import entity_pairs, entity_tables
from slatewise.infra import clock
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Releases, Staged, side_by_side
from slatewise.infra.schemas import TABLES
from slatewise.jobs.context import Context
from slatewise.jobs.night import reporting
from slatewise.jobs.night.history import History
from slatewise.scoring.release import Model

NIGHTLY_SYSTEMS = ("logged", "popularity", "pclick", "personal", "slate")


def evaluate(run: Context, compare: bool = False) -> dict[str, Any]:
    with run.writing():
        plan = run.plan_for("evaluate")
        if "evaluate" not in plan.seconds:
            with run.timed("evaluate", plan):
                _evaluate(run, plan)
        if compare:
            from slatewise.jobs.night.compare import compare_all

            compare_all(run, plan)
        return reporting.write_report(run, plan)


def _evaluate(run: Context, plan: Plan) -> None:
    history, staged, release = History.of(run, plan), Staged(run.lake, plan.release), Releases(run.lake).live
    live = run.plan_of(release.release) if release else None
    live = live if live and live.until <= plan.until else None  # a backfill is refused for being one
    if live and "sizes" not in plan.facts:  # before any slates are withheld
        plan.facts["sizes"] = gate.sizes(partial(staged.read, run.spark))
        run.save(plan)
    metrics: dict[str, Any] = {"ranking": None, "entities": None, "examples": {}}
    metrics["same_searches_as_live"] = bool(live and live.until > plan.last)
    if "lists" in plan.versions:
        metrics["ranking"], metrics["examples"] = judge_ranking(run, plan, history, live, NIGHTLY_SYSTEMS)
        if withheld := [kind for kind, served in plan.facts["served"].items() if not served]:
            kinds = " or ".join(withheld)
            plan.notes["slates"] = f"No {kinds} slates are published: they did worse than the engine's own order."
            kind = F.when(F.isnull("user_id"), "shared").otherwise("personal")
            staged.write("slates", staged.read(run.spark, "slates").where(~kind.isin(withheld)))
            staged.commit()
    if plan.entities:
        metrics["entities"] = judge_entities(run, plan, history, live)
        metrics["examples"]["panel"] = _example_panel(run, plan, staged)
    metrics["tables"] = side_by_side(lambda name: gate.check_table(name, staged.read(run.spark, name)), TABLES)
    plan.facts["panel"] = run.settings.panel.model_dump()
    unsound = Model.at(run.lake / "models" / plan.release).not_finite()
    objections = [f"the {name} has weights that are not finite" for name in unsound] + gate.objections(metrics)
    if live and live.date >= (run.settings.traffic.usual_from or date.min):
        objections += gate.missing_figures(metrics, plan, reporting.metrics_file(run, live.release).read_json(), live)
        theirs = gate.sizes(partial(Staged(run.lake, live.release).read, run.spark))
        objections += gate.halved(plan.facts["sizes"], plan, theirs, live)
    metrics["objections"] = (plan.problems if live else []) + objections
    reporting.metrics_file(run, plan.release).write_json(metrics)


def _rival(run: Context, plan: Plan, live: Plan) -> tuple[Model, int]:
    """The live release, and the instant from which it has learned nothing.

    Where it has learned from all of the candidate's searches, it is met as it was judged, before its last step.
    """
    judged = live.until > plan.last
    model = Model.of(run.lake / "models" / live.release, run.settings, judged=judged)
    return model, live.gate if judged else live.until


def judge_ranking(
    run: Context, plan: Plan, history: History, live: Plan | None, systems: tuple[str, ...]
) -> tuple[dict, dict]:
    settings, candidate = run.settings, Model.of(run.lake / "models" / plan.release, run.settings, judged=True)
    rival, unseen = _rival(run, plan, live) if live and "lists" in live.versions else (None, plan.until)
    held = run.keep(ranking.held_out(history.searches, plan, settings, unseen))
    requests, visitor = (
        ranking.requests(held, history.searches, plan, settings),
        ranking.Visitor(candidate, systems, rival),
    )
    earliest = min(plan.valid, *ranking.nights(plan, settings))
    visited = run.keep(history.describe(requests, earliest, visitor, ranking.VISITED, lambda: candidate.files().engine))

    def judged_as(served: dict[str, bool]) -> tuple[DataFrame, dict]:
        rows = visited.where((F.col("role") != "slate") & ~ranking.of_last_step()).union(
            ranking.as_published(visited, held, served, "slate", "published")
        )
        if rival and live:
            rows = rows.union(
                ranking.as_published(visited, held, live.facts["served"], "live release", "live release, published")
            )
        judged = run.keep(ranking.judged(rows.where(F.array_contains("slices", "all"))))
        return judged, ranking.summarise(Figures(judged, (*METRICS, "hit")))

    if undecided := "served" not in plan.facts:
        plan.facts["served"] = ranking.choose_served(visited, held)
    judged, summary = judged_as(plan.facts["served"])
    if undecided and not live and gate.is_loss(summary["systems"].get("published", {}).get("gain")):
        # With nothing live to keep, a release without slates serves better than none.
        plan.facts["served"] = dict.fromkeys(plan.facts["served"], False)
        judged, summary = judged_as(plan.facts["served"])
    common = run.keep(entity_tables.typed_by(history.searches).where(F.col("people") >= settings.min_users))
    summary["last_step"] = ranking.last_step(visited)
    summary["period"] = [
        clock.moment(instant, run.zone).isoformat() for instant in (min(plan.gate, plan.last), plan.last)
    ]
    return summary, explain.examples(visited, judged, common, run.read("clean/documents"))


def judge_entities(
    run: Context, plan: Plan, history: History, live: Plan | None, encoders: tuple[str, ...] = ()
) -> dict[str, Any]:
    searches = history.since(plan.gate).where(
        activity.sampled(min(1, ranking.MOST_JUDGED / (0.05 * history.describer.searches + 1)), run.settings.seed)
    )
    clicks = run.keep(entity_pairs.entity_clicks(searches, run.read("features/document_entities")))
    candidate = Model.of(run.lake / "models" / plan.release, run.settings, judged=True)
    rival, unseen = _rival(run, plan, live) if live and live.entities else (None, plan.until)
    if rival and run.settings.entities:  # an entity that has left the catalogue counts for neither
        clicks = clicks.join(run.read("clean/entities"), "entity_id", "left_semi")
    return entities.judge(clicks, entities.Systems(candidate, rival, encoders), unseen)


def _example_panel(run: Context, plan: Plan, staged: Staged) -> list[dict[str, Any]]:
    commonest = (
        run.read("features/queries", plan.versions["queries"])
        .where("query != ''")
        .orderBy(F.desc("searches"), "query")
        .limit(1)
    )
    panel = staged.read(run.spark, "query_entities").join(commonest, "query", "left_semi")
    named = panel.join(run.read("clean/entities").select("entity_id", "name"), "entity_id", "left")
    return [
        row.asDict()
        for row in (
            named.orderBy("rank")
            .select("query", F.coalesce("name", "entity_id").alias("name"), "concept", "source")
            .collect()
        )
    ]
