"""Whether a candidate may go live."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation.figures import Figure
from slatewise.infra.plan import Plan
from slatewise.infra.schemas import TABLES
from slatewise.ingest.traffic import FOR_GOOD

# A comparison on fewer searches or users than this says nothing.
LEAST_SEARCHES, LEAST_USERS = 30, 5
LEAST_ROWS_TO_COMPARE = 100
LEAST_EXPECTED = 5  # searches to judge; where fewer are expected, there may be none by chance
NEGLIGIBLE = 0.01  # two models that have learned from the same searches differ by this much MAP or MRR by chance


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


def _comparisons(metrics: dict[str, Any]) -> Iterator[tuple[str, Figure | None, float]]:
    """Each claim of a loss, its figure, and the loss that is let pass even where it is significant."""
    ranking, entities = metrics.get("ranking") or {}, metrics.get("entities") or {}
    systems, live = ranking.get("systems", {}), ranking.get("against_live_release", {})
    allowed = NEGLIGIBLE if metrics.get("same_searches_as_live") else 0
    yield "live MAP is below the logged order's", systems.get("slate", {}).get("gain"), 0
    yield "MAP as published is below the logged order's", systems.get("published", {}).get("gain"), 0
    yield "live MAP is below the live release's", live.get("live"), allowed
    yield "MAP as published is below the live release's", live.get("as_published"), allowed
    yield "entity MRR is below popularity's", entities.get("against_popularity"), 0
    yield "entity MRR is below the live release's", entities.get("against_live_release"), allowed
    for part in (ranking, entities):
        for figure, gain in part.get("last_step", {}).items():
            yield f"the last step of training lowered {figure}", gain, NEGLIGIBLE


def is_loss(gain: Figure | None, allowed: float = 0) -> bool:
    if not gain or gain["count"] < LEAST_SEARCHES or gain["groups"] < LEAST_USERS:
        return False
    return not (gain["high"] >= -1e-9 or gain["value"] >= -allowed)  # so NaN is a loss


def objections(metrics: dict[str, Any]) -> list[str]:
    """Significant losses, and faults in the tables."""
    losses = [
        f"{claim} by {-gain['value']:.4f} (95% interval {-gain['high']:.4f} to {-gain['low']:.4f}, on {gain['count']:,}"
        " searches)"
        for claim, gain, allowed in _comparisons(metrics)
        if gain and is_loss(gain, allowed)
    ]
    return losses + [
        f"{name} has {count:,} {fault}"
        for name, checks in metrics["tables"].items()
        for fault, count in checks.items()
        if count and fault != "rows"
    ]


def missing_figures(metrics: dict[str, Any], plan: Plan, live_metrics: dict[str, Any], live: Plan) -> list[str]:
    """The figures that the live release has and the candidate lacks, unless too few searches were held out for one."""
    scale = plan.gate_searches / live.gate_searches if live.gate_searches else 1
    ours, theirs = headline(metrics), headline(live_metrics)
    return [
        f"there is no {label} to judge it by, though the live release has one ({FOR_GOOD})"
        for figure, part, label in (("map_live", "ranking", "MAP"), ("entity_mrr", "entities", "entity MRR"))
        if figure in theirs
        and figure not in ours
        and (not metrics[part] or not plan.gate_searches or scale * live_metrics[part]["searches"] >= LEAST_EXPECTED)
    ]


def sizes(read: Callable[[str], DataFrame]) -> dict[str, int]:
    """The rows that a release has for users and queries, given its tables by name."""
    slates = F.when(F.isnull("user_id"), "shared slates").otherwise("personal slates")
    named = (read(name).select(F.lit(name)) for name in ("user_profiles", "query_entities"))
    every = reduce(DataFrame.union, named, read("slates").select(slates.alias("name")))
    return {name: count for name, count in every.groupBy("name").count().collect()}


def halved(ours: dict[str, int], plan: Plan, theirs: dict[str, int], live: Plan) -> list[str]:
    """What has under half of the live release's rows, after allowing for settings that ask for fewer."""
    limits = plan.limits | live.limits
    days = len(live.days.keys() & plan.days.keys()) / len(live.days) if live.days else 1
    as_common = plan.limits["min_users"] <= limits["min_users"]

    def share(limit: str) -> float:
        return min(1, plan.limits[limit] / max(limits[limit], 1))

    expected = {
        "user_profiles": 1,
        "personal slates": share("per_user"),
        "shared slates": share("shared") * as_common,
        "query_entities": share("panel") * as_common,
    }
    return [
        f"{name} has shrunk from {before:,} to {ours.get(name, 0):,} rows ({FOR_GOOD})"
        for name, before in sorted(theirs.items())
        if before >= LEAST_ROWS_TO_COMPARE and ours.get(name, 0) < before * days * expected[name] / 2
    ]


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
