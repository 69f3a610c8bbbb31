"""BM25 over all of each entity's text, which can score any candidate exactly."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix

from slatewise.features.lexicon import Texts, row_sums, scale_rows, top_of_rows
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, largest

K1, B = 1.2, 0.75
POSTINGS = 1000  # of each term, that recall searches


class FullText:
    """Matches words by their `roots`."""

    def __init__(self, texts: Texts) -> None:
        self.terms = IdMap(np.unique(texts.roots.values))
        counts = self._counts(texts)
        frequency, lengths = np.bincount(counts.indices, minlength=len(self.terms)), row_sums(counts)
        self.idf = np.log1p((len(texts) - frequency + 0.5) / (frequency + 0.5)).astype(np.float32)
        self.idf[0] = 0
        relative = np.repeat(lengths / max(lengths.mean(), 1), np.diff(counts.indptr))
        counts.data *= (K1 + 1) / (counts.data + K1 * (1 - B + B * relative))
        self.weights, self.postings = counts, top_of_rows(counts.T.tocsr(), POSTINGS)

    def _counts(self, texts: Texts) -> csr_matrix:
        roots = texts.roots
        entries = np.ones(len(roots.values), np.float32), self.terms(roots.values), roots.offsets.copy()
        counts = csr_matrix(entries, (len(texts), len(self.terms)))
        counts.sum_duplicates()
        return counts

    def _queries(self, texts: Texts) -> csr_matrix:
        queries = self._counts(texts)
        queries.data = self.idf[queries.indices]
        return scale_rows(queries, 1 / np.maximum(row_sums(queries), 1e-9))

    def search(self, texts: Texts) -> csr_matrix:
        """Return scores (queries, entities), in which a common term counts only for its best entities."""
        return self._queries(texts) @ self.postings

    def features(self, texts: Texts, entities: Ragged) -> Arrays:
        """Return each candidate's BM25 and the share of its query that it covers, alone and against the best."""
        queries = self._queries(texts)
        terms = Ragged(queries.indices, queries.indptr).at(entities.owner)
        at = entities.values[terms.owner], queries.indices[terms.values]
        weights: Array = np.asarray(self.weights[at]).ravel() if len(terms.values) else np.zeros(0)
        found = {}
        for name, values in (("bm25", weights), ("covered", weights > 0)):
            found[name] = sums = terms.sum(values * queries.data[terms.values])
            found[f"{name}_behind"] = largest(entities.owner, sums, len(entities))[entities.owner] - sums
        return found
