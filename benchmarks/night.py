"""Each job's time and peak memory, for a night from nothing and for the same night from the one before.

python -m benchmarks.night --work DIR [--config FILE | --entities N | --searches N [--skew] [--documents 10]]
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import click
import tomli_w
from pyspark.sql import functions as F

from benchmarks import catalogue
from benchmarks.measure import options, slatewise
from slatewise.evaluation.metrics import average_precision
from slatewise.features import activity
from slatewise.features.ranking.spark.request_batches import RequestBatch
from slatewise.infra import session, settings
from slatewise.infra.plan import Plan
from slatewise.infra.store import Place
from slatewise.jobs.commands.simulate import write_catalogues
from slatewise.jobs.context import JOBS
from slatewise.jobs.night import pipelines
from slatewise.jobs.project import Project
from slatewise.scoring.candidates import Candidates
from slatewise.scoring.rankers import RANKERS
from slatewise.scoring.release import Model
from slatewise.simulator import formats
from slatewise.simulator.shop import LAST_DAY, Shop


def simulated(work: Path, shop: Shop, skew: bool) -> Path:
    """With `skew`, one user makes a tenth of the searches, and one query is another tenth."""
    spark, config = session.start(), write_catalogues(work, shop, ["searches", "clicks"])
    rows, tenth = formats.searches(spark, shop), F.pmod(F.xxhash64("search_id"), F.lit(10))
    if skew:
        busy = {
            name: F.when(tenth == at, "busy").otherwise(F.col(name)) for at, name in enumerate(("user_id", "query"))
        }
        rows = rows.withColumns(busy)
        config.write_text(config.read_text() + tomli_w.dumps({"traffic": {"max_daily_searches": shop.searches}}))
    for name, frame in formats.as_format(rows, "searches").items():
        frame.write.partitionBy("date").json(str(work / "logs" / name))
    spark.stop()
    return config


def night(label: str, config: Path, lake: Path, jobs: tuple[str, ...], day: date = LAST_DAY) -> None:
    for job in jobs:
        cutoff = ["--date", day] if job in JOBS[:2] and day != LAST_DAY else []
        run = slatewise(job, *options(config, lake), *cutoff, allowed=(0, 3))
        print(f"{label}, {job}: {run.seconds:.0f} s, peak {run.peak_gb:.1f} GB, driver {run.driver_gb:.1f}", flush=True)


def last_day_map(config: Path, lakes: dict[str, Path]) -> dict[str, float]:
    """Each lake's newest model on the searches of the log's last day, which none has learned from."""
    plans = {name: Plan.model_validate_json((lake / "features/plan.json").read_text()) for name, lake in lakes.items()}
    models = {name: Model.at(Place(f"{lake}/models/{plans[name].release}")) for name, lake in lakes.items()}
    lake, plan = next(iter(lakes.values())), next(iter(plans.values()))
    project = Project(settings.load(config, {"lake": str(lake)}))
    project.ingest()
    pipeline = pipelines.open_window(project.context, plan.start, project.context.ledger().until, [])

    def judged(request_batch: RequestBatch) -> Iterator[dict]:
        docs, clicked = request_batch.requests.docs, request_batch.outcomes()["labels"] > 0
        scores = {name: RANKERS["slate"](Candidates(model(), request_batch)) for name, model in models.items()}
        yield {name: average_precision(docs, docs.ranks(values), clicked) for name, values in scores.items()}

    requests = activity.as_requests(pipeline.since(plan.until).where(activity.rankable()))
    rows = pipeline.map_requests(requests, plan.until, judged, ", ".join(f"{name} double" for name in lakes))
    return rows.groupBy().avg().collect()[0].asDict()


def incrementally(config: Path) -> None:
    work = config.parent

    def hold_back(days: int, hold: bool) -> None:
        for log in ("searches", "clicks"):
            name = f"date={LAST_DAY - timedelta(days)}"
            place, aside = work / "logs" / log / name, work / f"{log}-{name}"
            place.rename(aside) if hold else aside.rename(place)

    hold_back(0, True)
    hold_back(1, True)
    night("30 days", config, work / "lake", JOBS, LAST_DAY - timedelta(2))
    hold_back(1, False)
    night("one more day", config, work / "lake", JOBS[:4], LAST_DAY - timedelta(1))
    night("31 days from nothing", config, work / "afresh", JOBS[:3], LAST_DAY - timedelta(1))
    hold_back(0, False)
    print("MAP on the day after:", last_day_map(config, {"incremental": work / "lake", "afresh": work / "afresh"}))


@click.command(help=__doc__)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--config", type=Path, help="A log of your own.")
@click.option("--entities", type=int, help="The size of a made-up entity catalogue, with 200,000 clicks.")
@click.option("--searches", type=int, default=100_000, help="The size of a simulated log of 32 days.")
@click.option("--skew", is_flag=True, help="One user and one query each hold a tenth of it.")
@click.option("--documents", type=int, default=1, help="Times the usual catalogue.")
@click.option("--job", "jobs", multiple=True, default=JOBS, help="Only these.")
@click.option("--incremental", is_flag=True, help="Run 30 days, then one more; and compare with 31 from nothing.")
def main(
    work: Path,
    config: Path | None,
    entities: int | None,
    searches: int,
    skew: bool,
    documents: int,
    jobs: tuple[str, ...],
    incremental: bool,
) -> None:
    work, shop = work.resolve(), Shop(searches, days=32, warehouses=Shop.warehouses * documents)
    config = config or (catalogue.write(work, entities) if entities else simulated(work, shop, skew))
    incrementally(config) if incremental else night("from nothing", config, work / "lake", jobs)


if __name__ == "__main__":
    main()
