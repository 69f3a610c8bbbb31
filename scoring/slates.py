"""Turns the ranked lists of a query into its one slate."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.infra.arrays import Ragged
from slatewise.infra.frames import ddl, map_columns
from slatewise.scoring.candidates import Candidates, as_lists
from slatewise.scoring.rankers import RANKERS
from slatewise.serving.ranking import falling

COLUMNS = "tiers array<byte>, list_number int"  # beside `doc_ids` and `scores`, until the lists are merged


def ranked_lists(candidates: Candidates, ranker: str) -> dict[str, Any]:
    """Return `doc_ids`, `scores` and `COLUMNS` for requests from `slate_requests`, less any result that is held."""
    docs, rows, arranged = (
        candidates.docs,
        candidates.batch.request_rows,
        candidates.served(RANKERS[ranker].score(candidates), as_slates=True),
    )
    order = docs.having(np.lexsort((-arranged.scores, docs.owner)))
    order = order.where(~arranged.held[order.values])
    columns = {
        "doc_ids": rows["results"].combine_chunks().flatten().take(order.values),
        "scores": arranged.scores[order.values],
        "tiers": arranged.tiers[order.values],
    }
    return {name: as_lists(order, values) for name, values in columns.items()} | {"list_number": rows["list_number"]}


def merge(lists: Sequence[dict[str, Any]]) -> tuple[list[str], list[float]]:
    """Return an order and its scores. It keeps the first list's order, and places each later list's new results.

    Scores are lined up by the results that lists share. A list that shares none, such as a later page, goes below.
    """
    known: dict[str, tuple[int, float]] = {}
    for ranked in lists:
        own = list(zip(ranked["doc_ids"], ranked["tiers"], ranked["scores"], strict=True))
        shifts = [known[doc][1] - score for doc, _, score in own if doc in known]
        lowest = min((score for _, score in known.values()), default=None)
        shift = median(shifts) if shifts else lowest - own[0][2] - 1 if own and lowest is not None else 0
        known |= {doc: (tier, score + shift) for doc, tier, score in own if doc not in known}
    docs = sorted(known, key=known.__getitem__, reverse=True)
    scores = np.sort([score for _, score in known.values()])[::-1]
    return docs, falling(Ragged.of([range(len(docs))]), scores).tolist()


def merged(rows: DataFrame, keys: Sequence[str]) -> DataFrame:
    """Return `keys`, `doc_ids` and `scores` for each slate, from rows with the columns of `ranked_lists`."""
    whole = rows.where("list_number is null").select(*keys, "doc_ids", "scores")
    lists = F.sort_array(F.collect_list(F.struct("list_number", "doc_ids", "scores", "tiers"))).alias("lists")

    def work(batch: pa.RecordBatch) -> dict[str, Any]:
        docs, scores = zip(*map(merge, batch["lists"].to_pylist()), strict=True)
        return {key: batch[key] for key in keys} | {"doc_ids": docs, "scores": scores}

    return whole.union(map_columns(rows.where("list_number is not null").groupBy(*keys).agg(lists), work, ddl(whole)))
