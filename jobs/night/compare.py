"""`evaluate --compare`: the training and evaluation of the baselines and variants that a night does not need."""

from __future__ import annotations

from slatewise.evaluation import ranking
from slatewise.infra.errors import BadInput
from slatewise.infra.plan import Plan
from slatewise.infra.progress import say
from slatewise.infra.settings import QUERY_ENCODERS
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines, reporting
from slatewise.jobs.night.evaluate import evaluate_entities
from slatewise.scoring import rankers
from slatewise.training import baselines, entities, planning
from slatewise.training.trainer import Trainer


def compare(run: Context, plan: Plan) -> bool:
    """Add the baselines' figures to the report, and return whether the ranking baselines had enough to learn from."""
    nightly = plan.versions.keys() - baselines.TABLES
    if any(run.lake.table(f"features/{name}").version() != plan.versions[name] for name in nightly):
        raise BadInput(
            f"The training rows of {plan.release} have been replaced. Run `evaluate --compare` after the next night."
        )
    pipeline, found = pipelines.open_for(run, plan), reporting.evaluation_of(run, plan.release)
    trainer = Trainer(run.spark, run.lake, run.settings, planning.as_full_retrain(plan, pipeline))
    trained = False
    if found.ranking:
        say("compare: the ranking baselines")
        if trained := baselines.train_baselines(trainer, pipeline, reuse_rows=not plan.warm_from):
            names, documents = (*rankers.NIGHTLY, *rankers.COMPARED), run.read("clean/documents")
            compared, _ = ranking.evaluate(pipeline, plan, trainer.model(judged=True), names, None, documents)
            found.ranking.systems, found.ranking.slices = compared.systems, compared.slices
    if found.entities:
        say("compare: entity encoders")
        trainer.run([entities.matcher_runs(trainer, f"compare/{name}", name)[0] for name in QUERY_ENCODERS])
        encoders = evaluate_entities(run, plan, pipeline, encoders=QUERY_ENCODERS)
        found.entities.systems, found.entities.slices = encoders.systems, encoders.slices
    file = reporting.metrics_file(run, plan.release)
    file.write_json(file.read_json() | found.as_json())
    plan.facts.training = trainer.plan.facts.training
    run.save(plan)
    run.drop_checkpoints()
    return trained
