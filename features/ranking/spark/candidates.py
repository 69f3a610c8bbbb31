"""Candidates for searches whose list was not logged, chosen without looking at their clicks."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.lexicon import Index, top_of_rows
from slatewise.infra.frames import arrow_schema, ddl, table
from slatewise.infra.text import query_terms

CANDIDATES = 20
CLICKS_CONSULTED = 200

Engine = Callable[[], tuple[Index, list[str]]]  # BM25 over the catalogue, and its ids


def _by_words(queries: list[str], engine: Engine) -> dict[str, list[str]]:
    index, ids = engine()
    found = top_of_rows(index.search(query_terms(queries)), CANDIDATES)
    spans = zip(queries, found.indptr, found.indptr[1:], strict=False)
    return {
        query: [ids[at] for at in found.indices[a:b][np.lexsort((found.indices[a:b], -found.data[a:b]))]]
        for query, a, b in spans
    }


def with_candidates(requests: DataFrame, activity: DataFrame, engine: Engine, buckets: int) -> DataFrame:
    """Fill null `results` with the query's most clicked documents before the cutoff, then matches of its words."""
    bucket = F.pmod(F.xxhash64("query"), F.lit(buckets)).alias("bucket")
    clicks = activity.select("query", F.explode("clicks").alias("click")).where(
        "click.doc_id is not null and query != ''"
    )

    schema = ddl(requests)
    arrow = arrow_schema(schema)

    def pick(rows: pa.Table, clicked: pa.Table) -> pa.Table:
        times, docs = defaultdict(list), defaultdict(list)
        for click in clicked.sort_by([("time", "ascending"), ("doc_id", "ascending")]).to_pylist():
            times[click["typed"]].append(click["time"])
            docs[click["typed"]].append(click["doc_id"])
        queries = rows["query"].to_pylist()
        matches, picked = _by_words(sorted(set(queries)), engine), []
        for query, cutoff in zip(queries, rows["cutoff"].to_pylist(), strict=True):
            stop = bisect_left(times[query], cutoff)
            popular = Counter(docs[query][max(0, stop - CLICKS_CONSULTED) : stop]).most_common(CANDIDATES)
            picked.append(list(dict.fromkeys([*(doc for doc, _ in popular), *matches[query]]))[:CANDIDATES])
        return table(dict(zip(rows.column_names, rows.columns, strict=True)) | {"results": picked}, arrow)

    unlisted = requests.where("results is null").select("*", bucket)
    earlier = clicks.select(F.col("query").alias("typed"), "click.time", "click.doc_id", bucket)
    return requests.where("results is not null").union(
        unlisted.groupBy("bucket").cogroup(earlier.groupBy("bucket")).applyInArrow(pick, schema)
    )
