"""The `train` job, which trains the models on the training rows and writes them to `models/<release>/`."""

from __future__ import annotations

from slatewise.jobs.context import Context


def check_cluster(run: Context) -> None:
    """Raise if training could not start, so that such a night fails in its first seconds."""
    if run.settings.train.processes > 1 or run.settings.train.device == "gpu":
        from slatewise.infra import launch

        launch.check(run.spark, run.settings.train)


def train(run: Context) -> None:
    plan = run.plan_for("train")
    if "train" in plan.done:
        return
    check_cluster(run)
    with run.job("train", plan):
        from slatewise.training import boosts, entities, ranker, slate
        from slatewise.training.trainer import Trainer

        trainer = Trainer(run.spark, run.lake, run.settings, plan)
        if plan.has_ranking:
            slate.train_slate(trainer, ranker.train_ranker(trainer))
            boosts.train_boosts(trainer)
        if plan.entities:
            entities.train_entities(trainer)
    run.drop_checkpoints()
