"""The click statistics that the exported scorer holds: the largest counters, with no rare query among them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.ranking import click_stats
from slatewise.features.ranking.spark import counters
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra.arrays import Arrays
from slatewise.infra.frames import map_columns
from slatewise.infra.store import unpack

MOST_COUNTERS = 5_000_000


def _largest(totals: DataFrame) -> Arrays:
    """Return the counters with the most clicks and impressions, from rows of `counters.TOTALS_SCHEMA`."""
    names = [f"total_{at}" for at in range(click_stats.TOTALS)]

    def columns(batch: pa.RecordBatch) -> dict[str, Any]:
        arrays = unpack(batch["payload"][0].as_py())
        return {"key": arrays["key"], **dict(zip(names, arrays["add"].T, strict=True))}

    rows = map_columns(totals, columns, ", ".join(f"{name} long" for name in ("key", *names)), 1)
    best = (
        rows.orderBy(F.desc(20 * F.col(names[click_stats.CLICKS]) + F.col(names[click_stats.SHOWN])), "key")
        .limit(MOST_COUNTERS)
        .toArrow()
    )
    return {
        "key": best["key"].to_numpy(),
        "add": np.stack([best[name].to_numpy() for name in names], axis=1).astype(np.float32),
    }


def shared_click_stats(pipeline: FeaturePipeline) -> Arrays:
    """Compute the click statistics of the pipeline's window, without the queries that few people typed."""
    encoded = pipeline.without_rare_queries(pipeline.window.until)
    return _largest(counters.daily_totals(encoded, {pipeline.window.start: 0}, pipeline.buckets))
