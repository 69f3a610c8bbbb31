"""Nights that learn from their own slates, judged by the simulator's click model.

python -m benchmarks.closed_loop --work DIR [--nights 10] [--without EFFECT]
"""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet

import slatewise
from slatewise.infra.clock import DAY
from slatewise.jobs.commands.simulate import write_catalogues
from slatewise.serving.ranking import apply_slate
from slatewise.simulator.shop import Shop

WARM_UP_DAYS, SEARCHES_A_DAY, CONTROL_EVERY = 6, 2_400, 5


def as_numbers(lists: list[list[str]]) -> np.ndarray:
    return np.array([[int(doc[1:]) for doc in docs] for docs in lists])


def night(project: slatewise.Project) -> str:
    try:
        return project.nightly().status
    except slatewise.Refused:
        return "rejected"


@click.command(help=__doc__)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--nights", type=int, default=10)
@click.option("--without", multiple=True)
def main(work: Path, nights: int, without: tuple[str, ...]) -> None:
    shop = Shop(SEARCHES_A_DAY * (WARM_UP_DAYS + nights), days=WARM_UP_DAYS + nights, without=frozenset(without))
    project = slatewise.open(write_catalogues(work, shop, ["searches"]))
    (work / "logs/searches").mkdir(parents=True)
    days = shop.visits(np.arange(shop.searches)).time // DAY
    for day in range(shop.days):
        status = night(project) if day >= WARM_UP_DAYS else None
        published = project.context.lake.table("published/slates").scan()
        slates = {(row["user_id"], row["query"]): row["doc_ids"] for row in published}
        visits = shop.visits(np.flatnonzero(days == days[0] + day))
        engine, control = shop.engine(visits), visits.user % CONTROL_EVERY == 0
        asked = pa.table(shop.log(visits, engine)).to_pylist()
        served = as_numbers(
            [
                apply_slate(
                    row["results"], slates.get((row["user_id"], row["query"]), slates.get((None, row["query"])))
                )
                for row in asked
            ]
        )
        log = shop.log(visits, np.where(control[:, None], engine, served))
        log |= {
            "engine_results": [row["results"] for row in asked],
            "variant": np.where(control, "control", "slatewise"),
        }
        pyarrow.parquet.write_table(pa.table(log), work / f"logs/searches/{day}.parquet")
        if status:
            gain = shop.click_chances(visits, served).sum() / shop.click_chances(visits, engine).sum() - 1
            print(
                f"{shop.first_day + timedelta(day)}: {status}, {gain:+.1%} clicks over the engine",
                flush=True,
            )


if __name__ == "__main__":
    main()
