"""The six jobs in turn. Each skips what is up to date."""

from __future__ import annotations

from typing import Any

from slatewise.jobs.context import Context
from slatewise.jobs.night.evaluate import evaluate
from slatewise.jobs.night.featurize import featurize
from slatewise.jobs.night.ingest import ingest
from slatewise.jobs.night.publish import publish
from slatewise.jobs.night.score import score
from slatewise.jobs.night.train import check_cluster, train


def nightly(run: Context, until: int | None = None) -> dict[str, Any]:
    with run.writing():
        check_cluster(run)
        ingest(run, until or "last night")
        featurize(run, until)
        train(run)
        score(run)
        evaluate(run)
        return publish(run)
