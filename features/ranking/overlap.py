"""How alike the results of one list are, going by the words of their documents."""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Ragged

COMPARED = 32  # results further down a list count as unlike any other
_LISTS_AT_ONCE = 256


def word_overlap(rows: Array, catalogue: Catalogue) -> Array:
    """Return (lists, C, C): the cosine of every two documents' sets of words, from (lists, C) catalogue rows."""
    bits = np.ascontiguousarray(catalogue.word_bits.take(rows, axis=0).transpose(2, 0, 1))
    shared = np.bitwise_count(bits[..., None] & bits[:, :, None]).sum(axis=0, dtype=np.float32)
    sizes = np.sqrt(np.maximum(shared.diagonal(axis1=1, axis2=2), 1))
    return np.asarray(shared / (sizes[:, :, None] * sizes[:, None]))


def others(docs: Ragged, catalogue: Catalogue) -> Array:
    """Return (candidates, up to `COMPARED`): each candidate's overlap with the others of its list; 0 with itself."""
    width = int(min(docs.lengths.max(initial=1), COMPARED))
    rows, found = docs.padded(width), np.zeros((len(docs.values), width), np.float32)
    for first in range(0, len(docs), _LISTS_AT_ONCE):
        part = slice(first, first + _LISTS_AT_ONCE)
        overlap = word_overlap(rows[part], catalogue) * (1 - np.eye(width, dtype=np.float32))
        present = np.arange(width) < docs.lengths[part, None]
        found[(docs.offsets[:-1][part, None] + np.arange(width))[present]] = (overlap * present[:, None])[present]
    return found


def nearest_above(docs: Ragged, overlaps: Array, ranks: Array) -> Array:
    """Return each candidate's greatest overlap with one that `ranks` puts above it. `overlaps` is from `others`."""
    above = docs.having(ranks).padded(overlaps.shape[1])[docs.owner] < ranks[:, None]
    return np.asarray((overlaps * above).max(axis=1))
