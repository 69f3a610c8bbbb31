"""The `evaluate` job, which measures the candidate on the latest part of the log and writes `reports/<release>/`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from functools import partial

from slatewise.evaluation import entities, explain, gate, ranking
from slatewise.evaluation.results import EntityResult, Evaluation
from slatewise.evaluation.rival import Rival
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Releases, Staged, in_parallel
from slatewise.infra.schemas import TABLES
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines, reporting, score
from slatewise.scoring import rankers
from slatewise.scoring.release import Model


def evaluate(run: Context) -> Plan:
    plan = run.plan_for("evaluate")
    if "evaluate" not in plan.done:
        with run.job("evaluate", plan):
            reporting.metrics_file(run, plan.release).write_json(_evaluation(run, plan).as_json())
    return plan


def _evaluation(run: Context, plan: Plan) -> Evaluation:
    pipeline, staged, release = pipelines.open_for(run, plan), Staged(run.lake, plan.release), Releases(run.lake).live
    live = run.plan_of(release.release) if release else None
    live = live if live and live.until <= plan.until else None  # a backfill is refused for being one
    rival = Rival.of(live, run.models(live.release), plan, run.settings) if live else None
    candidate = Model.of(run.models(plan.release), run.settings, judged=True)
    if live and plan.facts.sizes is None:  # before any slates are withheld
        plan.facts.sizes = gate.sizes(partial(staged.read, run.spark))
        run.save(plan)
    plan.facts.panel = run.settings.panel

    found = Evaluation(same_searches_as_live=bool(rival and rival.model.judged), not_finite=candidate.not_finite())
    if plan.has_ranking:
        documents = run.read("clean/documents")
        found.ranking, found.examples = ranking.evaluate(pipeline, plan, candidate, rankers.NIGHTLY, rival, documents)
        plan.facts.served = found.ranking.published_kinds
        if withheld := [kind for kind, served in plan.facts.served.items() if not served]:
            slates = " or ".join(kind for kind in withheld if kind != "boosts")
            kinds = " or ".join([f"{slates} slates"] * bool(slates) + ["boosts"] * ("boosts" in withheld))
            what = f"The {kinds} hold only your rules" if run.settings.rules else f"No {kinds} are published"
            plan.notes["slates"] = f"{what}: they did worse than the engine's own order."
            score.withhold(run, plan, staged, withheld)
    if plan.entities:
        found.entities = evaluate_entities(run, plan, pipeline, rival)
        queries, panels = (
            run.read("features/queries", plan.versions["queries"]),
            staged.read(run.spark, "query_entities"),
        )
        found.examples["panel"] = explain.example_panel(queries, panels, run.read("clean/entities"))
    found.tables = in_parallel(lambda name: gate.check_table(name, staged.read(run.spark, name)), TABLES)

    found.objections = (plan.problems if live else []) + gate.objections(found)
    if live and live.date >= (run.settings.traffic.usual_from or date.min):
        found.objections += gate.missing_figures(found, plan, reporting.evaluation_of(run, live.release), live)
        live_sizes = gate.sizes(partial(Staged(run.lake, live.release).read, run.spark))
        found.objections += gate.shrunk_tables(plan.facts.sizes or {}, plan, live_sizes, live)
    return found


def evaluate_entities(
    run: Context, plan: Plan, pipeline: FeaturePipeline, rival: Rival | None = None, encoders: Sequence[str] = ()
) -> EntityResult:
    candidate = Model.of(run.models(plan.release), run.settings, judged=True)
    catalogue = run.read("clean/entities") if run.settings.entities else None
    return entities.evaluate(
        pipeline, plan, candidate, rival, run.read("features/document_entities"), catalogue, encoders
    )
