"""True clicks on a log whose results have graded judgments, for each path and beside the night's own estimate.

python -m benchmarks.judgments CONFIG JUDGMENTS --work DIR

JUDGMENTS has `query, doc_id, grade, searches`, with each query's rows in the engine's order and grades from 1 to 3.
"""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np
import pandas as pd

import slatewise
from benchmarks.served import by_tables
from slatewise.evaluation.report.tables import percent


@click.command(help=__doc__)
@click.argument("config", type=Path)
@click.argument("judgments", type=Path)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--seed", default=0)
def main(config: Path, judgments: Path, work: Path, seed: int) -> None:
    project = slatewise.open(config, settings={"lake": str(work / "lake"), "seed": seed})
    release = project.nightly()
    project.export("scorer", work / "scorer")
    graded = pd.read_csv(judgments, dtype={"doc_id": str, "query": str}, keep_default_na=False).query("searches > 0")
    appeal = (0.02 + 0.5 * ((graded.set_index(["query", "doc_id"]).grade - 1) / 2) ** 3).to_dict()
    asked = graded.groupby("query").agg(results=("doc_id", list), searches=("searches", "first")).reset_index()
    asked = asked.assign(request_id=asked.index, time=release.trained_until)

    def true_clicks(orders: list[list[str]]) -> float:
        each = (
            sum(appeal[q, doc] / at for at, doc in enumerate(docs, 1))
            for q, docs in zip(asked["query"], orders, strict=True)
        )
        return float(np.fromiter(each, float) @ asked.searches)

    orders = {"tables": by_tables(project, asked.to_dict("records"))}
    for name, ranker in {"scorer": "slate", "corrected click rate": "corrected_click_rate"}.items():
        orders[name] = project.rerank(asked, ranker, as_exported=True).doc_ids.tolist()
    orders["rerank"] = project.rerank(asked).doc_ids.tolist()
    estimates = project.metrics()["ranking"]["clicks"]
    for name, ordered in orders.items():
        gain = true_clicks(ordered) / true_clicks(asked.results.tolist()) - 1
        print(f"{name}: {gain:+.1%} true clicks; estimated {percent(estimates.get(name))}")


if __name__ == "__main__":
    main()
