"""`backtest`: a night on the earlier part of the log in a scratch lake, and the rest replayed through each path."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import functions as F

from slatewise.evaluation import ranking
from slatewise.evaluation.results import Evaluation, RankingResult
from slatewise.infra import clock, session
from slatewise.infra.errors import BadInput
from slatewise.infra.plan import Plan
from slatewise.infra.progress import say
from slatewise.infra.settings import Settings, given_path
from slatewise.infra.store import Place
from slatewise.ingest import traffic
from slatewise.jobs.commands.recovery import writing
from slatewise.jobs.context import Context
from slatewise.jobs.night import compare, evaluate, featurize, ingest, pipelines, publish, score, train
from slatewise.scoring import rankers
from slatewise.scoring.release import Model

LEARNED = 0.85


@contextmanager
def _scratch_lake(run: Context, keep: str | None) -> Iterator[Settings]:
    """Yield the settings with a new lake. On a cluster it is beside the real one, where the executors can reach it."""
    if keep:
        if (place := run.place(given_path(keep))).exists() and (place.fs.isfile(place.path) or place.contents()):
            raise BadInput(f"--keep {keep} is not empty. Name a new folder.")
        yield Settings.model_validate(run.settings.model_dump(exclude_unset=True) | {"lake": place.url})
        return
    beside = (
        tempfile.gettempdir() + "/slatewise" if session.is_local(run.spark.sparkContext.master) else run.lake.root.url
    )
    place = Place(f"{beside}-backtest-{uuid.uuid4().hex[:12]}", run.settings.storage)
    try:
        yield run.settings.model_copy(update={"lake": place.url})
    finally:
        place.remove()


def _usual_start(run: Context) -> int:
    """Return the instant before which `LEARNED` of the searches were made."""
    searches, clicks = run.read("clean/searches"), run.read("clean/clicks").where("search_key is null")
    times = searches.select("time").union(clicks.select("time")).select(F.unix_micros("time").alias("time"))
    return int(times.agg(F.percentile_approx("time", LEARNED, 1_000_000)).collect()[0][0])


def backtest(site: Context, start: int | None, with_baselines: bool, keep: str | None) -> dict[str, Any]:
    """Return what a release that learned from before `start` would have gained since. The site's lake is only read."""
    with _scratch_lake(site, keep) as settings:
        run = Context(settings, site.given_spark)
        with writing(run):
            if site.forgotten_file.exists():
                run.lake.mark()
                run.forgotten_file.write(site.forgotten_file.read())
            train.check_cluster(run)
            ingest.ingest(run)
            days, start = run.ledger().days, start or _usual_start(run)
            last = max(day.last for day in days.values())
            if not clock.midnight(min(days), run.zone) < start <= last:
                raise BadInput(
                    f"The log runs from {min(days)} to {clock.moment(last, run.zone)}, so it cannot be cut at"
                    f" {clock.moment(start, run.zone)}. Choose a --from within it."
                )
        with writing(run):
            featurize.featurize(run, start)
        for job in (train.train, score.score, evaluate.evaluate):
            with writing(run):
                job(run)
        with writing(run):
            release, plan = publish.publish(run), run.plan_for("publish")
            if release.status == "rejected":
                plan.notes["gate"] = f"That night would have been refused: {release.reason}."
            baselines = rankers.COMPARED if with_baselines and compare.compare(run, plan) else ()
            result = _replayed(run, plan, last, baselines) if plan.has_ranking else RankingResult()
    return {
        "from": clock.moment(plan.until, run.zone).isoformat(),
        "simulated": run.settings.simulated,
        "figures": Evaluation(ranking=result).headline(),
        "ranking": result.model_dump(),
        "notes": {part: note for part, note in plan.notes.items() if part not in ("date", "entities")},
    }


def _replayed(run: Context, plan: Plan, last: int, baselines: tuple[str, ...]) -> RankingResult:
    say(f"backtest: replaying from {clock.moment(plan.until, run.zone)}")
    ledger = run.ledger()
    excluded = traffic.excluded_days(ledger.days, run.settings.traffic)
    pipeline = pipelines.open_window(run, plan.start, ledger.until, excluded)
    later = [day for date, day in ledger.days.items() if date >= plan.date]
    periods = {"validation_from": plan.until, "test_from": plan.until, "last": last, "until": ledger.until}
    # Evaluation expects the held-out searches to be a tenth of `lists`.
    replay = plan.model_copy(update=periods | {"lists": 10 * sum(min(day.volume, day.clicks) for day in later)})
    model, names = Model.of(run.models(plan.release), run.settings), (*rankers.NIGHTLY, *baselines)
    return ranking.evaluate(pipeline, replay, model, names, None, run.read("clean/documents"))[0]
