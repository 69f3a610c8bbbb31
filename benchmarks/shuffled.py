"""NDCG on a log's shuffled lists, where position says nothing, beside LambdaMART on the same columns.

python -m benchmarks.shuffled CONFIG --work DIR [--learned 0.85]
"""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np

from benchmarks.measure import options, slatewise
from benchmarks.quality import ask, request_of, searches_of
from slatewise.evaluation.metrics import ndcg
from slatewise.infra import clock, settings
from slatewise.infra.arrays import Ragged
from slatewise.infra.logged_values import number_of
from slatewise.models import trees

GAINS = [0.0, 1.0, 1.0, 5.0]  # by grade, as in Expedia's contest


def whole_searches(log: list[dict]) -> list[dict]:
    """Join the rows of each search, in order of position."""
    searches: dict[str, dict] = {}
    for row in sorted(log, key=lambda row: (row["time"], row["position"] or 0)):
        search = searches.setdefault(row["search_id"], row | {"results": [], "clicks": [], "attributes": []})
        for name in ("results", "clicks", "attributes"):
            search[name] += [each for each in row[name] or () if each not in search[name]]
    return [search for search in searches.values() if search["clicks"]]


def as_lists(searches: list[dict], names: list[str]) -> trees.Lists:
    """Return each result's position, where it means anything, and its columns, both as logged and against its list."""
    features, grades = [], []
    for search in searches:
        request, count = request_of(search), len(search["results"])
        columns = np.array([np.resize([number_of(v) for v in request.get(name, [None])], count) for name in names]).T
        place = np.full(count, np.nan) if search["shuffled"] else np.arange(count)
        features.append(np.column_stack([place, columns, columns - np.nan_to_num(columns).mean(axis=0)]))
        graded = {each["doc_id"]: each["grade"] for each in search["clicks"]}
        grades += [graded.get(doc, 0) for doc in search["results"]]
    return trees.Lists(np.vstack(features), np.array(grades), np.array(list(map(len, features))))


@click.command(help=__doc__)
@click.argument("config", type=Path)
@click.option("--work", type=Path, required=True, help="An empty folder for the lake.")
@click.option("--learned", type=float, default=0.85, help="The share of the searches to learn from.")
def main(config: Path, work: Path, learned: float) -> None:
    chosen, where = settings.load(config), options(config, work / "lake")
    log, names = whole_searches(searches_of(chosen)), [*chosen.logs[0].context, *chosen.logs[0].result_attributes]
    stop, cut = int(0.9 * learned * len(log)), int(learned * len(log))
    tested = [search for search in log[cut:] if search["shuffled"]]
    work.mkdir(parents=True, exist_ok=True)
    slatewise(
        "backtest", "--from", clock.moment(log[cut]["time"], chosen.zone).isoformat(), "--keep", work / "lake", *where
    )
    answers = ask("rerank", [request_of(row) | {"request_id": at} for at, row in enumerate(tested)], work, *where)

    test, docs = as_lists(tested, names), Ragged.of([range(len(search["results"])) for search in tested])
    stopped = trees.lambda_mart(as_lists(log[:stop], names), as_lists(log[stop:cut], names), GAINS, 0, 500, 0.05)
    rival = trees.lambda_mart(as_lists(log[:cut], names), None, GAINS, 0, 100, 0.05)
    ranks = {
        "as shown, with its position bias": docs.place,
        "LambdaMART, stopped early": docs.ranks(stopped.predict(test.features)),
        "LambdaMART": docs.ranks(rival.predict(test.features)),
        "Slatewise": np.array(
            [a["doc_ids"].index(d) for a, s in zip(answers, tested, strict=True) for d in s["results"]]
        ),
    }
    found = {name: ndcg(docs, each, np.take(GAINS, test.labels), depth=100) for name, each in ranks.items()}
    for name, values in found.items():
        gaps = values - found["LambdaMART"]
        error = 1.96 * gaps.std() / len(gaps) ** 0.5
        print(f"{name}: {values.mean():.3f}, {gaps.mean():+.3f} ± {error:.3f} over LambdaMART, on {len(gaps)} lists")


if __name__ == "__main__":
    main()
