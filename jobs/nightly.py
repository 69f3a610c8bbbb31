"""The six jobs in turn. Each skips what is up to date."""

from __future__ import annotations

from typing import Any

from jobs.context import Context
from jobs.evaluate import evaluate
from jobs.featurize import featurize
from jobs.ingest import ingest
from jobs.publish import publish
from jobs.score import score
from jobs.train import check_cluster, train


def nightly(run: Context, until: int | None = None) -> dict[str, Any]:
    with run.writing():
        check_cluster(run)
        ingest(run, until or "last night")
        featurize(run, until)
        train(run)
        score(run)
        evaluate(run)
        return publish(run)


if __name__ == "__main__":
    from jobs.cli import submitted

    submitted(__file__)
