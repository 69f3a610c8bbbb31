"""Texts as words, prefixes and trigrams, and inverted indexes over those."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix, diags

from .arrays import Array, IdMap, Ragged, mix, offsets_of
from .text import keys_of, tokens

LETTERS = 12
PREFIX = 8


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.int64)


def _trigram_keys(points: Array) -> Array:
    return mix(points[..., :-2] << 42 | points[..., 1:-1] << 21 | points[..., 2:], 0)


class Texts:
    def __init__(self, texts: Sequence[str], most_words: int = 16) -> None:
        self.tokens = [tokens(text)[:most_words] for text in texts]
        number: dict[str, int] = {}
        self.numbers = Ragged.of([[number.setdefault(w, len(number)) for w in row] for row in self.tokens])
        self.vocabulary = list(number)

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def words(self) -> Ragged:
        return self.numbers.having(keys_of(self.vocabulary)[self.numbers.values])

    @cached_property
    def whole(self) -> Array:
        """One key for each text, blind to spaces, punctuation and accents."""
        return keys_of("".join(row) for row in self.tokens)

    @cached_property
    def grams(self) -> Ragged:
        joined = [f"<{''.join(row)[:60]}>" for row in self.tokens]
        letters = Ragged(_code_points("".join(joined) + "  "), offsets_of(np.fromiter(map(len, joined), int)))
        starts = letters.having(_trigram_keys(letters.values))
        return starts.where(starts.place < starts.lengths[starts.owner] - 2)

    @cached_property
    def _letters(self) -> Array:
        """(vocabulary, LETTERS + 2): each word between `<` and `>`, padded with zeros."""
        padded = "".join(f"<{word[:LETTERS]}>".ljust(LETTERS + 2, "\0") for word in self.vocabulary)
        return _code_points(padded).reshape(-1, LETTERS + 2)

    @cached_property
    def _prefixes(self) -> Ragged:
        keys = np.zeros((len(self.vocabulary), PREFIX + 1), np.int64)
        for at in range(1, PREFIX + 1):
            keys[:, at] = mix(keys[:, at - 1], self._letters[:, at])
        lengths = np.minimum(np.fromiter(map(len, self.vocabulary), int), PREFIX)
        return Ragged(keys[:, 1:][np.arange(PREFIX) < lengths[:, None]], offsets_of(lengths))

    @cached_property
    def prefixes(self) -> Ragged:
        """Every beginning of every word."""
        each = self._prefixes.take(self.numbers.values)
        return Ragged(each.values, each.offsets[self.numbers.offsets])

    @cached_property
    def stems(self) -> Ragged:
        """Each word as a beginning, to look up among `prefixes`."""
        return self.numbers.having(self._prefixes.values[self._prefixes.offsets[1:] - 1][self.numbers.values])

    def pieces(self, buckets: int) -> Array:
        """(1 + vocabulary, 1 + LETTERS): the embedding rows of each word and its trigrams; 0 pads."""
        keys = np.hstack([keys_of(self.vocabulary)[:, None], _trigram_keys(self._letters)])
        present = np.hstack([np.ones((len(keys), 1), bool), self._letters[:, 2:] > 0])
        return np.pad((1 + (keys >> 8) % (buckets - 1)) * present, ((1, 0), (0, 0))).astype(np.int32)

    def encoder_inputs(self, buckets: int) -> dict[str, Array]:
        words = self.numbers.having(self.numbers.values + 1)
        return {"pieces": self.pieces(buckets), "words": words.padded(int(words.lengths.max(initial=1)))}


def top_of_rows(matrix: csr_matrix, most: int, priority: Array | None = None) -> csr_matrix:
    """The `most` largest entries of each row, or those with the highest priority."""
    keep = np.ones(matrix.nnz, bool)
    values = matrix.data if priority is None else priority
    for row in np.flatnonzero(np.diff(matrix.indptr) > most).tolist():
        start, stop = matrix.indptr[row : row + 2].tolist()
        keep[start:stop] = False
        keep[start + np.argpartition(values[start:stop], -most)[-most:]] = True
    at = np.flatnonzero(keep)
    return csr_matrix((matrix.data[at], matrix.indices[at], np.searchsorted(at, matrix.indptr)), matrix.shape)


def scale_rows(matrix: csr_matrix, factors: Array) -> csr_matrix:
    return csr_matrix(diags(factors.astype(np.float32), shape=(len(factors),) * 2) @ matrix)


def row_sums(matrix: csr_matrix) -> Array:
    return np.asarray(matrix.sum(axis=1)).ravel()


class Index:
    """Terms to items. A common term keeps only its best items, which bounds a search's cost."""

    def __init__(
        self, terms: Ragged, weighting: str, most: int, onto: csr_matrix | None = None, prior: Array | None = None
    ) -> None:
        """One item for each row of `terms`; or with `onto` (rows, items), each row's terms go to its items.

        Scores are `bm25`, the `cosine` of the two sets of terms, the `cover` of the item's terms, or
        the `share` of a term's weight that the item has.
        """
        self.terms, self.weighting = IdMap(np.unique(terms.values)), weighting
        counts = self._matrix(terms)
        counts = counts if onto is None else csr_matrix(onto.T @ counts)
        items = counts.shape[0]
        frequency = np.bincount(counts.indices, minlength=len(self.terms))
        self.idf = np.log1p((items - frequency + 0.5) / (frequency + 0.5)).astype(np.float32)
        item = np.repeat(np.arange(items), np.diff(counts.indptr))
        count, idf = counts.data, self.idf[counts.indices]
        if weighting == "bm25":
            length = row_sums(counts)
            relative = length[item] * np.count_nonzero(length) / max(length.sum(), 1e-9)
            weights = idf * count * 2.2 / (count + 1.2 * (0.5 + 0.5 * relative))
        elif weighting == "share":
            weights = count / (np.bincount(counts.indices, count)[counts.indices] + 0.5)
        elif weighting == "cover":
            weights = idf / np.bincount(item, idf)[item]
        else:
            weights = idf / np.sqrt(np.bincount(item, idf * idf))[item]
        postings = csr_matrix((weights.astype(np.float32), counts.indices, counts.indptr), counts.shape).T.tocsr()
        self.postings = top_of_rows(postings, most, None if prior is None else postings.data * prior[postings.indices])

    def _matrix(self, terms: Ragged) -> csr_matrix:
        ones = np.ones(len(terms.values), np.float32)
        matrix = csr_matrix((ones, self.terms(terms.values), terms.offsets.copy()), (len(terms), len(self.terms)))
        matrix.sum_duplicates()
        return matrix.sign()

    def search(self, terms: Ragged) -> csr_matrix:
        """(queries, items). BM25 is divided by the query's whole weight, so that queries compare."""
        asked = self._matrix(terms)
        if self.weighting == "bm25":
            asked = scale_rows(asked, 1 / np.maximum(asked @ self.idf, 1e-9))
        elif self.weighting != "cover":
            asked.data *= self.idf[asked.indices]
            size = row_sums(asked) if self.weighting == "share" else np.sqrt(row_sums(asked.power(2)))
            asked = scale_rows(asked, 1 / np.maximum(size, 1e-9))
        return asked @ self.postings
