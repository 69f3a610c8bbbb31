"""Chooses which slates to make: what each user is likely to search again, and what everyone searches.

Filters and pages give one query several lists. Each is ranked as it was shown, and `scoring/slates.py` merges them.
"""

from __future__ import annotations

from collections.abc import Callable

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.infra.clock import DAY
from slatewise.infra.settings import Settings

HALF_LIFE = 14 * DAY
VOTERS = 8
OWN_LISTS, SHARED_LISTS, MOST_RESULTS = 8, 200, 2000  # looked at for one slate; and in it
_OWN, _SHARED = ["user_id", "query", "market"], ["query", "market"]
LEAST_NEW = 0.25  # the share of a list that must be new to a slate, for it to be added


def _on_nights(searches: DataFrame, nights: list[int]) -> DataFrame:
    """Repeat each search for every night that comes after it."""
    nightly = searches.withColumn("night", F.explode(F.array(*(F.lit(night).cast("long") for night in nights))))
    return nightly.where("time < night")


def _covering(lists: Column) -> Column:
    """Return the first of these lists, and each later one that adds enough results to those before it."""

    def add(chosen: Column, more: Column) -> Column:
        known = F.flatten(chosen["results"])
        new = F.size(F.array_except(more["results"], known))
        is_useful = (new >= LEAST_NEW * F.size(more["results"])) & (F.size(known) < MOST_RESULTS)
        return F.when(is_useful, F.array_append(chosen, more)).otherwise(chosen)

    return F.aggregate(F.slice(lists, 2, SHARED_LISTS), F.slice(lists, 1, 1), add)


def _sets(nightly: DataFrame, keys: list[str], standing: Column) -> DataFrame:
    """Return each set of results that a slate's searches got, with their `weight` and their latest `list`.

    `standing` is an aggregate over those searches. It orders a slate's sets, after first pages have been put first.
    """
    latest = F.max_by(F.struct("results", "pinned", "attributes", "is_first_page"), F.struct("time", "search_key"))
    return nightly.groupBy("night", *keys, F.xxhash64(F.sort_array("results")).alias("set")).agg(
        F.sum("weight").alias("weight"),
        F.struct(F.max("listed"), F.max("is_first_page"), standing, F.max("search_key")).alias("standing"),
        latest.alias("list"),
    )


def _slates(sets: DataFrame, keys: list[str], likelihood: Column, most: int) -> DataFrame:
    """Return each slate's `likelihood`, which is an aggregate over its sets, and its best `lists`."""
    lists = F.slice(F.sort_array(F.collect_list(F.struct("standing", "list")), asc=False)["list"], 1, most)
    return sets.groupBy("night", *keys).agg(likelihood.alias("likelihood"), lists.alias("lists"))


def _with_usual_list(own: DataFrame, shared: DataFrame) -> DataFrame:
    """Add everyone's usual list to the own lists of a user who may have seen only part of it, or only a later page."""
    keys, first = ["night", "query", "market"], F.col("lists")[0]
    both = own.join(shared.select(*keys, first.alias("usual")), keys, "left")
    in_part = F.arrays_overlap(F.flatten("lists.results"), "usual.results") | ~first["is_first_page"]
    more = F.when(in_part & F.isnotnull("usual"), F.array_append("lists", F.col("usual"))).otherwise(F.col("lists"))
    return both.withColumn("lists", more).drop("usual")


def slate_requests(
    searches: DataFrame,
    settings: Settings,
    nights: list[int],
    keep: Callable[[DataFrame], DataFrame],
    needed: DataFrame | None = None,
) -> DataFrame:
    """Return a request for each list of each slate to make on each night, with that night as its `cutoff`.

    `keep` caches a frame. With `needed` (night, user_id, query), which must be of bounded size, return only the slates
    that it looks up.
    """

    def wanted(rows: DataFrame, *keys: str) -> DataFrame:
        return rows if needed is None else rows.join(F.broadcast(needed), list(keys), "left_semi")

    later_page = F.coalesce(F.col("first_position") > F.size("results"), F.lit(False))
    has_results = F.size(F.coalesce("results", F.when(F.col("query") != "", activity.clicked_docs()))) > 0
    usable = searches.where(has_results & F.isnull("sort")).select(
        *("user_id", "query", "time", "search_key", "pinned", "attributes"),
        F.coalesce("market", F.lit("")).alias("market"),
        F.col("results").isNotNull().alias("listed"),
        (~later_page).alias("is_first_page"),
        activity.engine_order().alias("results"),
    )
    # Whole numbers add up the same in any order.
    weight = F.round(1e6 * F.pow(0.5, (F.col("night") - F.col("time")) / HALF_LIFE)).cast("long")
    nightly = _on_nights(usable, nights).withColumn("weight", weight)

    # One shuffle by user serves the sums and the ranks.
    identified = wanted(nightly.where("user_id is not null"), "night", "user_id").repartition("user_id")
    likeliest = Window.partitionBy("night", "user_id").orderBy(F.desc("likelihood"), "query", "market")
    own = (
        _slates(_sets(identified, _OWN, F.max("time")), _OWN, F.sum("weight"), OWN_LISTS)
        .withColumn("rank", F.row_number().over(likeliest))
        .where(F.col("rank") <= settings.slate.per_user)
    )

    common = activity.common_from(searches, "query", settings.min_users)
    # Having no query gives nobody away.
    public = nightly.join(common, "query", "left").where("common_from < night or query = ''")
    # Visitors are hashed into a few groups, and each group has one vote, so that no one visitor decides.
    voter = F.pmod(activity.visitor(), F.lit(VOTERS))
    votes = F.bit_count(F.bit_or(F.pow(2, voter).cast("int"))) * F.max("weight")
    commonest = Window.partitionBy("night").orderBy(F.desc("likelihood"), "query", "market")
    slate = Window.partitionBy("night", *_SHARED)
    ranks = {"rank": F.row_number().over(slate.orderBy(F.desc("standing"))), "all": F.sum("weight").over(slate)}
    best = _sets(public, _SHARED, votes).withColumns(ranks).where(F.col("rank") <= SHARED_LISTS)
    shared = (
        _slates(best, _SHARED, F.max("all"), SHARED_LISTS)
        .withColumn("rank", F.row_number().over(commonest))
        .where(F.col("rank") <= settings.slate.shared)
    )

    shared = keep(wanted(shared, "night", "query"))
    both = _with_usual_list(wanted(own, "night", "user_id", "query"), shared).unionByName(shared, True)
    lists = both.withColumn("lists", _covering(F.col("lists"))).select(
        "*", F.posexplode_outer("lists").alias("number", "list")
    )
    return lists.select(
        F.xxhash64("night", "user_id", "query", "market", "number").alias("search_key"),
        "user_id",
        (F.col("night") + DAY // 2).alias("time"),  # it will be read some time tomorrow, in a new session
        F.col("night").alias("cutoff"),
        "query",
        F.nullif("market", F.lit("")).alias("market"),
        "list.results",
        "list.attributes",
        # A result that was pinned in any of the lists stays out of the slate, so it is never moved.
        F.array_distinct(F.flatten(F.array_compact("lists.pinned"))).alias("pinned"),
        F.when(F.size("lists") > 1, F.col("number")).alias("list_number"),
    )
