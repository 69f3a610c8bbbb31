"""Real examples for the report. Only queries that enough people typed are shown."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.ranking import batches
from slatewise.scoring.rankers import Scores
from slatewise.scoring.release import runner

EXPLAINED = 200
SHOWN = 8


def attended_queries(scores: Scores) -> list[list[str] | None]:
    """The queries of the earlier session that drew most attention, for the first requests of a piece."""
    piece, ranker = scores.piece, scores.loaded.module("ranker")
    rows = np.arange(min(len(piece.requests), EXPLAINED))
    inputs = batches.inputs(batches.take(scores.lists, rows), scores.loaded.files.catalogue)
    attention = runner(ranker, lambda batch: ranker.user(batch)[2])(inputs)
    first, stop = piece.history.searches_before(piece.requests.user[rows], piece.requests.cutoff[rows])
    found: list[list[str] | None] = [None] * len(piece.requests)
    for row in rows[inputs["earlier_sessions"][:, 0] > 0]:
        sessions = piece.history.session[first[row] : stop[row]]
        start = np.unique(sessions)[-1 - int(scores.lists["in_session"][row]) - attention[row].argmax()]
        found[row] = list(
            dict.fromkeys(piece.search_rows["query"].take(first[row] + np.flatnonzero(sessions == start)).to_pylist())
        )[:5]
    return found


def examples(visited: DataFrame, judged: DataFrame, common: DataFrame, documents: DataFrame) -> dict[str, Any]:
    """Lists before and after, and the queries that got worse. `common` has the queries that may be shown."""
    gate = judged.where(F.array_contains("slices", "all") & ~F.isnan("map")).join(common, "query", "left_semi")
    signed = F.when(F.col("system") == "slate", F.col("map")).when(F.col("system") == "logged", -F.col("map"))
    gains = gate.groupBy("search_key", "query").agg(F.sum(signed).alias("gain"))
    by_query = gains.groupBy("query").agg(F.round(F.avg("gain"), 6).alias("gain"), F.count("*").alias("searches"))
    worse = by_query.where("gain < 0").orderBy(F.col("gain") * F.col("searches"), "query").limit(SHOWN)

    live = visited.where("role = 'live'")
    after = live.where("system = 'slate'").select("search_key", "ranks", "labels", "attended")
    before = live.where("system = 'logged' and size(doc_ids) <= 50").select("search_key", "doc_ids")
    improved = gains.where("gain > 0").join(after, "search_key", "inner").join(before, "search_key", "inner")
    best = [
        row.asDict() for row in improved.orderBy(F.isnull("attended"), F.desc("gain"), "search_key").limit(2).collect()
    ]
    typed = [query for row in best for query in row["attended"] or ()]
    public = {row[0] for row in common.where(F.col("query").isin(typed)).select("query").collect()} if typed else set()
    ids = [doc for row in best for doc in row["doc_ids"]]
    titles = {row[0]: row[1] for row in documents.where(F.col("doc_id").isin(ids)).select("doc_id", "title").collect()}

    def listed(row: dict[str, Any]) -> dict[str, Any]:
        items = [
            {"title": titles.get(doc) or doc, "clicked": label > 0, "was": at + 1}
            for at, (doc, label) in enumerate(zip(row["doc_ids"], row["labels"], strict=True))
        ]
        moved = [items[at] for at in np.argsort(row["ranks"])]
        return {
            "query": row["query"],
            "before": items[:SHOWN],
            "after": moved[:SHOWN],
            "attended": [q for q in row["attended"] or () if q in public],
        }

    return {"lists": list(map(listed, best)), "worse": [row.asDict() for row in worse.collect()]}
