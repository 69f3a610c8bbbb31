"""Which slates to make: what each user is likely to search again, and what everyone searches."""

from __future__ import annotations

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from features import activity
from features.kernel.history import DAY
from infra.settings import Settings

HALF_LIFE = 14 * DAY


def _best(searches: DataFrame, keys: list[str]) -> DataFrame:
    """Each query's likelihood on a night, and the last list that the engine gave for it."""
    earlier = searches.where(
        (F.col("time") < F.col("night")) & (F.size(F.coalesce("results", activity.clicked_docs())) > 0)
    )
    # Whole numbers add up the same in any order.
    weight = F.round(1e6 * F.pow(0.5, (F.col("night") - F.col("time")) / HALF_LIFE)).cast("long")
    last: Column = F.max_by(activity.engine_order(), F.struct(F.col("results").isNotNull(), "time", "search_key"))
    return earlier.groupBy("night", *keys).agg(F.sum(weight).alias("likelihood"), last.alias("results"))


def slate_requests(
    searches: DataFrame, settings: Settings, nights: list[int], needed: DataFrame | None = None
) -> DataFrame:
    """Requests whose `cutoff` is a night; with `needed` (night, user_id, query), only those that it looks up."""
    nightly = searches.withColumn("night", F.explode(F.array(*(F.lit(night).cast("long") for night in nights))))
    known = nightly.where("user_id is not null")
    if needed is not None:
        known = known.join(needed, ["night", "user_id"], "left_semi")
    likeliest = Window.partitionBy("night", "user_id").orderBy(F.desc("likelihood"), "query")
    own = (
        _best(known, ["user_id", "query"])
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
    everyone = _best(nightly.join(common, "query", "inner").where("common_from < night"), ["query"])
    commonest = Window.partitionBy("night").orderBy(F.desc("likelihood"), "query")
    shared = everyone.withColumn("rank", F.row_number().over(commonest)).where(F.col("rank") <= settings.slate.shared)
    if needed is not None:
        own, shared = (
            own.join(needed, ["night", "user_id", "query"], "left_semi"),
            shared.join(needed, ["night", "query"], "left_semi"),
        )
    return own.unionByName(shared, allowMissingColumns=True).select(
        F.xxhash64("night", "user_id", "query").alias("search_key"),
        "user_id",
        (F.col("night") + DAY // 2).alias("time"),  # it will be read some time tomorrow, in a new session
        F.col("night").alias("cutoff"),
        "query",
        "results",
    )
