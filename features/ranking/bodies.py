"""The whole text of long documents, as BM25 sees it. Other features see only a document's first words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from slatewise.infra.arrays import Array, Arrays, Ragged, ending, totals
from slatewise.infra.text import key_rows

ALL_TERMS = 32_000_000  # that a catalogue holds, at eight bytes each
MOST_TERMS, LEAST_TERMS = 256, 32
_K1, _B, _LEVELS = 1.2, 0.75, 255


def _hashed(keys: Array) -> Array:
    """Return 24 bits of each key, above eight that are left for a weight."""
    return (keys >> 32) & 0xFFFFFF00


def bodies_of(words: Sequence[Sequence[str]], most: int, usual_length: float) -> Arrays:
    """Return each document's first `most` distinct words, each packed with its saturated frequency."""
    counted = [dict([*Counter(each).items()][:most]) for each in words]
    terms, times = key_rows(counted), Ragged.of([each.values() for each in counted]).values
    length = np.array(list(map(len, words)))[terms.owner] / usual_length
    weights = np.ceil(_LEVELS * times / (times + _K1 * (1 - _B + _B * length))).astype(np.int64)
    packed = _hashed(terms.values) | weights
    return terms.having(packed[np.lexsort((packed, terms.owner))].astype(np.uint32)).dump("body")


class Bodies:
    """Every (document, word) of a catalogue in one sorted array."""

    def __init__(self, arrays: Arrays) -> None:
        terms = Ragged.load(arrays, "body")
        self._entries = ending(terms.owner << 32 | terms.values, 2**63 - 1)

    def features(self, rows: Array, terms: Ragged, idf: Array) -> Arrays:
        """Match each of these documents with its own row of `terms`, whose words have these weights."""
        wanted = rows[terms.owner] << 32 | _hashed(terms.values)
        weight = self._entries[self._entries.searchsorted(wanted)] - wanted
        weight = np.where(weight <= _LEVELS, weight / _LEVELS, 0)
        score, covered, whole = totals(terms.owner, [idf * weight, idf * (weight > 0), idf], len(rows))
        return {"body_match": score / (whole + 1e-3), "body_covered": covered / (whole + 1e-3)}
