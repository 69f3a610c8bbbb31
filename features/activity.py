"""The log as features read it: one row for each search, with its clicks. Times are epoch microseconds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import reduce

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from slatewise.infra.clock import SESSION_GAP
from slatewise.infra.search_columns import CLICK_COLUMNS, REQUEST_COLUMNS, SEARCH_COLUMNS, SearchColumn
from slatewise.infra.settings import Traffic

# An id is taken to be shared by many people when it makes this share of a day's searches.
SHARED_SHARE, SHARED_LEAST, SHARED_AMONG = 0.2, 50, 20
VIEWS_PER_SEARCH = 10  # in the limit for a crawler
_OF_CLICK = ("time", "doc_id", "entity_id", "dwell_seconds", "grade", "value", "position")


def _declared(rows: DataFrame, columns: Iterable[SearchColumn]) -> DataFrame:
    """Add as nulls those of these columns that were declared after the rows were stored."""
    return rows.withColumns({c.name: F.lit(None).cast(c.sql_type) for c in columns if c.name not in rows.columns})


def odd_traffic(searches: DataFrame, clicks: DataFrame, traffic: Traffic, views: DataFrame | None = None) -> DataFrame:
    """Return (user_id, day, searches, crawler) for the ids that, on that day, are crawlers or shared by many."""
    unlisted = clicks.where("search_key is null").select("user_id", "day")
    rows = searches.select("user_id", "day").union(unlisted).withColumn("viewed", F.lit(False))
    rows = rows if views is None else rows.union(views.select("user_id", "day", F.lit(True)))
    daily = rows.groupBy("user_id", "day").agg(
        F.count_if(~F.col("viewed")).alias("searches"), F.count_if("viewed").alias("views")
    )
    days = daily.groupBy("day").agg(F.sum("searches").alias("all"), F.count("*").alias("ids"))
    named = F.lower("user_id").isin([name.lower() for name in traffic.anonymous_ids])
    shared = (F.col("searches") > SHARED_SHARE * F.col("all")) & (F.col("ids") >= SHARED_AMONG)
    crawler = F.greatest("searches", F.col("views") / VIEWS_PER_SEARCH) > traffic.max_daily_searches
    busy = daily.where(F.col("user_id").isNotNull() & (named | crawler | (F.col("searches") >= SHARED_LEAST)))
    odd = busy.join(F.broadcast(days), "day", "inner").where(named | shared | crawler)
    return odd.select("user_id", "day", "searches", (crawler & ~named).alias("crawler"))


@dataclass(frozen=True)
class CleanLog:
    """The rows of `clean/searches`, `clean/clicks` and `clean/views` that a release may learn from."""

    searches: DataFrame
    clicks: DataFrame
    views: DataFrame | None = None

    def each(self, change: Callable[[DataFrame], DataFrame]) -> CleanLog:
        return CleanLog(change(self.searches), change(self.clicks), None if self.views is None else change(self.views))

    def where(self, condition: Column) -> CleanLog:
        return self.each(lambda rows: rows.where(condition))

    def people(self, odd: DataFrame) -> CleanLog:
        """Drop the crawlers' rows and null the shared user ids. `odd` comes from `odd_traffic`."""

        def vetted(rows: DataFrame) -> DataFrame:
            marked = rows.join(F.broadcast(odd.drop("searches")), ["user_id", "day"], "left")
            kept = marked.where(~F.col("crawler").eqNullSafe(True))
            return kept.withColumn("user_id", F.when(F.isnull("crawler"), F.col("user_id"))).drop("crawler")

        return self.each(vetted)

    def concerning(self, rows: DataFrame, since: date, users: DataFrame) -> DataFrame:
        """Narrow rows of the log to all from `since` on, and the whole history of `users` and those active then."""
        recent = self.where(F.col("day") >= since)
        active = (some for some in (recent.searches, recent.clicks, recent.views, users) if some is not None)
        wanted = reduce(DataFrame.union, (some.select("user_id") for some in active))
        anonymous = F.isnull("user_id") & (F.col("day") >= since - timedelta(1))
        return rows.join(wanted.distinct(), "user_id", "left_semi").select(rows.columns).union(rows.where(anonymous))

    def activity(self, unlisted: bool = True) -> DataFrame:
        """Return one row for each search, with its clicks.

        `unlisted` says whether any click lacks its search. Such clicks become searches with null `results`.
        """
        clicks = _declared(self.clicks, CLICK_COLUMNS).withColumn("time", F.unix_micros("time"))
        gathered = F.sort_array(F.collect_list(F.struct(*_OF_CLICK))).alias("clicks")
        listed = self.searches.withColumn("time", F.unix_micros("time")).join(
            clicks.where("search_key is not null").groupBy("search_key").agg(gathered), "search_key", "left"
        )
        declared, of_clicks = ([each.name for each in columns] for columns in (SEARCH_COLUMNS, CLICK_COLUMNS))
        rows = _declared(listed, SEARCH_COLUMNS).select(
            "search_key", "user_id", "time", "day", "query", "results", "first_position", "clicks", *declared
        )
        if not unlisted:
            return rows
        # Clicks by one user under one query, with no long pause, are one search.
        same = ["user_id", "query", "search_id", "day", "visitor"]
        alone = clicks.where("search_key is null").withColumn("visitor", F.when(F.isnull("user_id"), F.col("time")))
        order = Window.partitionBy(*same).orderBy("time")
        runs = alone.withColumn("pause", F.col("time") - F.lag("time").over(order) > SESSION_GAP)
        runs = runs.withColumn("run", F.count_if("pause").over(order.rangeBetween(Window.unboundedPreceding, 0)))
        given = (F.max(name).alias(name) for name in of_clicks)
        made = runs.groupBy(*same, "run").agg(F.min("time").alias("time"), *given, gathered)
        made = made.select(
            F.xxhash64("user_id", "query", "search_id", "time").alias("search_key"),
            F.coalesce("query", F.lit("")).alias("query"),
            *("user_id", "time", "day", *of_clicks, "clicks"),
        )
        return rows.unionByName(made, allowMissingColumns=True)


def query_counts(searches: DataFrame) -> DataFrame:
    """Return (query, people, searches). All visitors with no id count as one person, since they may be one."""
    return searches.groupBy("query").agg(
        F.countDistinct(F.xxhash64("user_id")).alias("people"), F.count("*").alias("searches")
    )


def common_from(searches: DataFrame, column: str, min_users: int) -> DataFrame:
    """Return each value of a column with `common_from`, the time at which the last of `min_users` people typed it."""
    first_typed = searches.where("user_id is not null").groupBy(column, "user_id").agg(F.min("time").alias("time"))
    nth = F.row_number().over(Window.partitionBy(column).orderBy("time", "user_id"))
    common = first_typed.withColumn("nth", nth).where(F.col("nth") == min_users)
    return common.select(column, F.col("time").alias("common_from"))


def without_rare_queries(searches: DataFrame, until: int, min_users: int) -> DataFrame:
    """Replace each query that too few people had typed before `until` with one that is no query and has no words."""
    common = query_counts(searches.where(F.col("time") < until)).where(F.col("people") >= min_users)
    marked = searches.join(common.select("query", F.lit(True).alias("common")), "query", "left")
    return marked.withColumn("query", F.when(F.col("common"), F.col("query")).otherwise(" ")).drop("common")


def visitor(key: str = "search_key") -> Column:
    """Return a number for a row's user. A row with no user id is a user of its own, numbered by `key`."""
    return F.when(F.isnull("user_id"), F.col(key)).otherwise(F.xxhash64("user_id"))


def engine_order() -> Column:
    """Return the results in the engine's order: `engine_results` where logged, else as they were shown."""
    return F.coalesce("engine_results", "results")


def clicked_docs() -> Column:
    return F.array_compact(F.col("clicks.doc_id"))


def rankable() -> Column:
    """Return the condition that a search can train a ranker: it has a click, and the user did not sort its list."""
    return has_a_click() & F.isnull("sort")


def has_a_click() -> Column:
    """Return the condition that a search has a click among several results, or could once it is given candidates."""
    listed = (F.size(engine_order()) > 1) & F.arrays_overlap(engine_order(), clicked_docs())
    return F.coalesce(listed, F.isnull("results") & (F.col("query") != "") & (F.size(clicked_docs()) > 0), F.lit(False))


def sampled(share: float, seed: int) -> Column:
    """Return the condition that a search is in a repeatable random sample of this share."""
    return F.pmod(F.xxhash64("search_key", F.lit(seed)), F.lit(1 << 30)) < share * (1 << 30)


def as_requests(searches: DataFrame, *extra: Column | str) -> DataFrame:
    """Turn logged searches into requests whose cutoff is their own time.

    `shown` is the order that the user saw, where the log has the engine's order apart from it.
    """
    shown = F.when(F.col("engine_results").isNotNull(), F.col("results")).alias("shown")
    return searches.withColumn("shuffled", F.col("shuffled") & F.isnull("engine_results")).select(
        "search_key",
        "user_id",
        "time",
        F.col("time").alias("cutoff"),
        "query",
        engine_order().alias("results"),
        shown,
        "first_position",
        *(column.name for column in REQUEST_COLUMNS),
        *extra,
    )
