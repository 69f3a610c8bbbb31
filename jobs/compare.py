"""`evaluate --compare`: trains the baselines and variants that a night does not need, and judges them all."""

from __future__ import annotations

from features import examples
from infra import clock, stream
from infra.errors import BadInput
from infra.plan import Plan
from jobs import reporting
from jobs.context import Context, say
from jobs.evaluate import NIGHTLY_SYSTEMS, judge_entities, judge_ranking
from jobs.history import History
from models.topics import topics_of
from scoring import rankers
from scoring.training import entities, ranker
from scoring.training.lessons import School

ENCODERS = ("dnn", "ngram", "bilstm")


def compare_all(run: Context, plan: Plan) -> None:
    if any(run.lake.table(f"features/{name}").version() != version for name, version in plan.versions.items()):
        raise BadInput(
            f"The training rows of {plan.release} have been replaced. Run `evaluate --compare` after the next night."
        )
    school, history = School(run.spark, run.lake, run.settings, plan), History.of(run, plan)
    metrics = reporting.metrics_file(run, plan.release).read_json()
    if "lists" in plan.versions and len(school.rows("lists", "fit")) and len(school.rows("lists", "stage", "valid")):
        _rankers(run, school, history)
        judged = judge_ranking(run, plan, history, None, (*NIGHTLY_SYSTEMS, *rankers.COMPARED))[0]
        metrics["ranking"] |= {name: judged[name] for name in ("systems", "slices")}
    if plan.entities:
        say("compare: entity encoders")
        school.run([entities.matcher_lessons(school, f"compare/{name}", name)[0] for name in ENCODERS])
        judged = judge_entities(run, plan, history, None, ENCODERS)
        metrics["entities"] |= {name: judged[name] for name in ("systems", "slices")}
    reporting.metrics_file(run, plan.release).write_json(metrics)
    run.save(plan)
    (run.lake / "features/checkpoints").remove()


def _rankers(run: Context, school: School, history: History) -> None:
    plan, model, seed = school.plan, school.model(), run.settings.seed
    say("compare: topics, SLTB and PTM")
    catalogue = model.files().catalogue
    words = catalogue.terms.having(catalogue.space.words(catalogue.terms.values))
    (school.folder / rankers.TOPICS).write_arrays({"topics": topics_of(words.values, words.offsets, seed)})
    earliest = clock.midnight(clock.day_of(plan.since, run.zone), run.zone)
    requests = examples.targets(history.since(plan.since), plan, earliest, seed)
    rows = history.describe(
        requests,
        earliest,
        lambda piece: examples.rows(piece, piece.lists(model.files().catalogue, rankers.sltb_of(model)[0])),
        stream.SCHEMA,
        lambda: model.files().engine,
    )
    plan.versions["wide"] = stream.write(
        run.lake.table("features/wide"), rows, run.spark.sparkContext.defaultParallelism
    )
    run.save(plan)
    for name in ("sltb", "sltb_ptm"):
        columns = rankers.tree_columns(name, rankers.sltb_of(model)[1])
        trees = ranker.fit_trees(
            school.rows("wide", "fit"), school.rows("wide", "stage", "valid"), seed, columns, rounds=500
        )
        (school.folder / f"compare/{name}.txt").write(trees)
    say("compare: the paper's networks")
    school.run([lesson for name in rankers.NETWORKS for lesson in ranker.lessons(school, f"compare/{name}", name)])
