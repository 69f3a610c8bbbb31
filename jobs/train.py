"""The training rows into `models/<release>/`."""

from __future__ import annotations

from jobs.context import Context


def train(run: Context) -> None:
    with run.writing():
        plan = run.plan_for("train")
        if "train" in plan.seconds:
            return
        with run.timed("train", plan):
            from scoring.training import entities, ranker, slate
            from scoring.training.lessons import School

            school = School(run.spark, run.lake, run.settings, plan)
            if "lists" in plan.versions:
                slate.train_slate(school, ranker.train_ranker(school))
            if plan.entities:
                entities.train_entities(school)
        (run.lake / "features/checkpoints").remove()


if __name__ == "__main__":
    from jobs.cli import submitted

    submitted(__file__)
