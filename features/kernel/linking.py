"""Finding the entities that a text names."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .arrays import Array, Ragged
from .knowledge import Entities
from .lexicon import Texts

LONGEST_ALIAS = 6


class Linker:
    """Longest alias first. A shared alias goes to the entity with the highest `preference`."""

    def __init__(self, entities: Entities, preference: Array) -> None:
        """`preference` has one value for each alias of each entity."""
        order = np.argsort(preference, kind="stable").tolist()
        names, owner = entities.aliases.tokens, entities.alias_entity.tolist()
        self._entity = {" ".join(names[at]): owner[at] for at in order}

    def _link(self, words: Sequence[str]) -> list[int]:
        found, start = [], 0
        while start < len(words):
            for stop in range(min(len(words), start + LONGEST_ALIAS), start, -1):
                if (entity := self._entity.get(" ".join(words[start:stop]))) is not None:
                    found.append(entity)
                    break
            start = stop
        return list(dict.fromkeys(found))

    def __call__(self, texts: Texts) -> Ragged:
        return Ragged.of([self._link(words) for words in texts.tokens])
