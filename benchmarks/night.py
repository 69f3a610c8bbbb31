"""Each job's time and peak memory, for a night from nothing and for the same night from the one before.

python -m benchmarks.night --work DIR [--config FILE | --entities N | --searches N [--skew] [--documents 10]]
"""

from __future__ import annotations

import json
from datetime import timedelta
from pathlib import Path

import click
import tomli_w
from pyspark.sql import functions as F

from benchmarks import catalogue
from benchmarks.measure import options, slatewise
from features.simulator import formats
from features.simulator.shop import LAST_DAY, Shop
from infra import session
from jobs.context import JOBS
from jobs.simulate import write_catalogues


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


def night(label: str, config: Path, lake: Path, jobs: tuple[str, ...]) -> None:
    for job in jobs:
        run = slatewise(job, *options(config, lake), allowed=(0, 3))
        print(f"{label}, {job}: {run.seconds:.0f} s, peak {run.peak_gb:.1f} GB, driver {run.driver_gb:.1f}", flush=True)
    if "evaluate" in jobs:
        release = json.loads((lake / "features/plan.json").read_text())["release"]
        ranking = json.loads((lake / f"reports/{release}/metrics.json").read_text())["ranking"] or {"systems": {}}
        print(f"{label}, MAP:", {name: round(row["map"], 4) for name, row in ranking["systems"].items()}, flush=True)


@click.command(help=__doc__)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--config", type=Path, help="A log of your own.")
@click.option("--entities", type=int, help="The size of a made-up entity catalogue, with 200,000 clicks.")
@click.option("--searches", type=int, default=100_000, help="The size of a simulated log of 31 days.")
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
    work, shop = work.resolve(), Shop(searches, days=31, warehouses=Shop.warehouses * documents)
    config = config or (catalogue.write(work, entities) if entities else simulated(work, shop, skew))
    if incremental:
        last = [(folder, work / f"later-{folder.parent.name}") for folder in work.glob(f"logs/*/date={LAST_DAY}")]
        for folder, aside in last:
            folder.rename(aside)
        night(f"to {LAST_DAY - timedelta(1)}", config, work / "incremental", jobs)
        for folder, aside in last:
            aside.rename(folder)
        night("one more day", config, work / "incremental", jobs)
    night("from nothing", config, work / "lake", jobs)


if __name__ == "__main__":
    main()
