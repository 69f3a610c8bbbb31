"""Corrects spelling: a word that nobody has typed is read as a known word that is one edit from it."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter

import numpy as np

from slatewise.features.lexicon import Texts

SHORTEST, LONGEST, MOST_WORDS = 4, 24, 50_000


def _variants(word: str) -> list[str]:
    """Return the word and its one-letter deletions.

    Two words share one of these if a letter was added, lost, changed or moved.
    """
    return [word, *(word[:at] + word[at + 1 :] for at in range(len(word)))]


def _is_correctable(word: str) -> bool:
    return SHORTEST <= len(word) <= LONGEST and word.isalpha()


class Speller:
    """Replaces each unknown word of a text with the commonest known word that is one edit from it."""

    def __init__(self, *known: Texts) -> None:
        self._counts: Counter[str] = Counter()
        for texts in known:
            self._counts.update(dict(zip(texts.vocabulary, np.bincount(texts.numbers.values).tolist(), strict=True)))
        self._sorted = [*sorted(self._counts), ""]
        common = [word for word, _ in self._counts.most_common(MOST_WORDS) if _is_correctable(word)]
        self._word = {variant: word for word in reversed(common) for variant in _variants(word)}

    def _corrected(self, word: str) -> str:
        """Return the word's correction. A known word stays as it is, and so does a prefix of one."""
        if not _is_correctable(word) or self._sorted[bisect_left(self._sorted, word, hi=len(self._counts))].startswith(
            word
        ):
            return word
        return max(filter(None, map(self._word.get, _variants(word))), key=self._counts.__getitem__, default=word)

    def __call__(self, texts: Texts) -> Texts:
        return texts.having(list(map(self._corrected, texts.vocabulary)))
