"""Counts of what the logs hold."""

from __future__ import annotations

from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.infra import clock, record_batches


def content_digest(rows: DataFrame) -> Any:
    """Return an aggregate expression that hashes the rows' content, whatever their order."""
    columns = [F.to_json(name) if kind.startswith("map") else F.col(name) for name, kind in rows.dtypes]
    return F.sum(F.shiftright(F.xxhash64(*columns), 24).cast("decimal(38,0)")) % (1 << 62)


def row_counts(events: DataFrame) -> dict[str, int]:
    """Count the rows read, which always equal those kept, plus duplicates, plus those rejected."""
    good = F.col("kind") != "rejected"
    read, rejected, kept, unused = (
        record_batches.expand(events, [("kind", pa.string()), ("key", pa.int64())])
        .agg(
            F.count("*"),
            F.count_if(~good),
            F.countDistinct(F.when(good, F.col("key"))),
            F.count_if(F.col("kind") == "unused"),
        )
        .collect()[0]
    )
    return {
        "read": read,
        "kept": kept,
        "duplicates": read - rejected - kept,
        "rejected": rejected,
        "kept_but_unused": unused,
    }


def understood(
    searches: DataFrame, clicks: DataFrame, documents: DataFrame | None, entities: DataFrame | None
) -> dict[str, Any]:
    """Count the users, days, searches and clicks, for `validate` to show."""

    def counts(rows: DataFrame, **conditions: str) -> dict[str, int]:
        return (
            rows.agg(*(F.count_if(F.expr(test)).alias(name) for name, test in conditions.items())).collect()[0].asDict()
        )

    both = searches.select("user_id", "day").union(clicks.select("user_id", "day"))
    users, count, first, last = both.agg(
        F.countDistinct("user_id"), F.countDistinct("day"), F.min("day"), F.max("day")
    ).collect()[0]
    of_clicks = counts(
        clicks,
        total="true",
        joined="search_key is not null",
        orphaned="search_key is null",
        not_in_shown_list="search_key is not null and not shown",
        on_documents="doc_id is not null",
        on_entities="entity_id is not null",
    )
    for name, catalogue, key in (("documents", documents, "doc_id"), ("entities", entities, "entity_id")):
        if catalogue is not None:
            of_clicks[f"not_in_{name}"] = clicks.where(F.col(key).isNotNull()).join(catalogue, key, "left_anti").count()
    by_position = clicks.where("position <= 50").groupBy("position").count().orderBy("position").collect()
    return {
        "users": users,
        "days": {"count": count, "first": str(first), "last": str(last)},
        "searches": counts(
            searches,
            total="true",
            no_results="size(results) = 0",
            no_query="query = ''",
            no_user="user_id is null",
            sorted_by_the_user="sort is not null",
            with_pinned_results="pinned is not null",
            with_a_market="market is not null",
            with_panel="size(entities) > 0",
            with_a_document_twice="listed_twice",
        ),
        "clicks": of_clicks,
        "clicks_by_position": {position: count for position, count in by_position},
    }


def period(searches: DataFrame, clicks: DataFrame, zone: ZoneInfo) -> list[str]:
    """Return the times of the first and the last search or click."""
    ends = searches.select("time").union(clicks.select("time")).agg(F.min("time"), F.max("time")).collect()[0]
    return [clock.moment(end, zone).isoformat(timespec="seconds") for end in ends if end is not None]


def examples(
    searches: DataFrame, clicks: DataFrame, documents: DataFrame | None, zone: ZoneInfo
) -> dict[str, list[dict[str, Any]]]:
    """Return the first few searches, clicks and documents as they were understood, with long values cut."""
    chosen = {
        "searches": searches.orderBy("time", "search_key").select(
            "time", "user_id", "query", F.slice("results", 1, 5).alias("results"), F.size("results").alias("listed")
        ),
        "clicks": clicks.orderBy("time", "doc_id").select(
            "time", "user_id", "query", "doc_id", "entity_id", "position", "action", "value", "shown"
        ),
    }
    if documents is not None:
        texts = (F.substring(name, 1, 60).alias(name) for name in ("title", "text"))
        chosen["documents"] = documents.orderBy("doc_id").select("doc_id", *texts, "numbers", "categories")
    return {
        name: [
            {
                column: clock.moment(value, zone).isoformat() if column == "time" else value
                for column, value in row.asDict().items()
                if value not in (None, {})
            }
            for row in rows.head(3)
        ]
        for name, rows in chosen.items()
    }
