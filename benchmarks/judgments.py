"""True clicks on a log whose results have graded judgments, for each path and beside the night's own estimate.

python -m benchmarks.judgments CONFIG JUDGMENTS --work DIR [--seed N]… [--encoder NAME]

JUDGMENTS has `query, doc_id, grade, searches`, with each query's rows in the engine's order and grades from 1 to 3.
"""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd

import slatewise
from benchmarks.measure import difference
from benchmarks.served import by_tables
from slatewise.evaluation.report.tables import percent

RELEVANT = 2.3  # the grade from which a product is a right entity for its query


def entity_ndcg(project: slatewise.Project, graded: pd.DataFrame) -> np.ndarray:
    """Return NDCG@10 of the entities for each query that has a relevant one."""
    relevant = graded[graded.grade >= RELEVANT].groupby("query").doc_id.agg(set)
    panels, discount = project.recommend(pd.DataFrame({"query": relevant.index})), 1 / np.log2(np.arange(2, 12))
    return np.array(
        [
            sum(weight for entity, weight in zip(found, discount, strict=False) if entity in wanted)
            / discount[: len(wanted)].sum()
            for found, wanted in zip(panels.entity_ids, relevant, strict=True)
        ]
    )


def true_gains(project: slatewise.Project, graded: pd.DataFrame, time: datetime) -> dict[str, np.ndarray]:
    """Return, for each path, what each query adds to the relative gain in true clicks. Their mean is that gain."""
    appeal = (0.02 + 0.5 * ((graded.set_index(["query", "doc_id"]).grade - 1) / 2) ** 3).to_dict()
    asked = graded.groupby("query").agg(results=("doc_id", list), searches=("searches", "first")).reset_index()
    asked = asked.assign(request_id=asked.index, time=time)

    def true_clicks(orders: list[list[str]]) -> np.ndarray:
        each = (
            sum(appeal[q, doc] / at for at, doc in enumerate(docs, 1))
            for q, docs in zip(asked["query"], orders, strict=True)
        )
        return np.fromiter(each, float) * asked.searches.clip(1).to_numpy()

    orders = {
        "tables": by_tables(project, asked.to_dict("records")),
        "scorer": project.rerank(asked, as_exported=True).doc_ids.tolist(),
        "server": project.rerank(asked).doc_ids.tolist(),
    }
    if asked.searches.any():
        orders["corrected click rate"] = project.rerank(
            asked, "corrected_click_rate", as_exported=True
        ).doc_ids.tolist()
    engine = true_clicks(asked.results.tolist())
    return {name: (true_clicks(ordered) - engine) / engine.mean() for name, ordered in orders.items()}


@click.command(help=__doc__)
@click.argument("config", type=Path)
@click.argument("judgments", type=Path)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--seed", "seeds", default=[0], multiple=True)
@click.option("--encoder", help="Also run each night with this text encoder, and print what it adds.")
def main(config: Path, judgments: Path, work: Path, seeds: tuple[int, ...], encoder: str | None) -> None:
    graded = pd.read_csv(judgments, dtype={"doc_id": str, "query": str}, keep_default_na=False)
    logged, unseen = graded.query("searches > 0"), graded.query("searches == 0")
    variants = {"plain": {}} | ({"encoder": {"text.encoder": encoder}} if encoder else {})
    found: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    # Another seed in the same lake is a full retrain that need not read or encode anything again.
    for seed, (variant, settings) in product(seeds, variants.items()):
        project = slatewise.open(config, settings={"lake": str(work / variant), "seed": seed} | settings)
        time = project.nightly().trained_until
        project.export("scorer", work / f"{variant}-{seed}-scorer")
        figures = {f"true clicks, logged queries, {k}": v for k, v in true_gains(project, logged, time).items()}
        figures |= {f"true clicks, unseen queries, {k}": v for k, v in true_gains(project, unseen, time).items()}
        for name, values in (figures | {"entities, unseen queries": entity_ndcg(project, unseen)}).items():
            found[name][variant].append(values)
            print(f"seed {seed}, {variant}, {name}: {values.mean():.4f}", flush=True)
        print("estimated:", {path: percent(gain) for path, gain in project.metrics()["ranking"]["clicks"].items()})
    for name, each in found.items():
        plain, *others = (np.mean(values, axis=0) for values in each.values())
        print(
            f"{name}: {plain.mean():.4f}", *(f"to {other.mean():.4f}, {difference(other, plain)}" for other in others)
        )


if __name__ == "__main__":
    main()
