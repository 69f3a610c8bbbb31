"""Ranking metrics, one value for each list. `ranks` are places from 0; a list with nothing relevant gets NaN."""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking.batches import GAINS, SATISFIED
from slatewise.infra.arrays import Array, Arrays, Ragged, largest

METRICS = ("map", "mrr", "p_at_1", "ndcg_at_10", "mean_rank", "map_any_click", "better", "worse", "pairs")


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)


def _ranked(docs: Ragged, ranks: Array, values: Array) -> Array:
    result = np.empty_like(values)
    result[docs.offsets[docs.owner] + ranks] = values
    return result


def average_precision(docs: Ragged, ranks: Array, relevant: Array) -> Array:
    hits = _ranked(docs, ranks, relevant)
    so_far = np.cumsum(hits) - np.append(0, np.cumsum(hits))[docs.offsets[docs.owner]]
    return _ratio(docs.sum(hits * so_far / (docs.place + 1)), docs.sum(hits))


def ndcg(docs: Ragged, ranks: Array, gains: Array, depth: int = 10) -> Array:
    def discounted(places: Array) -> Array:
        return docs.sum(gains * (places < depth) / np.log2(places + 2))

    return _ratio(discounted(ranks), discounted(docs.ranks(gains)))


def inverse_pairs(docs: Ragged, ranks: Array, labels: Array, shown: Array) -> Arrays:
    """Count each list's `pairs` of a satisfied click and an unclicked result, and those made `better` or `worse`.

    A satisfied click should pass the unclicked results above it, and stay above the one just below.
    """
    click = np.flatnonzero(labels >= SATISFIED)
    others = docs.having(np.arange(len(ranks))).take(docs.owner[click])
    click, other = click[others.owner], others.values
    above = (labels[other] == 0) & (shown[other] < shown[click])
    below = (labels[other] == 0) & (shown[other] == shown[click] + 1)
    passes = ranks[click] < ranks[other]
    counted = {"better": above & passes, "worse": below & ~passes, "pairs": above | below}
    return {name: np.bincount(docs.owner[click], flags, len(docs)) for name, flags in counted.items()}


def measure(docs: Ragged, ranks: Array, labels: Array, shown: Array) -> Arrays:
    """Return every metric for each list. Satisfied clicks are the relevant documents, except in `map_any_click`."""
    relevant = labels >= SATISFIED
    count = docs.sum(relevant)
    best = largest(docs.owner, relevant / (ranks + 1.0), len(docs))
    return {
        "map": average_precision(docs, ranks, relevant),
        "mrr": _ratio(best, np.sign(count)),
        "p_at_1": _ratio(best == 1, np.sign(count)),
        "ndcg_at_10": ndcg(docs, ranks, GAINS[labels] * relevant),
        "mean_rank": _ratio(docs.sum(relevant * (ranks + 1)), count),
        "map_any_click": average_precision(docs, ranks, labels > 0),
        **inverse_pairs(docs, ranks, labels, shown),
    }
