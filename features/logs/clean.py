"""From parsed events to the rows of `clean/`. Times here are epoch microseconds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from features.kernel.history import DAY, SECOND, SESSION_GAP
from features.logs.shape import CLICK, DOCUMENT, EVENT
from infra.plan import Ledger
from infra.settings import Settings

CLOCK_SKEW = 5 * SECOND
_OF_CLICK = [name for name, _ in CLICK]


def day_of(time: Column | str, zone: str) -> Column:
    return F.to_date(F.from_utc_timestamp(F.timestamp_micros(time), zone))


def keyed(rows: DataFrame, log: str, zone: str) -> DataFrame:
    """Events with their provenance. The key is made from content, so a repeated row repeats it."""
    plain = [name for name, _ in EVENT if name != "document"]
    # xxhash64 passes over nulls, so each value is followed by whether it was one.
    content = [part for name in plain for part in (F.col(name), F.isnull(name))]
    unused = F.when(F.col("kind") == "unused", F.struct("file", "line"))
    key = F.xxhash64("kind", *content, F.to_json("document"), unused)
    day = F.when(F.col("kind").isin("search", "impression", "click"), day_of("time", zone))
    return rows.withColumns({"log": F.lit(log), "key": key, "day": day})


def from_one(events: DataFrame, zero_based: Sequence[str]) -> DataFrame:
    """Positions from 1, given the logs that count from 0."""
    if not zero_based:
        return events
    shift = F.col("log").isin(*zero_based).cast("int")
    clicks = F.transform("clicks", lambda click: click.withField("position", click["position"] + shift))
    return events.withColumns({"position": F.col("position") + shift, "clicks": clicks})


def _nearest(rows: DataFrame, anchors: DataFrame, keys: list[str], before: int, after: int) -> DataFrame:
    """Give each row the `anchor` with its keys that is nearest in time, within these bounds.

    A sort and a scan, not a join: ids that repeat cannot multiply rows.
    """
    marked = anchors.select(*keys, "time", F.struct("time", "anchor").alias("mark"))
    both = rows.unionByName(marked, allowMissingColumns=True)

    def last(order: Column) -> Column:
        window = Window.partitionBy(*keys).orderBy(order, F.col("mark").asc_nulls_last())
        return F.last("mark", ignorenulls=True).over(window.rowsBetween(Window.unboundedPreceding, 0))

    near = both.withColumns({"earlier": last(F.asc("time")), "later": last(F.desc("time"))}).where("mark is null")
    since, until = F.col("time") - F.col("earlier.time"), F.col("later.time") - F.col("time")
    skewed = (until <= CLOCK_SKEW) & (until < since)
    anchor = F.when(skewed, F.col("later.anchor")).when(since <= before, F.col("earlier.anchor"))
    return near.select(*rows.columns, anchor.when(until <= after, F.col("later.anchor")).alias("anchor"))


def identified(events: DataFrame) -> DataFrame:
    """A search that the log gave no id is named after its content."""
    made = F.when(F.col("kind") == "search", F.lower(F.hex("key")))
    return events.withColumn("search_id", F.coalesce("search_id", made))


def with_owners(events: DataFrame) -> DataFrame:
    """A UBI query names no user, so it takes the one that its events name."""
    same_search = Window.partitionBy(F.coalesce("search_id", F.hex("key")))
    return events.withColumn("user_id", F.coalesce("user_id", F.min("user_id").over(same_search)))


def join_pages(events: DataFrame) -> DataFrame:
    """Give a later page, and its clicks, the id of the first page of the same search."""
    pages = (
        events.where("kind = 'search'")
        .groupBy("search_id", "user_id")
        .agg(
            F.min("time").alias("time"),
            F.min("query").alias("query"),
            F.min(F.coalesce("position", F.lit(1))).alias("first"),
            F.max(F.coalesce("position", F.lit(1)) + F.size("results") - 1).alias("last"),
        )
    )
    first = pages.where("first = 1").withColumn("anchor", F.struct("search_id", "last"))
    later = _nearest(pages.where("first > 1 and user_id is not null"), first, ["user_id", "query"], SESSION_GAP, 0)
    renamed = later.where("first > anchor.last").select(
        "search_id", "user_id", F.col("anchor.search_id").alias("whole")
    )
    joined = events.join(renamed, ["search_id", "user_id"], "left")
    return joined.withColumn("search_id", F.coalesce("whole", "search_id")).drop("whole")


def searches(events: DataFrame) -> DataFrame:
    """One row for each search, from its parts. `clicks` are those that the parts themselves carried."""
    parts = events.where("kind in ('search', 'impression')").repartition("search_id")
    order = Window.partitionBy("search_id", "user_id").orderBy("time", "key")
    so_far = order.rowsBetween(Window.unboundedPreceding, -1)
    logged = F.col("kind") == "search"
    # An id that comes back a day later, or with another query, names another search.
    reused = (F.col("time") - F.lag("time").over(order) > DAY) | (
        logged & (F.col("query") != F.last(F.when(logged, F.col("query")), True).over(so_far))
    )
    parts = parts.withColumns({"repeat": F.col("key").eqNullSafe(F.lag("key").over(order)), "reused": reused})
    use = F.count_if("reused").over(order.rowsBetween(Window.unboundedPreceding, 0))
    parts = parts.where("not repeat").withColumn("use", use)

    listed = F.size("results") > 0
    place = F.coalesce("position", F.when(logged, 1).otherwise(2**31 - 1))
    part = F.struct(place.alias("position"), "time", "results")
    clicks = F.transform("clicks", lambda click: click.withField("time", F.col("time")))
    whole = (
        parts.withColumn("clicks", clicks)
        .groupBy("search_id", "user_id", "use")
        .agg(
            F.coalesce(F.min(F.when(logged, F.col("time"))), F.min("time")).alias("time"),
            F.coalesce(F.min(F.when(logged, F.col("query"))), F.min("query"), F.lit("")).alias("query"),
            F.sort_array(F.collect_list(F.when(listed & logged, part))).alias("lists"),
            F.sort_array(F.collect_list(F.when(listed & ~logged, part))).alias("impressions"),
            F.flatten(F.collect_list("clicks")).alias("clicks"),
            *(F.max(name).alias(name) for name in ("session_id", "entities", "engine_results", "variant")),
        )
    )
    shown = F.when(F.size("lists") > 0, F.col("lists")).otherwise(F.col("impressions"))
    return whole.select(
        "search_id",
        F.xxhash64("search_id", "user_id", "time", "query").alias("search_key"),
        "user_id",
        "session_id",
        "time",
        "query",
        F.array_distinct(F.flatten(shown["results"])).alias("results"),
        (F.size(F.array_distinct(F.flatten(shown["results"]))) < F.size(F.flatten(shown["results"]))).alias(
            "listed_twice"
        ),
        F.coalesce(F.get("lists", 0)["position"], F.lit(1)).alias("first_position"),
        "entities",
        F.array_distinct("engine_results").alias("engine_results"),
        "variant",
        "clicks",
    )


def _attach(clicks: DataFrame, searches: DataFrame) -> DataFrame:
    """Find each click's search: by id and user, by id alone, or where it has no id by user and query."""
    anchors = searches.withColumn("anchor", F.col("search_key"))
    own = _nearest(clicks.where("search_id is not null"), anchors, ["search_id", "user_id"], DAY, DAY)
    other = _nearest(own.where("anchor is null").drop("anchor"), anchors, ["search_id"], DAY, DAY)
    typed = clicks.where("search_id is null and query is not null")
    by_query = _nearest(typed, anchors, ["user_id", "query"], SESSION_GAP, CLOCK_SKEW)
    found = own.where("anchor is not null").union(other).union(by_query).withColumnRenamed("anchor", "search_key")
    return found.unionByName(clicks.where("search_id is null and query is null"), allowMissingColumns=True)


def clicks(events: DataFrame, searches: DataFrame, separate: bool) -> DataFrame:
    """Every click. `search_key` is null for one whose search is not in the log.

    `separate` says whether any click came as a row of its own.
    """
    inherited = ("search_id", "user_id", "query", "variant")
    lists = ("results", "entities", "first_position")
    carried = searches.select("search_key", *inherited, *lists, F.explode("clicks").alias("click"))
    rows = carried.select("search_key", *inherited, *lists, "click.*")
    if separate:
        alone = events.where("kind = 'click'").dropDuplicates(["key"])
        alone = alone.select(*inherited, "time", F.col("clicks")[0].alias("click"))
        of_search = searches.select("search_key", F.struct(*inherited, *lists, "time").alias("search"))
        joined = _attach(alone, searches).join(of_search, "search_key", "left")
        apart = joined.select(
            "search_key",
            *(F.coalesce(f"search.{name}", name).alias(name) for name in inherited),
            *(f"search.{name}" for name in lists),
            "click.*",
            F.greatest("time", "search.time").alias("time"),  # no click counts from before its search
        )
        # A click that both logs hold is one click, and its own row says more about it.
        told = apart.select("search_key", F.coalesce("doc_id", "entity_id").alias("item"))
        rows = rows.withColumn("item", F.coalesce("doc_id", "entity_id"))
        rows = rows.join(told, ["search_key", "item"], "left_anti").drop("item").unionByName(apart)
    in_list = F.nullif(F.array_position("results", F.col("doc_id")), F.lit(0)) + F.col("first_position") - 1
    in_panel = F.nullif(F.array_position("entities", F.col("entity_id")), F.lit(0))
    placed = rows.withColumns(
        {
            "position": F.coalesce(in_list, in_panel, "position").cast("int"),
            "shown": F.coalesce(in_list, in_panel).isNotNull(),
        }
    )
    return placed.select("search_id", "search_key", "user_id", "time", "query", *_OF_CLICK, "shown", "variant")


def derive(
    events: DataFrame, ledger: Ledger, settings: Settings, keep: Callable[[DataFrame], DataFrame]
) -> tuple[DataFrame, DataFrame]:
    """Searches and clicks. Steps that the files' accounts show to be needless are left out."""
    declared = {log.path: log.first_position for log in settings.logs}
    zero_based = {log for log, first in declared.items() if first == 0}
    zero_based |= {log for log in ledger.any("position_zero") if declared.get(log) is None}
    events = identified(from_one(events, sorted(zero_based)))
    events = with_owners(events) if any(log.format == "ubi" and log.user for log in settings.logs) else events
    events = join_pages(events) if ledger.any("paged") else events
    whole = keep(searches(events))
    return whole, clicks(events, whole, bool(ledger.any("click")))


def with_day(rows: DataFrame, zone: str) -> DataFrame:
    return rows.withColumn("day", day_of("time", zone))


def stored(rows: DataFrame, zone: str) -> DataFrame:
    """Searches or clicks as `clean/` holds them."""
    return with_day(rows, zone).drop("clicks", "listed_twice").withColumn("time", F.timestamp_micros("time"))


def snapshot(rows: DataFrame, keys: Sequence[str], columns: Sequence[str]) -> DataFrame:
    """A catalogue with each id once: its last row wins."""
    last = F.max_by(F.struct(*columns), F.struct("file", "line")).alias("row")
    return rows.where("kind = 'row'").groupBy(*keys).agg(last).select("row.*")


def with_item_events(documents: DataFrame, events: DataFrame) -> DataFrame:
    """The catalogue, and for ids that it lacks, the latest item event."""
    items = events.where("day is null and kind = 'document'").groupBy("document.doc_id")
    latest = items.agg(F.max_by("document", F.struct("time", "key")).alias("row")).select("row.*")
    return documents.unionByName(latest.join(documents, "doc_id", "left_anti")).select([name for name, _ in DOCUMENT])
