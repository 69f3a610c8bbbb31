"""Estimates each position's propensity, from the same item shown for the same query at different positions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.ranking.spark.shards import list_offsets
from slatewise.infra.arrays import Array, Ragged
from slatewise.infra.plan import PositionBias

POSITIONS = 30
LEAST_PROPENSITY = 0.2  # so no weight is above 5
LEAST_EVIDENCE = 30
LEAST_CONTROL = 1000


def clipped(bias: PositionBias | None) -> tuple[float, ...]:
    """Return the propensities for use as weights: never rising down the page, and never below `LEAST_PROPENSITY`."""
    from sklearn.isotonic import isotonic_regression

    if not bias or not bias.propensity:
        return (1.0,)
    return tuple(isotonic_regression(bias.propensity, y_min=LEAST_PROPENSITY, y_max=1, increasing=False).tolist())


def of_results(searches: DataFrame, control: str) -> PositionBias:
    """Estimate the bias of the result list from first pages, and from the control arm alone if that is large enough."""
    listed = searches.where("first_position = 1")
    arm = listed.where(F.col("variant") == control)
    enough = arm.limit(LEAST_CONTROL).count() == LEAST_CONTROL
    return estimate(arm if enough else listed, F.col("results"), activity.clicked_docs())


def of_panels(searches: DataFrame) -> PositionBias:
    """Estimate the bias of the slots of the entity panel."""
    panels = searches.where("size(entities) > 0")
    return estimate(panels, F.col("entities"), F.col("clicks.entity_id")) if panels.head() else PositionBias()


def estimate(searches: DataFrame, shown: Column, clicked: Column) -> PositionBias:
    """Estimate propensities by Mantel-Haenszel ratios between every two positions, reconciled by Bradley-Terry."""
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
            impressions, clicks = np.zeros((2, len(place), POSITIONS))
            impressions[place.owner, place.values], clicks[place.owner, place.values] = (
                flat.field("shown").to_numpy(),
                flat.field("clicks").to_numpy(),
            )
            total += (clicks / impressions.sum(axis=1, keepdims=True)).T @ impressions
        yield pa.RecordBatch.from_pydict({"cell": np.arange(total.size), "wins": total.ravel()})

    sums = pairs.where("clicks > 0 and size(cells) > 1").select("cells").mapInArrow(wins, "cell long, wins double")
    table = np.zeros(POSITIONS * POSITIONS)
    for cell, value in sums.groupBy("cell").sum("wins").collect():
        table[cell] = round(value, 6)
    return _reconcile(table.reshape(POSITIONS, POSITIONS) * (1 - np.eye(POSITIONS)))


def _reconcile(wins: Array) -> PositionBias:
    met = wins + wins.T
    size = int(np.cumprod(met.sum(axis=1) >= LEAST_EVIDENCE).sum())
    if size < 2:
        return PositionBias(evidence=float(wins.sum()))
    wins, met, propensity = wins[:size, :size] + 0.01, met[:size, :size] + 0.02, np.ones(size)
    for _ in range(500):
        propensity = wins.sum(axis=1) / (met / (propensity[:, None] + propensity)).sum(axis=1)
        propensity /= propensity[0]
    return PositionBias(propensity=propensity.tolist(), evidence=float(wins.sum()))
