"""Nights that learn from their own slates, judged by the simulator's click model.

python -m benchmarks.closed_loop --work DIR [--nights 10] [--control-share 0] [--without EFFECT]
"""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet

import slatewise
from benchmarks.served import as_numbers, by_tables
from slatewise.evaluation.report.tables import percent
from slatewise.infra.clock import DAY
from slatewise.jobs.commands.simulate import write_catalogues
from slatewise.simulator.shop import Shop

WARM_UP_DAYS, SEARCHES_A_DAY = 6, 2_400


def night(project: slatewise.Project) -> str:
    try:
        return project.nightly().status
    except slatewise.Refused:
        return "rejected"


@click.command(help=__doc__)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--nights", type=int, default=10)
@click.option("--control-share", type=float, default=0, help="The share of users who get the engine's order.")
@click.option("--without", multiple=True)
def main(work: Path, nights: int, control_share: float, without: tuple[str, ...]) -> None:
    shop = Shop(SEARCHES_A_DAY * (WARM_UP_DAYS + nights), days=WARM_UP_DAYS + nights, without=frozenset(without))
    project = slatewise.open(write_catalogues(work, shop, ["searches"]))
    (work / "logs/searches").mkdir(parents=True)
    days = shop.visits(np.arange(shop.searches)).time // DAY
    for day in range(shop.days):
        status = night(project) if day >= WARM_UP_DAYS else None
        visits = shop.visits(np.flatnonzero(days == days[0] + day))
        engine, control = shop.engine(visits), visits.user % 20 < 20 * control_share
        asked = pa.table(shop.log(visits, engine)).to_pylist()
        served = as_numbers(by_tables(project, asked))
        log = shop.log(visits, np.where(control[:, None], engine, served))
        log |= {
            "engine_results": [row["results"] for row in asked],
            "variant": np.where(control, "control", "slatewise"),
        }
        pyarrow.parquet.write_table(pa.table(log), work / f"logs/searches/{day}.parquet")
        if status:
            gain = shop.click_chances(visits, served).sum() / shop.click_chances(visits, engine).sum() - 1
            estimate = percent(project.metrics()["ranking"]["clicks"]["tables"])
            print(
                f"{shop.first_day + timedelta(day)}: {status}, {gain:+.1%} clicks; estimated {estimate}",
                flush=True,
            )


if __name__ == "__main__":
    main()
