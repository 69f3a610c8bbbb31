"""Finds the catalogue's numbers that track the log's own totals, such as a count of sales up to today.

Today's value of such a column tells a past search what was clicked after it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.stats import rankdata

from slatewise.features import activity
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.views import PURCHASE
from slatewise.infra.arrays import Array
from slatewise.infra.clock import DAY

MOST_DOCUMENTS, LEAST_DOCUMENTS = 50_000, 10
LATELY = 7 * DAY
KINDS = ("shown", "clicks", "purchases", "views")


def tracks(column: Array, one: Array, other: Array, is_count: bool = True) -> bool:
    """Return whether a column knows the chance variation in a total, given that total for two halves of the users.

    A column that only says how good a document is leaves the halves alike, since they share all else about it. One that
    adds them up makes them opposed: the more one half did, the less the other must have.
    """
    total = one + other
    if min(len(np.unique(each)) for each in (column, one, other)) < 2:
        return False
    correlations = np.corrcoef([rankdata(each) for each in (column, one, other, total)])
    (_, with_one, with_other, with_total), between = correlations[0], correlations[1, 2]
    partial = (between - with_one * with_other) / np.sqrt(max((1 - with_one**2) * (1 - with_other**2), 1e-9))
    error = len(column) ** -0.5
    opposed = abs(with_total) > max(0.2, 3 * error) and partial < -max(0.03, 3 * error)
    # A count may begin from an earlier total, which hides that, but it still holds all of this one.
    whole = is_count and (column == column.round()).all() and np.mean((column >= total)[total > 0]) > 0.95
    holds = whole and total.sum() > 0.05 * column.sum() and with_total > max(0.2, 3 * error)
    return bool(opposed or holds or abs(with_total) > 0.95)


def _totals(counts: Array) -> Iterator[tuple[Array, Array, bool]]:
    """Yield the pairs of halves to compare with, and whether they are counts. `counts` is (kind, lately, half, doc)."""
    for period in (counts.sum(axis=1), counts[:, 1]):
        yield from ((one, other, True) for one, other in period)
        one, other = period[KINDS.index("clicks")] / np.maximum(period[KINDS.index("shown")].sum(axis=0), 1)
        yield one, other, False


def _events(pipeline: FeaturePipeline) -> DataFrame:
    """Return (doc_id, cell): the place of each impression, click, purchase and view in the array of counts."""

    def cells(rows: DataFrame, key: str, kind: str, docs: str) -> DataFrame:
        half = F.pmod(activity.visitor(key), F.lit(2))
        lately = (F.col("time") >= pipeline.window.until - LATELY).cast("int")
        return rows.select(F.explode(docs).alias("doc_id"), (4 * KINDS.index(kind) + 2 * lately + half).alias("cell"))

    bought = F.filter("clicks", lambda click: click["grade"] == PURCHASE)["doc_id"]
    searches = pipeline.searches.withColumns({"clicked": activity.clicked_docs(), "bought": bought})
    found = cells(searches, "search_key", "shown", "results")
    for kind, docs in (("clicks", "clicked"), ("purchases", "bought")):
        found = found.union(cells(searches, "search_key", kind, docs))
    if pipeline.log.views is not None:
        views = pipeline.log.views.withColumns({"time": F.unix_micros("time"), "docs": F.array("doc_id")})
        for kind, rows in (("views", views), ("purchases", views.where(F.col("grade") == PURCHASE))):
            found = found.union(cells(rows, "view_key", kind, "docs"))
    return found


def leaking(pipeline: FeaturePipeline, documents: DataFrame, names: Sequence[str]) -> list[str]:
    """Return those of these numeric attributes that track the log's totals, judging by a sample of its documents."""
    if not names:
        return []
    cells = range(4 * len(KINDS))
    counts = _events(pipeline).groupBy("doc_id").agg(*(F.count_if(F.col("cell") == at).alias(f"n{at}") for at in cells))
    values = (F.try_element_at("numbers", F.lit(name)).alias(f"v{at}") for at, name in enumerate(names))
    both = counts.join(documents.select("doc_id", *values), "doc_id", "inner")
    sample = both.orderBy(F.xxhash64("doc_id")).limit(MOST_DOCUMENTS).toArrow()
    totals = np.array([sample[f"n{at}"].to_numpy() for at in cells], float).reshape(len(KINDS), 2, 2, -1)
    columns = {name: sample[f"v{at}"].to_numpy() for at, name in enumerate(names)}
    return [
        name
        for name, column in columns.items()
        if (known := ~np.isnan(column)).sum() >= LEAST_DOCUMENTS
        and any(tracks(column[known], *halves) for halves in _totals(totals[..., known]))
    ]
