"""Chooses which boosts to make, as requests whose results are the documents of one user, of one word, or of nobody."""

from __future__ import annotations

from functools import reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.ranking.boost_features import WORD_DOCUMENTS
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.vector_space import terms_of, words_of
from slatewise.infra.frames import map_columns

LONGEST_REQUEST = 500
_KEY = ["boost_kind", "user_id", "word", "market"]


def _words() -> Column:
    return F.explode(F.array_remove(F.array_distinct(F.split("query", " ")), "")).alias("word")


def common_words(searches: DataFrame, min_users: int) -> DataFrame:
    """Return (word, common_from): when each word of a query key had been typed by `min_users` people."""
    return activity.common_from(searches.select("user_id", "time", _words()), "word", min_users)


def with_public_words(requests: DataFrame, common: DataFrame) -> DataFrame:
    """Add `public_words`: those of each request's query that were common before its cutoff."""
    typed = requests.select("query", "cutoff", _words()).join(common, "word", "inner").where("common_from < cutoff")
    public = typed.groupBy("query", "cutoff").agg(F.collect_set("word").alias("public_words"))
    return requests.join(public, ["query", "cutoff"], "left")


def document_words(documents: DataFrame) -> DataFrame:
    """Return (word, doc_id) for the words of each document that the ranker matches queries against."""

    def terms(batch: pa.RecordBatch) -> dict[str, Any]:
        return {"doc_id": batch["doc_id"], "words": [terms_of(words_of(row)) for row in batch.to_pylist()]}

    rows = map_columns(documents.select("doc_id", "title", "text"), terms, "doc_id string, words array<string>")
    return rows.select(F.explode("words").alias("word"), "doc_id")


def _of_kind(kind: str, rows: DataFrame, docs: Column, *key: Column | str) -> DataFrame:
    return rows.select(F.lit(kind).alias("boost_kind"), "market", docs.alias("doc_id"), *key)


def boost_requests(pipeline: FeaturePipeline, documents: DataFrame, is_learned: bool) -> DataFrame:
    """Return requests for every pair that may have a boost. Without a learned model, only rules boost a document."""
    searches, views, window = pipeline.searches, pipeline.log.views, pipeline.window
    markets, clicked = F.broadcast(searches.select("market").distinct()), F.explode(activity.clicked_docs())
    listed = F.explode(F.flatten(F.array_compact(F.array(activity.engine_order(), activity.clicked_docs()))))
    bucket = F.pmod(F.xxhash64("doc_id"), F.lit(pipeline.buckets)).alias("bucket")
    parts = [_of_kind("document", searches, listed)]
    if window.settings.rules:
        parts.append(_of_kind("document", documents.crossJoin(markets), F.col("doc_id")))
    parts = [part.select("*", bucket) for part in parts]
    common = common_words(searches, window.settings.min_users)
    if is_learned:
        identified = searches.where("user_id is not null")
        parts.append(_of_kind("user", identified, clicked, "user_id"))
        if views is not None:  # a view seldom names its market
            viewed = views.select("user_id", "doc_id").join(
                identified.select("user_id", "market").distinct(), "user_id", "inner"
            )
            parts.append(_of_kind("user", viewed, F.col("doc_id"), "user_id"))
        typed = searches.where("size(clicks) > 0").select("market", "clicks", _words())
        parts.append(_of_kind("word", typed.join(common, "word", "left_semi"), clicked, "word"))
        each = document_words(documents).groupBy("word").agg(F.collect_list("doc_id").alias("docs"))
        telling = each.where(F.size("docs") <= WORD_DOCUMENTS).crossJoin(markets)
        parts.append(_of_kind("word", telling, F.explode("docs"), "word"))
    pairs = reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), parts)
    pairs = pairs.withColumns({name: F.lit(None).cast("string") for name in _KEY if name not in pairs.columns})
    lists = pairs.groupBy(*_KEY, "bucket").agg(F.sort_array(F.collect_set("doc_id")).alias("docs"))
    starts = F.explode(F.sequence(F.lit(1), F.size("docs"), F.lit(LONGEST_REQUEST)))
    lists = lists.where("size(docs) > 0").withColumn("start", starts)
    return (lists.join(common, "word", "left") if is_learned else lists.withColumn("common_from", F.lit(None))).select(
        F.xxhash64(*_KEY, "bucket", "start").alias("search_key"),
        *_KEY,
        F.lit(window.until).alias("time"),
        F.lit(window.until).alias("cutoff"),
        F.coalesce("word", F.lit("")).alias("query"),
        F.slice("docs", "start", LONGEST_REQUEST).alias("results"),
        F.when(F.isnotnull("common_from"), F.array("word")).alias("public_words"),
    )
