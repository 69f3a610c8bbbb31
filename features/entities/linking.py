"""Finds the entities that a text names."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from slatewise.features.entities.statistics import Entities
from slatewise.features.lexicon import Texts
from slatewise.infra.arrays import Array, IdMap, Ragged, mix

LONGEST_ALIAS = 6


def _phrases(words: Ragged) -> Iterator[Array]:
    """Yield, for each length from 1, a key for the phrase that starts at each word; 0 where its text ends too soon."""
    keys, left = np.zeros_like(words.values), words.lengths[words.owner] - words.place
    for more in range(LONGEST_ALIAS):
        keys = mix(keys, np.roll(words.values, -more))
        yield keys * (left > more)


class Linker:
    """Links texts to entities, longest alias first. A shared alias goes to the entity with the highest preference."""

    def __init__(self, entities: Entities, preference: Array) -> None:
        """Index the aliases. `preference` has one value for each alias of each entity."""
        words, keys = entities.aliases.words, np.zeros(len(preference), np.int64)
        for length, phrases in enumerate(_phrases(words), 1):
            keys[words.lengths == length] = phrases[words.offsets[:-1][words.lengths == length]]
        order = np.argsort(preference, kind="stable")[::-1]
        order = order[keys[order] != 0]
        self._aliases, self._entity = IdMap(keys[order]), np.append(-1, entities.alias_entity[order])

    def __call__(self, texts: Texts) -> Ragged:
        """Return the rows of the entities that each text names."""
        words = texts.words
        entity, length = np.full((2, len(words.values)), -1)
        for size, phrases in enumerate(_phrases(words), 1):
            named = self._entity[self._aliases(phrases)]
            entity[named >= 0], length[named >= 0] = named[named >= 0], size
        found: list[dict[int, None]] = [{} for _ in range(len(words))]
        at, free = np.flatnonzero(entity >= 0), 0
        for start, text, which, size in np.stack([at, words.owner[at], entity[at], length[at]], axis=1).tolist():
            if start >= free:
                found[text][which], free = None, start + size
        return Ragged.of(found)
