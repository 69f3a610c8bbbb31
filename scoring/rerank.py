"""Orders the lists that `rerank` is given, and says why."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.ranking import batches
from slatewise.features.ranking.click_stats import Snapshot
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.spark.request_batches import RequestBatch
from slatewise.infra.search_columns import REQUEST_COLUMNS
from slatewise.scoring.candidates import Candidates
from slatewise.scoring.rankers import RANKERS
from slatewise.scoring.release import SHARED_CLICK_STATS, Model
from slatewise.serving import explain

SCHEMA = "file string, line long, request_id string, doc_ids array<string>, scores array<double>"
EXPLAINED = "file string, line long, request_id string, results string"  # as JSON


def requests(rows: DataFrame) -> DataFrame:
    key = F.xxhash64("file", "line", "request_id").alias("search_key")
    return rows.select(
        "file",
        "line",
        "request_id",
        key,
        "user_id",
        "time",
        F.col("time").alias("cutoff"),
        "query",
        "results",
        *(column.name for column in REQUEST_COLUMNS),
    )


def as_given(rows: DataFrame) -> DataFrame:
    """Return answers that keep each request's results in the order given."""
    return rows.select(
        "file",
        "line",
        "request_id",
        F.col("results").alias("doc_ids"),
        F.transform("results", lambda _, place: 0 - F.log1p(place)).alias("scores"),
    )


@lru_cache(maxsize=1)
def _snapshot(model: Model) -> Snapshot:
    return Snapshot(model.weights(SHARED_CLICK_STATS).read_arrays())


@dataclass(frozen=True)
class Reranker:
    """Orders a batch of requests with the ranker of this name. It travels to the executors."""

    model: Model
    ranker: str
    logged_clicks: bool = False

    def __call__(self, batch: RequestBatch) -> Iterator[dict[str, Any]]:
        if self.model.shared:
            batch = replace(batch, totals=_snapshot(self.model)(batch.requests))
        candidates = Candidates(self.model(), batch, knows_today=not self.model.shared)
        identity = {name: batch.request_rows[name] for name in ("file", "line", "request_id")}
        yield identity | candidates.ordered(RANKERS[self.ranker](candidates, self.logged_clicks))


def explanations(model: Model, batch: RequestBatch) -> Iterator[dict[str, Any]]:
    """Yield the columns of `EXPLAINED` for a batch of requests."""
    candidates, rows = Candidates(model(), batch, knows_today=True), batch.request_rows
    found = (
        explain.explained(candidates.ranking, batch.requests.take(row), batches.take(candidates.lists, row), doc_ids)
        for row, doc_ids in zip(np.arange(len(rows))[:, None], rows["results"].to_pylist(), strict=True)
    )
    yield {name: rows[name] for name in ("file", "line", "request_id")} | {"results": list(map(json.dumps, found))}


def ranked(pipeline: FeaturePipeline, rows: DataFrame, count: int, reranker: Reranker) -> DataFrame:
    """Return the answers to `count` parsed requests. A list of under two results needs no model."""
    short, others = rows.where("size(results) < 2"), rows.where("size(results) > 1")
    if (earliest := others.agg(F.min("time")).collect()[0][0]) is None:
        return as_given(short)
    return as_given(short).union(pipeline.map_requests(requests(others), earliest, reranker, SCHEMA, count=count))
