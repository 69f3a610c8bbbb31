"""A night on the trading shop, and the next day's true clicks, purchases and revenue through each path.

python -m benchmarks.trade --work DIR [--searches 24000] [--seed 0] [--set KEY=VALUE] [--leak]
"""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path

import click
import numpy as np
import pyarrow as pa

import slatewise
from benchmarks.served import as_numbers, by_scorer, by_tables
from slatewise.evaluation.report.text import summary
from slatewise.infra.clock import DAY
from slatewise.infra.settings import assignments
from slatewise.jobs.commands.simulate import simulate
from slatewise.simulator.shop import LAST_DAY, Shop, Visits
from slatewise.simulator.stock import COLOURS
from slatewise.simulator.trade import TradingShop

DAYS = 15


def totals(shop: Shop, visits: Visits, docs: np.ndarray) -> dict[str, float]:
    """Return what these lists are expected to get."""
    purchases = (clicks := shop.click_chances(visits, docs)) * shop.conversion(docs)
    revenue = purchases * shop.stock.price[docs // len(COLOURS)]
    return {"clicks": clicks.sum(), "purchases": purchases.sum(), "revenue": revenue.sum()}


def add_reads(config: Path, earlier: list[dict]) -> None:
    """Give the catalogue a column that counts each document's clicks in these searches."""
    reads, file = Counter(c["doc_id"] for row in earlier for c in row["clicks"]), config.with_name("documents.jsonl")
    rows = map(json.loads, file.read_text().splitlines())
    file.write_text("".join(json.dumps(row | {"reads": reads[row["doc_id"]]}) + "\n" for row in rows))
    config.write_text(config.read_text().replace('"brand",', '"brand", "reads",'))


@click.command(help=__doc__)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--searches", type=int, default=24_000)
@click.option("--seed", type=int, default=0)
@click.option("--set", "overrides", multiple=True)
@click.option("--leak", is_flag=True, help="Add a catalogue column that counts clicks up to the night.")
def main(work: Path, searches: int, seed: int, overrides: tuple[str, ...], leak: bool) -> None:
    shop = TradingShop(searches, seed, DAYS)
    config, every = simulate(work, shop), shop.visits(np.arange(searches))
    is_last = every.time // DAY == every.time.max() // DAY
    before, visits = (shop.visits(np.flatnonzero(is_last == side)) for side in (False, True))
    if leak:
        add_reads(config, pa.table(shop.log(before, shop.engine(before))).to_pylist())
    project = slatewise.open(config, settings=assignments(overrides))
    try:
        release = project.nightly(LAST_DAY.replace(day=LAST_DAY.day - 1)).release
    except slatewise.Refused as refusal:
        raise SystemExit(f"{summary(project.metrics(refusal.release), str(work))}\n{refusal}") from None
    print(summary(project.metrics(release), str(work)))

    asked = pa.table(shop.log(visits, engine := shop.engine(visits))).to_pylist()
    fixed = shop.is_sorted(visits)[:, None] | (engine == shop.paid(visits)[:, None])
    new = [
        row | {"results": [row["results"][0], "new", *row["results"][1:], "d1"], "discount": None}
        for row in asked
        if row["sort"] != "price"
    ]
    for path, serve in (("scorer", by_scorer), ("tables", by_tables)):
        served = as_numbers(serve(project, asked))
        ours, theirs = totals(shop, visits, served), totals(shop, visits, engine)
        gains = ", ".join(f"{goal} {ours[goal] / theirs[goal] - 1:+.1%}" for goal in ours)
        place = np.mean([docs.index("new") + 1 for docs in serve(project, new[:200])])
        print(
            f"true, {path}: {gains}; {(served != engine)[fixed].sum()} paid or sorted results moved;"
            f" an unknown product, second of twelve, has mean place {place:.1f}"
        )


if __name__ == "__main__":
    main()
