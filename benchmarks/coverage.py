"""How often the interval that `backtest` gives holds the true gain in clicks, on simulated logs.

python -m benchmarks.coverage --work DIR [--seeds 0 8] [--log shop|graded|cascade ...]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import slatewise
from benchmarks.graded import GradedLog
from benchmarks.served import as_numbers, by_tables
from slatewise.evaluation.report.tables import percent
from slatewise.infra.clock import DAY
from slatewise.jobs.commands.simulate import write_catalogues
from slatewise.simulator.shop import Shop

SEARCHES, DAYS = 16_000, 6
Truth = Callable[[np.ndarray, np.ndarray], float]  # the clicks of the searches with these numbers, given these lists


def simulated(kind: str, seed: int, work: Path) -> tuple[pd.DataFrame, Truth]:
    """Write a log and its settings, and return its rows and their click model."""
    work.mkdir(parents=True)
    settings = 'lake = "lake"\n[[logs]]\nformat = "searches"\npath = "log.parquet"\n'
    if kind == "shop":
        shop = Shop(SEARCHES, seed, DAYS)
        write_catalogues(work, shop, [])
        settings += '[documents]\npath = "documents.jsonl"\nattributes = ["brand", "price"]\n'
        visits = shop.visits(np.arange(SEARCHES))
        table = pa.table(shop.log(visits, shop.engine(visits))).drop_columns("entities")
        rows = pd.DataFrame(table.to_pylist())
        rows["clicks"] = [[each for each in clicks if each["doc_id"]] for clicks in rows["clicks"]]
        truth: Truth = lambda at, docs: shop.click_chances(shop.visits(at), docs).sum()  # noqa: E731
    else:
        log = GradedLog(SEARCHES, DAYS, seed, cascade=kind == "cascade")
        rows, truth = log.rows(), lambda _, docs: log.true_clicks(docs)
    rows.to_parquet(work / "log.parquet")
    (work / "slatewise.toml").write_text(settings)
    return rows, truth


@click.command(help=__doc__)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--seeds", type=(int, int), default=(0, 8), help="The first, and the one after the last.")
@click.option("--log", "kinds", multiple=True, default=["shop", "graded", "cascade"])
def main(work: Path, seeds: tuple[int, int], kinds: tuple[str, ...]) -> None:
    covered: Counter[str] = Counter()
    for seed in range(*seeds):
        for kind in kinds:
            rows, truth = simulated(kind, seed, folder := work / f"{kind}-{seed}")
            last_day = rows[rows.time >= rows.time.max() // DAY * DAY]
            start = pd.Timestamp(last_day.time.min() // DAY * DAY, unit="us", tz="UTC")
            project = slatewise.open(folder / "slatewise.toml")
            found = project.backtest(start.isoformat(), keep=str(folder / "lake"))
            project.export("scorer", folder / "scorer")
            asked = last_day[["user_id", "time", "query", "results"]].assign(request_id=last_day.index)
            orders = {
                "scorer": project.rerank(asked, as_exported=True).doc_ids.tolist(),
                "tables": by_tables(project, asked.to_dict("records")),
            }
            engine = truth(asked.index.to_numpy(), as_numbers(asked.results.tolist()))
            for path, ordered in orders.items():
                gain = truth(asked.index.to_numpy(), as_numbers(ordered)) / engine - 1
                estimate = found["ranking"]["clicks"][path]
                covered[f"{kind}, {path}"] += estimate["low"] <= gain <= estimate["high"]
                print(f"{kind} {seed}, {path}: truly {gain:+.1%}, estimated {percent(estimate)}", flush=True)
    for name, count in covered.items():
        print(f"{name}: {count} of {len(range(*seeds))} covered")


if __name__ == "__main__":
    main()
