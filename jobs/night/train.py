"""The training rows into `models/<release>/`."""

from __future__ import annotations

from slatewise.jobs.context import Context


def check_cluster(run: Context) -> None:
    """Stop in the first seconds of a night whose training could not start."""
    if run.settings.train.processes > 1 or run.settings.train.device == "gpu":
        from slatewise.infra import launch

        launch.check(run.spark, run.settings.train)


def train(run: Context) -> None:
    with run.writing():
        plan = run.plan_for("train")
        if "train" in plan.seconds:
            return
        check_cluster(run)
        with run.timed("train", plan):
            from slatewise.training import entities, ranker, slate
            from slatewise.training.trainer import School

            school = School(run.spark, run.lake, run.settings, plan)
            if "lists" in plan.versions:
                slate.train_slate(school, ranker.train_ranker(school))
            if plan.entities:
                entities.train_entities(school)
        run.drop_checkpoints()
