"""How often each position is seen, from the same item shown for the same query at different ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.features.ranking.spark.shards import list_offsets
from slatewise.infra.arrays import Array, Ragged

POSITIONS = 30
LEAST_SEEN = 0.2  # so no weight is above 5
LEAST_EVIDENCE = 30


@dataclass(frozen=True)
class Bias:
    seen: list[float]  # relative to the first position; empty when the log cannot tell
    evidence: float

    def clipped(self) -> tuple[float, ...]:
        """For weights: never rising down the page, and never below `LEAST_SEEN`."""
        from sklearn.isotonic import isotonic_regression

        if not self.seen:
            return (1.0,)
        return tuple(isotonic_regression(self.seen, y_min=LEAST_SEEN, y_max=1, increasing=False).tolist())


def estimate(searches: DataFrame, shown: Column, clicked: Column) -> Bias:
    """Mantel-Haenszel ratios between every two positions, reconciled as in a Bradley-Terry model."""
    lists = searches.select("query", F.slice(shown, 1, POSITIONS).alias("shown"), clicked.alias("clicked"))
    cells = lists.select("query", F.posexplode("shown").alias("place", "item"), "clicked").groupBy(
        F.xxhash64("query", "item").alias("pair"), "place"
    )
    counted = cells.agg(
        F.count("*").alias("shown"), F.count_if(F.array_contains("clicked", F.col("item"))).alias("clicks")
    )
    pairs = counted.groupBy("pair").agg(
        F.collect_list(F.struct("place", "shown", "clicks")).alias("cells"), F.sum("clicks").alias("clicks")
    )

    def wins(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        total = np.zeros((POSITIONS, POSITIONS))
        for batch in batches:
            flat = batch["cells"].flatten()
            place = Ragged(flat.field("place").to_numpy(), list_offsets(pa.chunked_array([batch["cells"]])))
            showings, clicks = np.zeros((2, len(place), POSITIONS))
            showings[place.owner, place.values], clicks[place.owner, place.values] = (
                flat.field("shown").to_numpy(),
                flat.field("clicks").to_numpy(),
            )
            total += (clicks / showings.sum(axis=1, keepdims=True)).T @ showings
        yield pa.RecordBatch.from_pydict({"cell": np.arange(total.size), "wins": total.ravel()})

    sums = pairs.where("clicks > 0 and size(cells) > 1").select("cells").mapInArrow(wins, "cell long, wins double")
    table = np.zeros(POSITIONS * POSITIONS)
    for cell, value in sums.groupBy("cell").sum("wins").collect():
        table[cell] = round(value, 6)
    return _reconcile(table.reshape(POSITIONS, POSITIONS) * (1 - np.eye(POSITIONS)))


def _reconcile(wins: Array) -> Bias:
    met = wins + wins.T
    size = int(np.cumprod(met.sum(axis=1) >= LEAST_EVIDENCE).sum())
    if size < 2:
        return Bias([], float(wins.sum()))
    wins, met, seen = wins[:size, :size] + 0.01, met[:size, :size] + 0.02, np.ones(size)
    for _ in range(500):
        seen = wins.sum(axis=1) / (met / (seen[:, None] + seen)).sum(axis=1)
        seen /= seen[0]
    return Bias(seen.tolist(), float(wins.sum()))
