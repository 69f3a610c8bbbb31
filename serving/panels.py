"""Makes a query's panel of entities: recalls, ranks, explores and groups them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slatewise.features.entities.recall import SOURCES, Recall, Recalled
from slatewise.features.lexicon import Texts
from slatewise.infra.arrays import Array, Arrays, Ragged
from slatewise.infra.text import key_of
from slatewise.serving.ranking import Network, falling

MOST_CONCEPTS = 3
LEAST_RECALLED = 10
PRIOR_IMPRESSIONS = 4
_SOURCE_NAMES = list(SOURCES)


class Item(NamedTuple):
    entity: int
    score: float
    source: str


def padded(entities: Ragged, features: Array, cosines: Array) -> Arrays:
    """Return the panel ranker's inputs, padded to (queries, candidates, …)."""
    at = entities.having(np.arange(len(entities.values))).padded(int(entities.lengths.max()), -1)
    return {"features": features[at], "cosines": cosines[at], "mask": at >= 0}


def thompson(expected: Array, clicks: Array, exposure: Array, random: np.random.Generator) -> int:
    """Return the candidate whose click rate is highest in one draw from the Beta posteriors."""
    wins = 1 + PRIOR_IMPRESSIONS * expected + clicks
    return int(random.beta(wins, PRIOR_IMPRESSIONS + np.maximum(exposure - clicks, 0)).argmax())


@dataclass(frozen=True)
class Panels:
    """Makes the panels of one release, from its recall, vector index and networks."""

    recall: Recall
    index: Any  # FAISS
    buckets: int
    encoder: Network
    ranker: Network | None
    release: str = ""
    slots: int = 10
    explore: float = 0
    features: list[str] | None = None  # those that the ranker was trained on
    rule_weight: float = 0  # of the score by rule, beside the ranker's, for a query that is new

    def vectors(self, texts: Texts) -> Array:
        return self.encoder(texts.encoder_inputs(self.buckets))

    def candidates(self, queries: Sequence[str], least: int) -> tuple[Recalled, Array]:
        """Return the recalled entities, and the matcher's cosine of each with its query."""
        texts = Texts(queries)
        vectors = self.vectors(texts)
        recalled = self.recall(queries, texts, self.index.search(vectors, least)[1], least, self.features)
        entities = recalled.entities
        return recalled, np.einsum("ij,ij->i", vectors[entities.owner], self.index.reconstruct_batch(entities.values))

    def __call__(self, queries: Sequence[str], top: int, beyond: int = 0) -> list[list[Item]]:
        """Return the best `top` entities for each query key, and up to `beyond` more of those recalled for that."""
        recalled, cosines = self.candidates(queries, max(top, self.slots, LEAST_RECALLED))
        top += beyond
        entities = recalled.entities
        inputs = padded(entities, recalled.features, cosines)
        scores = recalled.evidence
        if self.ranker:  # which has learned mostly from queries that words or clicks could answer
            is_new = np.diff(self.recall.past_queries(queries).indptr) == 0
            learned = self.ranker(inputs)[inputs["mask"]] + self.rule_weight * is_new[entities.owner] * scores
            scores = np.where(recalled.meant_only[entities.owner], scores, learned)
        scores = falling(entities, scores)
        order = entities.having(np.lexsort((-scores, entities.owner)))
        popular = [Item(e, -float(at), "popular") for at, e in enumerate(self.recall.popular[:top].tolist())]
        return [
            self._panel(query, order[row], scores, recalled)[:top] if recalled.understood[row] else popular
            for row, query in enumerate(queries)
        ]

    def _panel(self, query: str, order: Array, scores: Array, recalled: Recalled) -> list[Item]:
        sorted_scores, last = scores[order], self.slots - 1
        sources = [_SOURCE_NAMES[source] for source in recalled.source[order].tolist()]
        seed = key_of(f"{self.release} {query}") % 2**63
        if 0 < last < len(order) - 1 and seed % 1000 < 1000 * self.explore:
            rest, odds = order[last:], np.exp(sorted_scores - sorted_scores[0])
            drawn = thompson(
                odds[last:] / odds.sum(), recalled.clicks[rest], recalled.exposure[rest], np.random.default_rng(seed)
            )
            if drawn:
                order = np.insert(np.delete(order, last + drawn), last, rest[drawn])
                sources.pop(last + drawn)
                sources.insert(last, "explore")
        return list(map(Item, recalled.entities.values[order].tolist(), sorted_scores.tolist(), sources, strict=True))


def group(concepts: list[list[str]]) -> list[str | None]:
    """Return a concept for each entity of a panel, from the few that cover it best, or None if it has none of them."""
    chosen: list[str | None] = [None] * len(concepts)
    for _ in range(MOST_CONCEPTS):
        left = Counter(c for own, given in zip(concepts, chosen, strict=True) if not given for c in dict.fromkeys(own))
        for best, _count in left.most_common(1):
            chosen = [given or (best if best in own else None) for own, given in zip(concepts, chosen, strict=True)]
    return chosen
