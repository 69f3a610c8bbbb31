"""Means and paired differences, with intervals that resample users.

Users are hashed into a fixed number of groups, so what reaches the driver does not grow with them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from scipy.special import ndtri, stdtrit

from slatewise.evaluation.results import (
    Figure,
    SystemFigures,
)
from slatewise.features.activity import visitor

GROUPS, DRAWS = 512, 2000


def user_group() -> Column:
    """Return the group of a row's user."""
    return F.pmod(visitor(), F.lit(GROUPS))


def resampled(sums: np.ndarray, counts: np.ndarray, base: np.ndarray | None = None) -> Figure | None:
    """Return the ratio of `sums` to `base`, or else to `counts`, over groups, with its 95% bootstrap interval."""
    sums, base, counts = sums[counts > 0], (counts if base is None else base)[counts > 0], counts[counts > 0]
    if base.sum() <= 0:
        return None
    draws, value = np.random.default_rng(0).integers(len(counts), size=(DRAWS, len(counts))), sums.sum() / base.sum()
    ends = np.quantile(sums[draws].sum(axis=1) / np.maximum(base[draws].sum(axis=1), base.sum() / 100), [0.025, 0.975])
    # Resampling is too sure where few groups differ at all, so the interval widens as Student's t does for that many.
    differing = int(np.count_nonzero(sums))
    low, high = value + (ends - value) * stdtrit(max(differing - 1, 1), 0.975) / ndtri(0.975)
    return Figure(value=value, low=low, high=high, count=int(counts.sum()), groups=len(counts), differing=differing)


class Figures:
    """The totals of each metric by system, slice and group of users, from which means and gains are computed."""

    def __init__(self, rows: DataFrame, metrics: Sequence[str]) -> None:
        """Total `rows`: user_id, search_key, system, slices (names), and the metrics, NaN where one does not apply."""
        values = [F.nanvl(F.col(name).cast("double"), F.lit(None)) for name in metrics]
        sliced = rows.withColumn("slice", F.explode("slices")).groupBy("system", "slice", user_group().alias("group"))
        totals = sliced.agg(
            F.array(*(F.coalesce(F.sum(v), F.lit(0.0)) for v in values)).alias("sums"),
            F.array(*map(F.count, values)).alias("counts"),
        )
        self.metrics = list(metrics)
        self._totals: dict[tuple[str, str], np.ndarray] = {}
        for row in totals.toArrow().to_pylist():
            cell = self._totals.setdefault((row["system"], row["slice"]), np.zeros((2, GROUPS, len(metrics))))
            cell[:, row["group"]] = np.round(row["sums"], 9), row["counts"]
        self.systems = sorted({system for system, _ in self._totals})
        self.slices = sorted({name for _, name in self._totals})

    def totals(self, system: str, within: str, metric: str) -> np.ndarray:
        """Return a metric's sums and counts by group of users, as (2, groups)."""
        return self._totals.get((system, within), np.zeros((2, GROUPS, len(self.metrics))))[
            :, :, self.metrics.index(metric)
        ]

    def mean(self, system: str, within: str, metric: str) -> float | None:
        total, count = self.totals(system, within, metric).sum(axis=1)
        return float(total / count) if count else None

    def gain(self, system: str, over: str, within: str, metric: str) -> Figure | None:
        """Return one system's mean gain over another. Both must have been evaluated on the same searches."""
        ours, theirs = self.totals(system, within, metric), self.totals(over, within, metric)
        return resampled(ours[0] - theirs[0], np.minimum(ours[1], theirs[1]))

    def relative_gain(self, system: str, over: str, within: str, metric: str) -> Figure | None:
        """Return the same gain as a share of the other system's total."""
        ours, theirs = self.totals(system, within, metric), self.totals(over, within, metric)
        return resampled(ours[0] - theirs[0], np.minimum(ours[1], theirs[1]), theirs[0])

    def table(self, within: str, over: str, metric: str) -> dict[str, SystemFigures]:
        """Return each system's means, and its gain in one metric over one of them."""
        return {
            system: SystemFigures.model_validate(
                {"gain": self.gain(system, over, within, metric)}
                | {name: self.mean(system, within, name) for name in self.metrics}
            )
            for system in self.systems
            if (system, within) in self._totals
        }
