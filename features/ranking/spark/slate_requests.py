"""Chooses which slates to make: what each user is likely to search again, and what everyone searches."""

from __future__ import annotations

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.infra.clock import DAY
from slatewise.infra.settings import Settings

HALF_LIFE = 14 * DAY
VOTERS = 8


def _on_nights(searches: DataFrame, nights: list[int]) -> DataFrame:
    """Repeat each search for every night that comes after it."""
    nightly = searches.withColumn("night", F.explode(F.array(*(F.lit(night).cast("long") for night in nights))))
    return nightly.where("time < night")


def _best(nightly: DataFrame, keys: list[str]) -> DataFrame:
    """Return each query's likelihood on a night, and the last list that the engine gave for it."""
    # Whole numbers add up the same in any order.
    weight = F.round(1e6 * F.pow(0.5, (F.col("night") - F.col("time")) / HALF_LIFE)).cast("long")
    last: Column = F.max_by("results", F.struct("listed", "time", "search_key"))
    return nightly.groupBy("night", *keys).agg(
        F.sum(weight).alias("likelihood"), last.alias("results"), F.max("time").alias("time")
    )


def _typical(nightly: DataFrame) -> DataFrame:
    """Return each query's likelihood on a night, and a recent list that no one visitor decides.

    Visitors are hashed into a few groups. Of their last lists, the one that shares most with the others wins.
    """
    voter = F.pmod(F.when(F.isnull("user_id"), F.col("search_key")).otherwise(F.xxhash64("user_id")), F.lit(VOTERS))
    votes = _best(nightly.withColumn("voter", voter), ["query", "voter"]).groupBy("night", "query")
    lists = votes.agg(
        F.sum("likelihood").alias("likelihood"), F.collect_list(F.struct("time", "results")).alias("votes")
    )

    def standing(vote: Column) -> Column:
        """Return a list's sort key: its overlap with the others, then its length, then its time.

        A list does not vote for itself, so length alone wins nothing.
        """
        size = F.coalesce(F.size(vote["results"]), F.lit(0))
        shared = F.transform("votes", lambda other: F.size(F.array_intersect(vote["results"], other["results"])))
        support = F.aggregate(F.array_compact(shared), -size, lambda total, more: total + more)
        return F.struct(support, size, vote["time"], vote["results"].alias("results"))

    return lists.select(
        "night", "query", "likelihood", F.array_max(F.transform("votes", standing))["results"].alias("results")
    )


def slate_requests(
    searches: DataFrame, settings: Settings, nights: list[int], needed: DataFrame | None = None
) -> DataFrame:
    """Return a request for each slate to make on each night, with that night as its `cutoff`.

    With `needed` (night, user_id, query), which must be of bounded size, return only the slates that it looks up.
    """

    def wanted(rows: DataFrame, *keys: str) -> DataFrame:
        return rows if needed is None else rows.join(F.broadcast(needed), list(keys), "left_semi")

    later_page = F.coalesce(F.col("first_position") > F.size("results"), F.lit(False))
    usable = searches.where((F.size(F.coalesce("results", activity.clicked_docs())) > 0) & ~later_page).select(
        *("user_id", "query", "time", "search_key"),
        F.col("results").isNotNull().alias("listed"),
        activity.engine_order().alias("results"),
    )
    # One shuffle by user serves both the sums and the ranks.
    identified = wanted(_on_nights(usable.where("user_id is not null"), nights), "night", "user_id").repartition(
        "user_id"
    )
    likeliest = Window.partitionBy("night", "user_id").orderBy(F.desc("likelihood"), "query")
    own = (
        _best(identified, ["user_id", "query"])
        .withColumn("rank", F.row_number().over(likeliest))
        .where(F.col("rank") <= settings.slate.per_user)
    )

    first_typed = searches.where("user_id is not null").groupBy("query", "user_id").agg(F.min("time").alias("time"))
    nth = F.row_number().over(Window.partitionBy("query").orderBy("time", "user_id"))
    common = (
        first_typed.withColumn("nth", nth)
        .where(F.col("nth") == settings.min_users)
        .select("query", F.col("time").alias("common_from"))
    )
    everyone = _typical(_on_nights(usable, nights)).join(common, "query", "inner").where("common_from < night")
    commonest = Window.partitionBy("night").orderBy(F.desc("likelihood"), "query")
    shared = everyone.withColumn("rank", F.row_number().over(commonest)).where(F.col("rank") <= settings.slate.shared)
    own, shared = wanted(own, "night", "user_id", "query"), wanted(shared, "night", "query")
    return own.unionByName(shared, allowMissingColumns=True).select(
        F.xxhash64("night", "user_id", "query").alias("search_key"),
        "user_id",
        (F.col("night") + DAY // 2).alias("time"),  # it will be read some time tomorrow, in a new session
        F.col("night").alias("cutoff"),
        "query",
        "results",
    )
