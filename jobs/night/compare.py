"""`evaluate --compare`: trains the baselines and variants that a night does not need, and judges them all."""

from __future__ import annotations

from collections.abc import Callable

from slatewise.features.ranking.featurizer import Extra
from slatewise.features.ranking.spark import training_rows
from slatewise.infra import clock, stream
from slatewise.infra.errors import BadInput
from slatewise.infra.plan import Plan
from slatewise.jobs.context import Context, say
from slatewise.jobs.night import reporting
from slatewise.jobs.night.evaluate import NIGHTLY_SYSTEMS, judge_entities, judge_ranking
from slatewise.jobs.night.history import History
from slatewise.models.topics import topics_of
from slatewise.scoring import rankers
from slatewise.training import entities, planning, ranker
from slatewise.training.trainer import School

ENCODERS = ("dnn", "ngram", "bilstm")


def compare_all(run: Context, plan: Plan) -> None:
    nightly = plan.versions.keys() - {"wide", "compared"}
    if any(run.lake.table(f"features/{name}").version() != plan.versions[name] for name in nightly):
        raise BadInput(
            f"The training rows of {plan.release} have been replaced. Run `evaluate --compare` after the next night."
        )
    history = History.of(run, plan)
    school = School(run.spark, run.lake, run.settings, _from_nothing(run, plan, history) if plan.warm_from else plan)
    metrics = reporting.metrics_file(run, plan.release).read_json()
    table = "compared" if plan.warm_from else "lists"
    if "lists" in plan.versions and plan.warm_from:
        _write_rows(run, school, history, table)
    if "lists" in plan.versions and len(school.rows(table, "fit")) and len(school.rows(table, "stage", "valid")):
        _rankers(run, school, history, table)
        judged = judge_ranking(run, plan, history, None, (*NIGHTLY_SYSTEMS, *rankers.COMPARED))[0]
        metrics["ranking"] |= {name: judged[name] for name in ("systems", "slices")}
    if plan.entities:
        say("compare: entity encoders")
        school.run([entities.matcher_lessons(school, f"compare/{name}", name)[0] for name in ENCODERS])
        judged = judge_entities(run, plan, history, None, ENCODERS)
        metrics["entities"] |= {name: judged[name] for name in ("systems", "slices")}
    reporting.metrics_file(run, plan.release).write_json(metrics)
    plan.facts["training"] = school.plan.facts.get("training")
    run.save(plan)
    run.drop_checkpoints()


def _from_nothing(run: Context, plan: Plan, history: History) -> Plan:
    """A warm night's held-out periods, and before them all that a full retrain learns from: the rivals start cold."""
    cold = plan.model_copy(update={"warm_from": None, "late": [], "lists": 0}, deep=True)
    planning.split(cold, history.searches, run.settings, clock.midnight(history.first_day, run.zone))
    cold.stage, cold.valid, cold.gate = plan.stage, plan.valid, plan.gate
    return cold


def _write_rows(
    run: Context, school: School, history: History, table: str, extra: Callable[[], Extra | None] = lambda: None
) -> None:
    plan, files = school.plan, school.model().files
    earliest = clock.midnight(clock.day_of(plan.since, run.zone), run.zone)
    requests = training_rows.targets(history.since(plan.since), plan, earliest, run.settings.seed)
    rows = history.describe(
        requests,
        earliest,
        lambda piece: training_rows.rows(piece, piece.lists(files().catalogue, extra())),
        stream.SCHEMA,
        lambda: files().engine,
    )
    count = run.spark.sparkContext.defaultParallelism
    plan.versions[table] = stream.write(run.lake.table(f"features/{table}"), rows, count)


def _rankers(run: Context, school: School, history: History, table: str) -> None:
    model, seed = school.model(), run.settings.seed
    say("compare: topics, SLTB and PTM")
    catalogue = model.files().catalogue
    words = catalogue.terms.having(catalogue.space.words(catalogue.terms.values))
    (school.folder / rankers.TOPICS).write_arrays({"topics": topics_of(words.values, words.offsets, seed)})
    _write_rows(run, school, history, "wide", lambda: rankers.sltb_of(model)[0])
    for name in ("sltb", "sltb_ptm"):
        columns = rankers.tree_columns(name, rankers.sltb_of(model)[1])
        trees = ranker.fit_trees(
            school.rows("wide", "fit"), school.rows("wide", "stage", "valid"), seed, columns, rounds=500
        )
        (school.folder / f"compare/{name}.txt").write(trees)
    say("compare: the paper's networks")
    school.run(
        [lesson for name in rankers.NETWORKS for lesson in ranker.lessons(school, f"compare/{name}", name, table)]
    )
