"""Real examples for the report. Only queries that enough people typed are shown."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.ranking import batches
from slatewise.scoring.candidates import Candidates
from slatewise.scoring.release import runner

EXPLAINED = 200
SHOWN = 8


def attended_queries(candidates: Candidates) -> list[list[str] | None]:
    """Return the queries of the earlier session that drew most attention, for the first requests of a batch."""
    batch, ranker = candidates.batch, candidates.release.module("ranker")
    rows = np.arange(min(len(batch.requests), EXPLAINED))
    inputs = batches.inputs(batches.take(candidates.lists, rows), candidates.release.files.catalogue)
    attention = runner(ranker, lambda tensors: ranker.user(tensors)[2])(inputs)
    first, stop = batch.history.searches_before(batch.requests.user[rows], batch.requests.cutoff[rows])
    found: list[list[str] | None] = [None] * len(batch.requests)
    for row in rows[inputs["earlier_sessions"][:, 0] > 0]:
        sessions = batch.history.session[first[row] : stop[row]]
        start = np.unique(sessions)[-1 - int(candidates.lists["in_session"][row]) - attention[row].argmax()]
        found[row] = list(
            dict.fromkeys(batch.search_rows["query"].take(first[row] + np.flatnonzero(sessions == start)).to_pylist())
        )[:5]
    return found


def examples(scored: DataFrame, judged: DataFrame, common: DataFrame, documents: DataFrame) -> dict[str, Any]:
    """Return lists before and after, and the queries that got worse. `common` has the queries that may be shown."""
    test = judged.where(F.array_contains("slices", "all") & ~F.isnan("merit")).join(common, "query", "left_semi")
    signed = F.when(F.col("system") == "slate", F.col("merit")).when(F.col("system") == "logged", -F.col("merit"))
    gains = test.groupBy("search_key", "query").agg(F.sum(signed).alias("gain"))
    by_query = gains.groupBy("query").agg(F.round(F.avg("gain"), 6).alias("gain"), F.count("*").alias("searches"))
    worse = by_query.where("gain < 0").orderBy(F.col("gain") * F.col("searches"), "query").limit(SHOWN)

    live = scored.where("role = 'scorer'")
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


def example_panel(queries: DataFrame, panels: DataFrame, entities: DataFrame) -> list[dict[str, Any]]:
    """Return the published panel of the commonest query, with its entities' names."""
    commonest = queries.where("query != ''").orderBy(F.desc("searches"), "query").limit(1)
    named = panels.join(commonest, "query", "left_semi").join(entities.select("entity_id", "name"), "entity_id", "left")
    shown = named.orderBy("rank").select("query", F.coalesce("name", "entity_id").alias("name"), "concept", "source")
    return [row.asDict() for row in shown.collect()]
