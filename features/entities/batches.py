"""Turns query-entity pairs into the matcher's inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from slatewise.features.entities.statistics import Entities
from slatewise.features.lexicon import Texts
from slatewise.infra.arrays import Array, Arrays, Ragged, stacked

NAME_WORDS = 12
RANDOM_NEGATIVES = 128


def pack_pairs(queries: Sequence[str], entity: Array, weight: Array, buckets: int) -> Arrays:
    """Return pairs as the arrays of a training row, with each query as the sub-word pieces of its words."""
    texts = Texts(queries)
    pieces = texts.numbers.having(texts.pieces(buckets)[texts.numbers.values + 1])
    return {**pieces.dump("pieces"), "entity": entity.astype(np.int32), "weight": weight.astype(np.float32)}


class EntityBatches:
    """Makes the matcher's inputs: entities to embed, and training batches with their negatives."""

    def __init__(self, entities: Entities, buckets: int, frequency: Array | None = None, seed: int = 0) -> None:
        """Hash the entities' words. `frequency`, needed only for training, is each entity's number of pairs."""
        aliases, about = entities.aliases, entities.about
        self.pieces = np.vstack([aliases.pieces(buckets), about.pieces(buckets)[1:]])
        first_alias = np.searchsorted(entities.alias_entity, np.arange(len(entities) + 1))
        self.names = Ragged(aliases.numbers.values + 1, aliases.numbers.offsets[first_alias]).head(NAME_WORDS)
        self.about = about.numbers.having(about.numbers.values + 1 + len(aliases.vocabulary))
        self.share = None if frequency is None else frequency / max(frequency.sum(), 1)
        self.random = np.random.default_rng(seed)

    def entities(self, rows: Array) -> Arrays:
        """Return the inputs from which the matcher embeds the entities of these rows."""
        names, about = self.names.take(rows), self.about.take(rows)
        used, place = np.unique(np.concatenate([[0], names.values, about.values]), return_inverse=True)
        names, about = (names.having(place[1 : 1 + len(names.values)]), about.having(place[1 + len(names.values) :]))
        padded = {
            name: text.padded(int(text.lengths.max(initial=1))) for name, text in (("names", names), ("about", about))
        }
        return padded | {"entities": rows, "pieces": self.pieces[used]}

    def __call__(self, packs: list[Arrays]) -> Arrays:
        """Collate a training batch. Its negatives are the batch's other entities and some drawn uniformly."""
        assert self.share is not None
        pairs = stacked(packs)
        count, size = len(pairs["entity"]), len(self.share)
        drawn = np.concatenate([pairs["entity"], self.random.integers(size, size=RANDOM_NEGATIVES)])
        rows, target = np.unique(drawn, return_inverse=True)
        batch, words = self.entities(rows), Ragged.load(pairs, "pieces")
        numbers = words.having(np.arange(len(words.values)) + len(batch["pieces"]))
        probability = -np.expm1(-count * self.share[rows] - RANDOM_NEGATIVES / size)  # of being in a batch
        return batch | {
            "pieces": np.vstack([batch["pieces"], words.values]),
            "words": numbers.padded(int(numbers.lengths.max(initial=1))),
            "log_chance": np.log(probability).astype(np.float32),
            "target": target[:count],
            "weight": pairs["weight"],
        }
