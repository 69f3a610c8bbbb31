"""One simulated log in each of the five formats, as frames to write as JSON Lines."""

from __future__ import annotations

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from slatewise.infra.frames import map_columns, partitions
from slatewise.simulator.shop import Shop

_TIME = "timestamp_micros({})"


def searches(spark: SparkSession, shop: Shop) -> DataFrame:
    """Simulate the shop's searches with their clicks, as rows of its `schema` with a `date`."""

    def work(batch: pa.RecordBatch) -> dict:
        visits = shop.visits(batch["id"].to_numpy())
        return shop.log(visits, shop.engine(visits))

    rows = map_columns(
        spark.range(shop.searches, numPartitions=partitions(spark, shop.searches, 500_000)), work, shop.schema
    )
    return rows.withColumn("date", F.to_date(F.timestamp_micros("time")))


def as_format(rows: DataFrame, name: str) -> dict[str, DataFrame]:
    """Convert searches to the logs of the format `name`, keyed by each log's own format.

    Every frame has a `date` to partition by. Orders that came outside a search make a log of views.
    """
    if "orders" not in rows.columns:
        return _logs(rows, name, trades=False)
    orders = rows.select("user_id", F.inline("orders")).withColumn("time", F.timestamp_micros("time"))
    views = orders.withColumns({"action": F.lit("purchase"), "date": F.to_date("time")})
    return _logs(rows, name, trades=True) | {"views": views}


def _logs(rows: DataFrame, name: str, trades: bool) -> dict[str, DataFrame]:
    about = ("market", "sort", "colour") * trades
    when, clicked_when = _TIME.format("time"), _TIME.format("click.time")
    clicks = rows.withColumn("click", F.explode("clicks"))
    on_documents = clicks.where("click.doc_id is not null")
    of_click = [f"click.{column}" for column in ("doc_id", "entity_id", "position", "dwell_seconds", "action", "value")]
    if name == "searches":
        return {
            "searches": rows.selectExpr(
                "date",
                "search_id",
                "user_id",
                f"{when} as time",
                "query",
                "results",
                "entities",
                *about,
                *("pinned", "discount") * trades,
            ),
            "clicks": clicks.selectExpr("date", "search_id", "user_id", f"{clicked_when} as time", *of_click),
        }
    if name == "clicks":
        return {name: clicks.selectExpr("date", "user_id", f"{clicked_when} as time", "query", *of_click, *about)}
    if name == "results":
        shown = rows.selectExpr("*", "posexplode(results) as (place, doc_id)")
        marked = shown.withColumn(
            "click", F.get(F.filter("clicks", lambda click: click["doc_id"] == F.col("doc_id")), 0)
        )
        columns = (
            "doc_id",
            "place + 1 as position",
            "click is not null as clicked",
            "click.dwell_seconds",
            "click.action",
            "click.value",
            *about,
            *("array_contains(pinned, doc_id) as pinned", "discount[place] as discount") * trades,
        )
        return {name: marked.selectExpr("date", "search_id", "user_id", f"{when} as time", "query", *columns)}
    if name == "ubi":
        ids = ("date", "search_id as query_id", "user_id as client_id")
        queries = rows.selectExpr(
            *ids,
            f"{when} as timestamp",
            "query as user_query",
            "results as query_response_hit_ids",
            *["struct(market, sort, colour, pinned, discount) as query_attributes"] * trades,
        )
        attributes = (
            "named_struct('object', named_struct('object_id', click.doc_id), 'position', named_struct('ordinal',"
            " click.position))"
        )
        events = on_documents.selectExpr(
            *ids, f"{clicked_when} as timestamp", "click.action as action_name", f"{attributes} as event_attributes"
        )
        return {name: queries.unionByName(events, allowMissingColumns=True)}
    given = (
        {"query": "query"} | {each: each for each in about} | ({"pinned": "array_join(pinned, '|')"} if trades else {})
    )
    fields = "array({})".format(
        ", ".join(f"named_struct('name', '{key}', 'value', {value})" for key, value in given.items())
    )
    of_item = ", 'fields', array(named_struct('name', 'discount', 'value', discount[place]))" * trades
    items = f"transform(results, (id, place) -> named_struct('id', id{of_item}))"
    rankings = rows.selectExpr(
        "date",
        "'ranking' as event",
        "search_id as id",
        "user_id as user",
        "time div 1000 as timestamp",
        f"{fields} as fields",
        f"{items} as items",
    )
    interactions = on_documents.selectExpr(
        "date",
        "'interaction' as event",
        "search_id || click.doc_id as id",
        "user_id as user",
        "click.time div 1000 as timestamp",
        "search_id as ranking",
        "click.doc_id as item",
        "click.action as type",
    )
    return {name: rankings.unionByName(interactions, allowMissingColumns=True)}
