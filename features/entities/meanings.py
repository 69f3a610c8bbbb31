"""Matches queries to entities by what they mean: through an entity's own text, and through like queries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from slatewise.features.entities.statistics import CLICK, DOCUMENT, RESULT, EntityStatistics
from slatewise.features.lexicon import row_sums
from slatewise.features.sentence_encoder import SentenceEncoder
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, dots, largest, lazy, unit
from slatewise.infra.text import keys_of

NEAREST, LIKE_QUERIES, MOST_LIKE = 16, 8, 20_000
MOST_PAIRS = 20_000  # that the metric is learned from
SHRINKAGE = 0.75  # of that metric toward the plain cosine, in units of one over the encoder's width
REMEMBERED = 20_000
OF_TEXT = ("meaning", "meaning_behind", "adapted_meaning", "adapted_meaning_behind")
FEATURES = ("likest_meaning", "like_meaning", "like_meaning_of_best", *OF_TEXT)


class QueryEncodings:
    """Encodes queries, apart from those that the release has stored or that were asked lately."""

    def __init__(self, encoder: SentenceEncoder, stored: Arrays) -> None:
        self.encoder, self.rows, self.stored = encoder, IdMap(stored["encoded_keys"]), stored["encoded"]
        self._lately: dict[str, Array] = {}

    def __call__(self, queries: Sequence[str]) -> Array:
        rows, vectors = self.rows(keys_of(queries)), np.empty((len(queries), self.encoder.dim), np.float32)
        vectors[rows > 0] = self.stored[rows[rows > 0] - 1]
        lately = self._lately = self._lately if len(self._lately) < REMEMBERED else {}
        for at in np.flatnonzero(rows == 0).tolist():
            if (query := queries[at]) not in lately:
                lately[query] = self.encoder.queries([query])[0]
            vectors[at] = lately[query]
        return vectors


@dataclass(frozen=True)
class Meanings:
    """What a release's encoder makes of queries and entities."""

    queries: QueryEncodings
    index: Any  # FAISS, of the entities' encodings; None where they have no text

    @classmethod
    def load(cls, encoder: SentenceEncoder, statistics: EntityStatistics, index: Any) -> Meanings:
        """`index` is the content of the FAISS file, if there is one."""
        import faiss

        entities = faiss.deserialize_index(np.frombuffer(index, np.uint8)) if index else None
        return cls(QueryEncodings(encoder, statistics.encodings), entities)


class MeaningRecall:
    """The part of recall that needs the encoder. It learns only from the statistics that it is given."""

    def __init__(self, meanings: Meanings, statistics: EntityStatistics) -> None:
        self.encode, self.index, self.statistics = meanings.queries, meanings.index, statistics
        self.is_stored = self.encode.rows(keys_of(statistics.queries)) > 0
        people = row_sums(statistics.matrix("users", CLICK, DOCUMENT)) * self.is_stored
        self.past = np.argsort(-people, kind="stable")[: min(np.count_nonzero(people), MOST_LIKE)]
        self.past_vectors = self.encode([statistics.queries[at] for at in self.past.tolist()])

    @lazy
    def _metric(self) -> tuple[Array, Array]:
        """A centre, and a map that shrinks the directions in which queries differ from the entities they led to."""
        pairs, dim = self.statistics.matrix("weight", CLICK, DOCUMENT, RESULT).tocoo(), self.encode.encoder.dim
        chosen = np.flatnonzero(self.is_stored[pairs.row])
        chosen = chosen[:: len(chosen) // MOST_PAIRS + 1]
        queries, which, counts = np.unique(pairs.row[chosen], return_inverse=True, return_counts=True)
        asked = self.encode([self.statistics.queries[at] for at in queries.tolist()])[which]
        weights = counts[which, None].astype(np.float32) ** -0.5
        apart = (self._entities(pairs.col[chosen]) - asked) * np.sqrt(weights)
        variances, axes = np.linalg.eigh(apart.T @ apart / (weights.sum() + dim))
        centre = self._entities(np.arange(0, self.index.ntotal, self.index.ntotal // 2000 + 1))
        length = np.mean(dots(spread := centre - centre.mean(axis=0), spread)) + 1e-3
        return centre.sum(axis=0) / (len(centre) + 1), axes / np.sqrt(variances + SHRINKAGE * length / dim)

    def _entities(self, rows: Array) -> Array:
        return np.asarray(self.index.reconstruct_batch(rows.astype(np.int64)))

    def like(self, vectors: Array) -> csr_matrix:
        """Return the cosines (queries, past queries) of each query's nearest past ones."""
        cosines, count = vectors @ self.past_vectors.T, min(LIKE_QUERIES, len(self.past))
        top = np.argpartition(-cosines, count - 1, axis=1)[:, :count] if count else np.zeros((len(vectors), 0), int)
        values, shape = np.take_along_axis(cosines, top, axis=1).clip(0), (len(vectors), len(self.is_stored))
        return csr_matrix((values.ravel(), self.past[top].ravel(), count * np.arange(len(vectors) + 1)), shape)

    def nearest(self, vectors: Array) -> Array:
        """Return each query's nearest entities, with -1 for none."""
        return np.asarray(self.index.search(vectors, NEAREST)[1]) if self.index else np.full((len(vectors), 1), -1)

    def features(self, vectors: Array, entities: Ragged) -> Arrays:
        """Return each candidate's cosine with its query, plain and adapted, and how far each is behind the best."""
        if not self.index:  # zeros, since a warm start's ranker may be from a night when entities had text
            return dict.fromkeys(OF_TEXT, np.zeros(len(entities.values), np.float32))
        rows, which = np.unique(entities.values, return_inverse=True)
        own, (centre, metric), found = self._entities(rows), self._metric, {}
        has_text = (dots(own, own) > 0)[which]
        for name, (asked, answers) in {
            "meaning": (unit(vectors - centre), unit(own - centre)),
            "adapted_meaning": (unit((vectors - centre) @ metric), unit((own - centre) @ metric)),
        }.items():
            found[name] = cosines = dots(asked[entities.owner], answers[which]) * has_text
            found[f"{name}_behind"] = largest(entities.owner, cosines, len(entities), -1)[entities.owner] - cosines
        return found
