"""The analysis of a live test: ratios by arm, with intervals by user, adjusted for the period before."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from scipy import stats

from slatewise.evaluation import interleaving
from slatewise.evaluation.figures import GROUPS
from slatewise.evaluation.report.tables import interval, number, text_table
from slatewise.features.ranking.history import History
from slatewise.infra.arrays import Array
from slatewise.infra.clock import NEVER
from slatewise.infra.frames import map_columns
from slatewise.infra.store import unpack

POSITIONS = range(1, 6)
# name: (numerator, denominator), both totals over users
METRICS = {
    "click_rate": ("clicked", "searches"),
    **{f"click_rate_at_{n}": (f"clicked_at_{n}", f"shown_at_{n}") for n in POSITIONS},
    "satisfied_clicks_per_search": ("satisfied", "searches"),
    "mean_click_rank": ("ranks", "ranked"),
    "panel_click_rate": ("panel_clicked", "panels"),
    "searches_per_user": ("searches", "users"),
    "conversions_per_user": ("conversions", "users"),
    "revenue_per_user": ("revenue", "users"),
}
Totals = Mapping[str, Array]  # by name, one value for each group of users


def satisfied_clicks(shards: DataFrame) -> DataFrame:
    """Return (search_key, satisfied): the number of satisfied clicks of each search in the shards."""

    def count(batch: pa.RecordBatch) -> dict[str, Any]:
        history = History.load(unpack(batch["history"][0].as_py()))
        keys = pa.ipc.open_stream(batch["search_rows"][0].as_py()).read_all()["search_key"]
        return {
            "search_key": keys,
            "satisfied": np.bincount(history.click_search[history.satisfied_at < NEVER], minlength=len(history)),
        }

    return map_columns(shards, count, "search_key long, satisfied long", 1)


def _per_search() -> dict[str, Column]:
    on_results = F.filter("clicks", lambda click: click["doc_id"].isNotNull())
    ranks, panel = F.array_compact(on_results["position"]), F.size("entities") > 0

    def total(values: Column) -> Column:
        return F.aggregate(F.array_compact(values), F.lit(0.0), lambda so_far, value: so_far + value)

    return {
        "searches": F.lit(1),
        "clicked": F.size(on_results) > 0,
        **{f"clicked_at_{n}": F.array_contains(ranks, n) & (F.size("results") >= n) for n in POSITIONS},
        **{f"shown_at_{n}": F.size("results") >= n for n in POSITIONS},
        "satisfied": F.col("satisfied"),
        "ranks": total(ranks),
        "ranked": F.size(ranks),
        "panels": panel,
        "panel_clicked": panel & F.exists("clicks", lambda click: click["entity_id"].isNotNull()),
        "conversions": F.size(F.filter("clicks", lambda click: click["grade"] > 1)),
        "revenue": total(F.col("clicks.value")),
    }


def totals_by_arm(searches: DataFrame, start: int) -> dict[str | None, tuple[Totals, Totals]]:
    """Return each arm's totals during the test and before it. Users who saw several arms are under None."""
    during, counted = F.col("time") >= start, _per_search()
    rows = searches.where(F.col("user_id").isNotNull() & (~during | F.col("variant").isNotNull()))
    sums = [
        F.sum(F.when(period, value.cast("double"))).alias(f"{name}_{side}")
        for side, period in enumerate((during, ~during))
        for name, value in counted.items()
    ]
    users = (
        rows.groupBy("user_id")
        .agg(F.collect_set(F.when(during, F.col("variant"))).alias("arms"), *sums)
        .where("size(arms) > 0")
    )
    arm = F.when(F.size("arms") == 1, F.col("arms")[0]).alias("arm")
    groups = users.groupBy(arm, F.pmod(F.xxhash64("user_id"), F.lit(GROUPS))).agg(
        F.count("*").alias("users"), *(F.sum(name).alias(name) for name in users.columns[2:])
    )
    table = groups.toArrow().to_pylist()

    def side(name: str | None, which: int) -> Totals:
        own = [row for row in table if row["arm"] == name]
        return {total: np.array([row[f"{total}_{which}"] or 0.0 for row in own]) for total in counted} | {
            "users": np.array([row["users"] for row in own])
        }

    return {name: (side(name, 0), side(name, 1)) for name in {row["arm"] for row in table}}


def difference(
    control: tuple[Totals, Totals], treated: tuple[Totals, Totals], top: str, bottom: str
) -> dict[str, Any] | None:
    """Estimate the difference between two arms in the ratio `top / bottom`, with its 95% interval.

    It uses the delta method, less what the same ratio before the test predicts (CUPED).
    """
    arms = control, treated
    if any(during[bottom].sum() == 0 or len(during[bottom]) < 3 for during, _ in arms):
        return None
    usual = sum(before[top].sum() for _, before in arms) / max(sum(before[bottom].sum() for _, before in arms), 1e-9)
    ratios, errors, covariates, offsets = [], [], [], []
    for during, before in arms:
        ratios.append(during[top].sum() / during[bottom].sum())
        errors.append((during[top] - ratios[-1] * during[bottom]) / during[bottom].sum())
        covariate, share = (
            (before[top] - usual * before[bottom]) / during["users"].sum(),
            during["users"] / during["users"].sum(),
        )
        offsets.append(covariate.sum())
        covariates.append(covariate - covariate.sum() * share)
    error, covariate = np.concatenate(errors), np.concatenate(covariates)
    slope = error @ covariate / (covariate @ covariate) if covariate @ covariate > 1e-18 else 0
    value, freedom = ratios[1] - ratios[0] - slope * (offsets[1] - offsets[0]), len(error) - 3
    margin = stats.t.ppf(0.975, freedom) * np.sqrt(np.sum((error - slope * covariate) ** 2) * len(error) / freedom)
    return {
        "control": ratios[0],
        "arm": ratios[1],
        "value": value,
        "low": value - margin,
        "high": value + margin,
        "significant": bool(abs(value) > margin),
    }


def analyse(arms: dict[str | None, tuple[Totals, Totals]], control: str, shares: dict[str, float]) -> dict[str, Any]:
    """Compare each arm with the control on every metric, and check the split of users against `shares`."""
    users = {name: int(during["users"].sum()) for name, (during, _) in arms.items()}
    mixed, names = users.pop(None, 0), sorted(name for name in arms if name is not None)
    expected = np.array([shares.get(name, 1.0) for name in names])
    split_p = float(
        stats.chisquare([users[name] for name in names], expected / expected.sum() * sum(users.values())).pvalue
    )
    warnings = []
    if split_p < 0.001:
        warnings.append(
            f"The split of users is skewed (p = {split_p:.1g}). Unless that was meant (see --share), assignment or"
            " logging is broken."
        )
    if mixed:
        warnings.append(f"{mixed:,} users saw more than one arm, and were left out.")
    return {
        "control": control,
        "users": {name: users[name] for name in names},
        "split_p": split_p,
        "adjusted": any(before["searches"].sum() > 0 for _, before in arms.values()),
        "warnings": warnings,
        "arms": {
            name: {metric: difference(arms[control], arms[name], *parts) for metric, parts in METRICS.items()}
            for name in names
            if name != control
        },
    }


def as_text(found: dict[str, Any]) -> str:
    drafted = [interleaving.as_text(found["interleaving"])] if "interleaving" in found else []
    return "\n\n".join([_arms_as_text(found), *drafted] if "arms" in found else drafted)


def _arms_as_text(found: dict[str, Any]) -> str:
    adjusted = "adjusted for the period before" if found["adjusted"] else "with no earlier period to adjust for"
    lines = [
        f"Since {found['since']}, {adjusted}. Users: "
        + ", ".join(f"{name} {count:,}" for name, count in found["users"].items())
    ]
    for name, metrics in found["arms"].items():
        rows = [
            [
                metric.replace("_", " "),
                number(f["control"], 4),
                number(f["arm"], 4),
                interval(f, 4),
                "significant" * f["significant"],
            ]
            for metric, f in metrics.items()
            if f
        ]
        lines += ["", text_table([["", found["control"], name, "difference [95%]", ""], *rows])]
    return "\n".join([*lines, *(f"\nWarning: {warning}" for warning in found["warnings"])])
