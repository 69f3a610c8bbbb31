"""A pretrained encoder as the ranker keeps it: narrowed to the catalogue's main axes, and distilled into words."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slatewise.infra.arrays import Array, Arrays, unit

WIDTH = 128
_PREFIX = "meaning_"


@dataclass(frozen=True)
class MeaningSpace:
    centre: Array  # of the documents' encodings
    axes: Array  # (the encoder's width, `WIDTH` at most)
    words: Array  # a vector for each of the first rows of the vocabulary

    @classmethod
    def fit(cls, documents: Array, words: Array) -> MeaningSpace:
        """Make the space from the encodings of some documents, and of the vocabulary's first words."""
        documents, words = documents.astype(np.float32), words.astype(np.float32)
        is_word = words.any(axis=1, keepdims=True)  # and not an attribute
        centre, word_centre = documents.sum(axis=0) / (len(documents) + 1), words.sum(axis=0) / (int(is_word.sum()) + 1)
        spread = (documents - centre).astype(np.float64)
        axes = np.linalg.eigh(spread.T @ spread)[1][:, ::-1][:, :WIDTH]
        axes = (axes * np.where(axes.sum(axis=0) < 0, -1, 1)).astype(np.float32)
        return cls(centre, axes, np.pad(unit(words - word_centre) * is_word @ axes, ((1, 0), (0, 0))))

    def documents(self, encodings: Array) -> Array:
        """Narrow documents' encodings. One of zeros stays so."""
        narrowed = unit((encodings - self.centre) @ self.axes) * encodings.any(axis=1, keepdims=True)
        return np.asarray(narrowed, np.float16)

    def dump(self) -> Arrays:
        return {_PREFIX + name: values for name, values in vars(self).items()}

    @classmethod
    def load(cls, arrays: Arrays) -> MeaningSpace | None:
        found = {name.removeprefix(_PREFIX): values for name, values in arrays.items() if name.startswith(_PREFIX)}
        return cls(**found) if found else None
