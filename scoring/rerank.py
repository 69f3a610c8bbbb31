"""Ordering the lists that `rerank` is given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.ranking.click_stats import Snapshot
from slatewise.features.ranking.spark.request_batches import Piece
from slatewise.scoring.rankers import Scores, ordered
from slatewise.scoring.release import Model

SCHEMA = "file string, line long, request_id string, doc_ids array<string>, scores array<double>"
SHARED_CROWD = "shared_crowd"


def requests(rows: DataFrame) -> DataFrame:
    key = F.xxhash64("file", "line", "request_id").alias("search_key")
    return rows.select(
        "file", "line", "request_id", key, "user_id", "time", F.col("time").alias("cutoff"), "query", "results"
    )


def as_given(rows: DataFrame) -> DataFrame:
    return rows.select(
        "file",
        "line",
        "request_id",
        F.col("results").alias("doc_ids"),
        F.transform("results", lambda _, place: 0 - F.log1p(place)).alias("scores"),
    )


@lru_cache(maxsize=1)
def _snapshot(model: Model) -> Snapshot:
    return Snapshot(model.weights(SHARED_CROWD).read_arrays())


@dataclass(frozen=True)
class Visitor:
    model: Model
    ranker: str

    def __call__(self, piece: Piece) -> Iterator[dict[str, Any]]:
        if self.model.shared:
            piece = replace(piece, totals=_snapshot(self.model)(piece.requests))
        yield {name: piece.request_rows[name] for name in ("file", "line", "request_id")} | ordered(
            piece, Scores(self.model, piece)(self.ranker)
        )
