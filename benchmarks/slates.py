"""Slates against the personal ranker's order, by the simulator's own click model, on a day that the night has not seen.

python -m benchmarks.slates --work DIR [--searches N] [--without near-copies]
"""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

import slatewise
from benchmarks.served import as_numbers
from slatewise.infra import clock
from slatewise.jobs.commands.simulate import simulate
from slatewise.simulator.shop import LAST_DAY, Shop, Visits
from slatewise.simulator.stock import COLOURS


def copies_last(docs: np.ndarray) -> np.ndarray:
    """What a slate model would do if it were told which results are copies."""
    family = docs // len(COLOURS)
    copy = np.tril(family[:, :, None] == family[:, None, :], -1).any(axis=2)
    return np.take_along_axis(docs, np.argsort(copy, axis=1, kind="stable"), axis=1)


def best_order(shop: Shop, visits: Visits, docs: np.ndarray) -> np.ndarray:
    """Copies appeal equally, so the best order sorts by what each result would get if all were examined."""
    worth = shop.click_chances(visits, docs) / shop.propensity
    return np.take_along_axis(docs, np.argsort(-worth, axis=1), axis=1)


@click.command(help=__doc__)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--searches", type=int, default=30_000)
@click.option("--without", multiple=True)
def main(work: Path, searches: int, without: tuple[str, ...]) -> None:
    shop = Shop(searches, days=10, without=frozenset(without))
    project, day = slatewise.open(simulate(work, shop)), LAST_DAY - timedelta(1)
    until = clock.end_of(day, project.settings.zone)
    project.nightly(day)
    print(project.metrics()["notes"].get("slate", "Seq2Slate helped on validation."))
    project.ingest()
    visits = shop.visits(np.flatnonzero(shop.visits(np.arange(searches)).time >= until))
    orders = {"engine": shop.engine(visits)}
    asked = pa.table(shop.log(visits, orders["engine"]) | {"request_id": visits.number})
    pyarrow.parquet.write_table(asked, work / "asked.parquet")
    for ranker in ("personal", "slate"):
        project.rerank_file(str(work / "asked.parquet"), str(work / "answered.jsonl"), ranker)
        orders[ranker] = as_numbers(pyarrow.json.read_json(work / "answered.jsonl")["doc_ids"].to_pylist())
    orders["personal, with the copies put last"] = copies_last(orders["personal"])
    orders["the best order, knowing each shopper's mind"] = best_order(shop, visits, orders["personal"])
    clicks = {name: shop.click_chances(visits, docs).sum() for name, docs in orders.items()}
    for name, count in clicks.items():
        print(f"{name}: {count / clicks['personal'] - 1:+.1%} satisfied clicks against personal")


if __name__ == "__main__":
    main()
