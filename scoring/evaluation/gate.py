"""Whether a candidate may go live."""

from __future__ import annotations

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from infra.schemas import TABLES

# A comparison on fewer searches or users than this says nothing.
LEAST_SEARCHES, LEAST_USERS = 30, 5
LEAST_ROWS_TO_COMPARE = 100


def check_table(name: str, rows: DataFrame) -> dict[str, int]:
    table = TABLES[name]
    null = F.greatest(F.lit(False), *(F.isnull(column) for column in table.columns if column not in table.nullable))
    numbers = [
        F.col(c) if kind.startswith("array") else F.array(c)
        for c, (kind, _) in table.columns.items()
        if "float" in kind or "double" in kind
    ]
    wild = F.greatest(
        F.lit(False), *(F.exists(values, lambda v: F.isnull(v) | F.isnan(v) | (F.abs(v) > 1e30)) for values in numbers)
    )
    count, keys, nulls, wilds = rows.agg(
        F.count("*"), F.countDistinct(F.struct(*table.key)), F.count_if(null), F.count_if(wild)
    ).collect()[0]
    return {
        "rows": count,
        "repeated keys": count - keys,
        "rows with nulls": nulls,
        "rows with numbers that are not finite": wilds,
    }


def _comparisons(metrics: dict[str, Any]) -> dict[str, Any]:
    ranking, entities = metrics.get("ranking") or {}, metrics.get("entities") or {}
    systems, live = ranking.get("systems", {}), ranking.get("against_live_release", {})
    return {
        "live MAP is below the logged order's": systems.get("slate", {}).get("gain"),
        "MAP as published is below the logged order's": systems.get("published", {}).get("gain"),
        "live MAP is below the live release's": live.get("live"),
        "MAP as published is below the live release's": live.get("as_published"),
        "entity MRR is below popularity's": entities.get("against_popularity"),
        "entity MRR is below the live release's": entities.get("against_live_release"),
    }


def is_loss(gain: dict[str, Any] | None) -> bool:
    return bool(gain and gain["count"] >= LEAST_SEARCHES and gain["groups"] >= LEAST_USERS and gain["high"] < -1e-9)


def objections(metrics: dict[str, Any], live_tables: dict[str, dict[str, int]], may_shrink: set[str]) -> list[str]:
    found = [
        f"{claim} by {-gain['value']:.4f} (95% interval {-gain['high']:.4f} to {-gain['low']:.4f}, on {gain['count']:,}"
        " searches)"
        for claim, gain in _comparisons(metrics).items()
        if is_loss(gain)
    ]
    for name, checks in metrics["tables"].items():
        found += [f"{name} has {count:,} {fault}" for fault, count in checks.items() if count and fault != "rows"]
        before = live_tables.get(name, {}).get("rows", 0)
        if name not in may_shrink and before >= LEAST_ROWS_TO_COMPARE and checks["rows"] < before / 2:
            found.append(f"{name} has shrunk from {before:,} to {checks['rows']:,} rows")
    return found


def headline(metrics: dict[str, Any]) -> dict[str, float]:
    """The figures that `releases` keeps."""
    ranking, entities = ((metrics.get(part) or {}).get("systems", {}) for part in ("ranking", "entities"))
    figures = {
        "map_live": ranking.get("slate", {}).get("map"),
        "map_as_published": ranking.get("published", {}).get("map"),
        "map_logged": ranking.get("logged", {}).get("map"),
        "entity_mrr": entities.get("panel", {}).get("mrr"),
    }
    return {name: value for name, value in figures.items() if value is not None}
