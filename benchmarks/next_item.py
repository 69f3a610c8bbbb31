"""NDCG@10 of each user's next item among sampled others, after a night on the whole log, with and without each part.

python -m benchmarks.next_item CONFIG REQUESTS --work DIR [--seeds 3] [--set KEY=VALUE]

REQUESTS holds rows for `rerank`, each with the one item that was `clicked`.
"""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np
import pandas as pd

import slatewise
from benchmarks.measure import difference
from slatewise.infra.settings import assignments


def ndcg(orders: list[list[str]], clicked: pd.Series) -> np.ndarray:
    ranks = np.array([list(order).index(doc) for order, doc in zip(orders, clicked, strict=True)])
    return (ranks < 10) / np.log2(ranks + 2)


def by_vectors(project: slatewise.Project, asked: pd.DataFrame) -> list[list[str]]:
    """Order each list by the dot product of the published vectors, and nothing else."""
    users, documents = (
        {row[key]: np.array(row["vector"]) for row in project.context.lake.table(f"published/{table}").scan()}
        for table, key in (("user_profiles", "user_id"), ("document_vectors", "doc_id"))
    )
    return [
        sorted(results, key=lambda doc: (-users[user] @ documents[doc], doc))
        for user, results in zip(asked.user_id, asked.results, strict=True)
    ]


@click.command(help=__doc__)
@click.argument("config", type=Path)
@click.argument("requests", type=Path)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--seeds", default=1)
@click.option("--set", "overrides", multiple=True)
def main(config: Path, requests: Path, work: Path, seeds: int, overrides: tuple[str, ...]) -> None:
    asked, found = pd.read_json(requests, lines=True, dtype=False), {}
    for seed in range(seeds):
        project = slatewise.open(config, settings={"lake": str(work / "lake"), "seed": seed} | assignments(overrides))
        project.nightly()
        rows = asked.drop(columns="clicked")
        orders = {ranker: project.rerank(rows, ranker).doc_ids.tolist() for ranker in ("without_items", "slate")}
        for name, ordered in (orders | {"published vectors alone": by_vectors(project, asked)}).items():
            found.setdefault(name, []).append(ndcg(ordered, asked.clicked))
            print(f"seed {seed}, {name}: {found[name][-1].mean():.4f}", flush=True)
    means = {name: np.mean(values, axis=0) for name, values in found.items()}
    for name, values in means.items():
        print(f"{name}: {values.mean():.4f}, {difference(values, means['without_items'])}")


if __name__ == "__main__":
    main()
