"""Decides whether a candidate release may go live."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation.results import (
    LESS,
    EntityResult,
    Evaluation,
    Figure,
    RankingResult,
    TableCheck,
)
from slatewise.infra.plan import Plan
from slatewise.infra.schemas import TABLES
from slatewise.ingest.traffic import USUAL_FROM_HINT

# A comparison on fewer searches or users than this says nothing.
LEAST_SEARCHES, LEAST_USERS = 30, 5
LEAST_ROWS_TO_COMPARE = 100
LEAST_EXPECTED = 5  # searches to judge; where fewer are expected, there may be none by chance
SKEW = 4.0
TOLERATED = 0.005  # a release is refused when it surely loses more than this share of clicks, or this MRR
NEGLIGIBLE = 0.01  # two models that have learned from the same searches differ by this share of clicks, or this MRR


def check_table(name: str, rows: DataFrame) -> TableCheck:
    """Count a staged table's rows, and those with a repeated key, a null or a number that is not finite."""
    table = TABLES[name]
    null = F.greatest(F.lit(False), *(F.isnull(column) for column in table.columns if column not in table.nullable))
    numbers = [
        F.col(c) if kind.startswith("array") else F.array(c)
        for c, (kind, _) in table.columns.items()
        if "float" in kind or "double" in kind
    ]
    bad_number = F.greatest(
        F.lit(False), *(F.exists(values, lambda v: F.isnull(v) | F.isnan(v) | (F.abs(v) > 1e30)) for values in numbers)
    )
    count, keys, nulls, bad_numbers = rows.agg(
        F.count("*"), F.countDistinct(F.struct(*table.key)), F.count_if(null), F.count_if(bad_number)
    ).collect()[0]
    return TableCheck(rows=count, repeated_keys=count - keys, nulls=nulls, not_finite=bad_numbers)


def _comparisons(found: Evaluation) -> Iterator[tuple[str, Figure | None, bool, str]]:
    """Yield each claim of a loss, its figure, whether the figure bears it out, and the figure's format."""
    ranking, entities = found.ranking or RankingResult(), found.entities or EntityResult()
    for name, paths in (("engine's order", ranking.against_engine), ("live release", ranking.against_live_release)):
        for path, gain in paths:
            yield f"the {path} would get {LESS[ranking.objective]} than the {name}", gain, loses_clicks(gain), ".1%"
    for loss, paths in ranking.sales_checks.items():
        for path, gain in paths:
            yield f"the {path} would get {loss}", gain, loses_clicks(gain), ".1%"
    popularity, live = entities.against_popularity, entities.against_live_release
    yield "entity MRR is below popularity's", popularity, is_loss(popularity), ".4f"
    allowed = NEGLIGIBLE if found.same_searches_as_live else 0
    yield "entity MRR is below the live release's", live, is_loss(live, allowed, TOLERATED), ".4f"
    # These are many, and each moves by chance. A step that has gone wrong loses far more.
    for part, form in ((ranking, ".1%"), (entities, ".4f")):
        for figure, gain in part.last_step.items():
            yield f"the last step of training lowered {figure}", gain, is_loss(gain, beyond=NEGLIGIBLE), form


def is_loss(gain: Figure | None, allowed: float = 0, beyond: float = 0) -> bool:
    """Return whether a gain is below `-allowed` and its whole interval below `-beyond`, on enough searches."""
    if not gain or gain.count < LEAST_SEARCHES or gain.groups < LEAST_USERS:
        return False
    return not (gain.high >= -beyond - 1e-9 or gain.value >= -allowed)  # so NaN is a loss


def loses_clicks(gain: Figure | None) -> bool:
    """Return whether a relative gain in clicks is surely a loss of more than is tolerated.

    On a log of the other order, most searches show a small loss and a rare one a large gain. A small sample may hold
    none of those, so the interval's upper side is widened, by less as more users saw a difference.
    """
    if not gain:
        return False
    wider = 1 + SKEW / max(gain.differing or gain.groups, 1) ** 0.5
    return is_loss(gain.model_copy(update={"high": gain.value + wider * (gain.high - gain.value)}), beyond=TOLERATED)


def objections(found: Evaluation) -> list[str]:
    """Return the significant losses, and the faults in the weights and the tables."""
    losses = [
        f"{claim}, by {-gain.value:{form}} (95% interval {-gain.high:{form}} to {-gain.low:{form}}, on {gain.count:,}"
        " searches)"
        for claim, gain, is_true, form in _comparisons(found)
        if gain and is_true
    ]
    faults = [
        f"{name} has {count:,} {fault}"
        for name, check in found.tables.items()
        for fault, count in check.model_dump(by_alias=True, exclude={"rows"}).items()
        if count
    ]
    return [f"the {name} has weights that are not finite" for name in found.not_finite] + losses + faults


def missing_figures(ours: Evaluation, plan: Plan, theirs: Evaluation, live: Plan) -> list[str]:
    """Name the figures that the live release has and the candidate lacks, unless too few searches were held out."""
    scale = plan.test_searches / live.test_searches if live.test_searches else 1
    figures = (
        ("map_live", "ranking figure", ours.ranking, theirs.ranking),
        ("entity_mrr", "entity MRR", ours.entities, theirs.entities),
    )
    return [
        f"there is no {label} to judge it by, though the live release has one ({USUAL_FROM_HINT})"
        for figure, label, part, live_part in figures
        if live_part
        and figure in theirs.headline().keys() - ours.headline().keys()
        and (not part or not plan.test_searches or scale * live_part.searches >= LEAST_EXPECTED)
    ]


def sizes(read: Callable[[str], DataFrame]) -> dict[str, int]:
    """Count a release's profiles, slates of each kind and panel rows, given a reader of its tables by name."""
    slates = F.when(F.isnull("user_id"), "shared slates").otherwise("personal slates")
    named = (read(name).select(F.lit(name)) for name in ("user_profiles", "query_entities"))
    every = reduce(DataFrame.union, named, read("slates").select(slates.alias("name")))
    return {name: count for name, count in every.groupBy("name").count().collect()}


def shrunk_tables(ours: dict[str, int], plan: Plan, theirs: dict[str, int], live: Plan) -> list[str]:
    """Name the tables with under half of the live release's rows, allowing for settings that ask for fewer."""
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
        f"{name} has shrunk from {before:,} to {ours.get(name, 0):,} rows ({USUAL_FROM_HINT})"
        for name, before in sorted(theirs.items())
        if before >= LEAST_ROWS_TO_COMPARE and ours.get(name, 0) < before * days * expected[name] / 2
    ]
