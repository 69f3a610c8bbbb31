"""Texts as words, prefixes and trigrams, and inverted indexes over those."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count, islice

import numpy as np
from scipy.sparse import csr_matrix, diags

from slatewise.infra.arrays import Array, IdMap, Ragged, mix, offsets_of
from slatewise.infra.text import keys_of, tokens

LETTERS = 12
PREFIX, ROOT = 8, 6
QUERY_WORDS = 48


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.int64)


def _trigram_keys(points: Array) -> Array:
    return mix(points[..., :-2] << 42 | points[..., 1:-1] << 21 | points[..., 2:], 0)


class Texts:
    """Tokenised texts. Each word is kept as its number in `vocabulary`, so that a whole catalogue stays small."""

    def __init__(self, texts: Iterable[str], most_words: int = QUERY_WORDS) -> None:
        number: defaultdict[str, int] = defaultdict(count().__next__)
        numbers, lengths = array("i"), array("i")
        for text in texts:
            words = tokens(text)[:most_words]
            numbers.extend(map(number.__getitem__, words))
            lengths.append(len(words))
        self.numbers, self.vocabulary = Ragged(np.array(numbers), offsets_of(np.array(lengths))), list(number)

    def __len__(self) -> int:
        return len(self.numbers)

    def having(self, vocabulary: list[str]) -> Texts:
        """Return the same texts, with each word replaced by the one at its place in `vocabulary`."""
        other = Texts([])
        other.numbers, other.vocabulary = self.numbers, vocabulary
        return other

    def joined(self, between: str) -> Iterator[str]:
        words = map(self.vocabulary.__getitem__, self.numbers.values)
        return (between.join(islice(words, length)) for length in self.numbers.lengths.tolist())

    @cached_property
    def _keys(self) -> Array:
        return keys_of(self.vocabulary)

    @property
    def words(self) -> Ragged:
        """The keys of each text's words."""
        return self.numbers.having(self._keys[self.numbers.values])

    @cached_property
    def whole(self) -> Array:
        """One key for each whole text, ignoring spaces, punctuation and accents."""
        return keys_of(self.joined(""))

    @property
    def grams(self) -> Ragged:
        """The keys of each text's character trigrams, ignoring spaces."""
        joined = [f"<{text[:60]}>" for text in self.joined("")]
        ends = offsets_of(np.fromiter(map(len, joined), int))
        keys = _trigram_keys(_code_points("".join(joined) + "  "))
        return Ragged(np.delete(keys, np.append(ends[1:] - 1, ends[1:] - 2)), ends - 2 * np.arange(len(ends)))

    @property
    def _letters(self) -> Array:
        """The code points (vocabulary, LETTERS + 2) of each word between `<` and `>`, padded with zeros."""
        padded = "".join(f"<{word[:LETTERS]}>".ljust(LETTERS + 2, "\0") for word in self.vocabulary)
        return _code_points(padded).reshape(-1, LETTERS + 2)

    @cached_property
    def _prefixes(self) -> Ragged:
        keys, letters = np.zeros((len(self.vocabulary), PREFIX + 1), np.int64), self._letters
        for at in range(1, PREFIX + 1):
            keys[:, at] = mix(keys[:, at - 1], letters[:, at])
        lengths = np.minimum(np.fromiter(map(len, self.vocabulary), int), PREFIX)
        return Ragged(keys[:, 1:][np.arange(PREFIX) < lengths[:, None]], offsets_of(lengths))

    @property
    def prefixes(self) -> Ragged:
        """The keys of every prefix of each text's words, up to `PREFIX` letters."""
        each = self._prefixes.take(self.numbers.values)
        return Ragged(each.values, each.offsets[self.numbers.offsets])

    @cached_property
    def stems(self) -> Ragged:
        """The key of each word's longest prefix, to look up among `prefixes`."""
        return self.numbers.having(self._prefixes.values[self._prefixes.offsets[1:] - 1][self.numbers.values])

    @cached_property
    def roots(self) -> Ragged:
        """The key of each word's first letters, less a last `s`, so that most inflections of a word meet."""
        roots = (
            word.removesuffix("s")[:ROOT] if len(word) > 3 and word.isalpha() else word for word in self.vocabulary
        )
        return self.numbers.having(keys_of(roots)[self.numbers.values])

    def pieces(self, buckets: int) -> Array:
        """Return the embedding rows (1 + vocabulary, 1 + LETTERS) of each word and its trigrams, padded with 0."""
        letters = self._letters
        keys = np.hstack([self._keys[:, None], _trigram_keys(letters)])
        present = np.hstack([np.ones((len(keys), 1), bool), letters[:, 2:] > 0])
        return np.pad((1 + (keys >> 8) % (buckets - 1)) * present, ((1, 0), (0, 0))).astype(np.int32)

    def encoder_inputs(self, buckets: int) -> dict[str, Array]:
        """Return the texts as the inputs of the matcher's query encoder."""
        words = self.numbers.having(self.numbers.values + 1)
        return {"pieces": self.pieces(buckets), "words": words.padded(int(words.lengths.max(initial=1)))}


def top_of_rows(matrix: csr_matrix, most: int, priority: Array | None = None) -> csr_matrix:
    """Keep the `most` largest entries of each row, or the `most` with the highest priority."""
    keep = np.ones(matrix.nnz, bool)
    values = matrix.data if priority is None else priority
    for row in np.flatnonzero(np.diff(matrix.indptr) > most).tolist():
        start, stop = matrix.indptr[row : row + 2].tolist()
        keep[start:stop] = False
        # For narrower floats NumPy uses vector instructions, and then the processor decides how ties are broken.
        keep[start + np.argpartition(values[start:stop].astype(np.longdouble), -most)[-most:]] = True
    at = np.flatnonzero(keep)
    return csr_matrix((matrix.data[at], matrix.indices[at], np.searchsorted(at, matrix.indptr)), matrix.shape)


def scale_rows(matrix: csr_matrix, factors: Array) -> csr_matrix:
    return csr_matrix(diags(factors.astype(np.float32), shape=(len(factors),) * 2) @ matrix)


def row_sums(matrix: csr_matrix) -> Array:
    return np.asarray(matrix.sum(axis=1)).ravel()


class Index:
    """An inverted index from terms to items. A common term keeps only its best items, which bounds a search's cost."""

    def __init__(
        self, terms: Ragged, weighting: str, most: int, onto: csr_matrix | None = None, prior: Array | None = None
    ) -> None:
        """Index one item for each row of `terms`; or with `onto` (rows, items), give each row's terms to its items.

        `weighting` picks the score: `bm25`, the `cosine` of the two sets of terms, the `cover` of the item's terms, or
        the `share` of a term's weight that the item has.
        """
        self.terms, self.weighting = IdMap(np.unique(terms.values)), weighting
        counts = self._matrix(terms)
        counts = counts if onto is None else csr_matrix(onto.T @ counts)
        items = counts.shape[0]
        frequency = np.bincount(counts.indices, minlength=len(self.terms))
        self.idf = np.log1p((items - frequency + 0.5) / (frequency + 0.5)).astype(np.float32)
        times, idf = counts.data, self.idf[counts.indices]

        def of_item(values: Array) -> Array:
            """Return, for each entry, the sum of `values` over its item."""
            sums = csr_matrix((values, counts.indices, counts.indptr), counts.shape) @ np.ones(len(self.terms), "f")
            return np.repeat(sums, np.diff(counts.indptr))

        if weighting == "bm25":
            usual = max(times.sum(dtype=float), 1e-9) / max(int(np.count_nonzero(np.diff(counts.indptr))), 1)
            weights = idf * times * 2.2 / (times + 1.2 * (0.5 + 0.5 * of_item(times) / usual))
        elif weighting == "share":
            weights = times / (np.bincount(counts.indices, times)[counts.indices] + 0.5)
        elif weighting == "cover":
            weights = idf / of_item(idf)
        else:
            weights = idf / np.sqrt(of_item(idf * idf))
        postings = csr_matrix(
            (weights.astype(np.float32, copy=False), counts.indices, counts.indptr), counts.shape
        ).T.tocsr()
        self.postings = top_of_rows(
            postings, most, None if prior is None else postings.data * prior.astype("f")[postings.indices]
        )

    def _matrix(self, terms: Ragged) -> csr_matrix:
        ones = np.ones(len(terms.values), np.float32)
        columns = [self.terms(some).astype(np.int32) for some in np.array_split(terms.values, 1 + len(ones) // 10**6)]
        matrix = csr_matrix((ones, np.concatenate(columns), terms.offsets.copy()), (len(terms), len(self.terms)))
        matrix.sum_duplicates()
        matrix.data[:] = 1
        return matrix

    def search(self, terms: Ragged) -> csr_matrix:
        """Return scores (queries, items). BM25 is divided by the query's whole weight, so that queries compare."""
        queries = self._matrix(terms)
        if self.weighting == "bm25":
            queries = scale_rows(queries, 1 / np.maximum(queries @ self.idf, 1e-9))
        elif self.weighting != "cover":
            queries.data *= self.idf[queries.indices]
            size = row_sums(queries) if self.weighting == "share" else np.sqrt(row_sums(queries.power(2)))
            queries = scale_rows(queries, 1 / np.maximum(size, 1e-9))
        return queries @ self.postings
