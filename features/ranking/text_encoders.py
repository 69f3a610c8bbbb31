"""The encoders that turn documents and queries into vectors. The rest of the ranker knows only `TextEncoder`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from slatewise.infra.arrays import Array, Arrays, Ragged, unit, weighted_sum


class TextEncoder(Protocol):
    """Puts documents and queries in one space, as vectors of length one, or zero where it knows nothing of the text.

    `words` holds each text's words as rows of the release's vocabulary, where row 0 is the unknown word.
    """

    name: ClassVar[str]

    @property
    def dim(self) -> int: ...

    def documents(self, texts: Sequence[str], words: Ragged) -> Array:
        """Encode documents, once for each release. Their words include categorical attributes, as `brand=acme`."""

    def queries(self, words: Ragged) -> Array:
        """Encode queries, for every batch. A user's state keeps the words of past queries, and not their text."""

    def dump(self) -> Arrays:
        """Return the arrays that `load` needs, to be stored with the release."""

    @classmethod
    def load(cls, arrays: Arrays) -> Self: ...


@dataclass(frozen=True)
class WordVectors:
    """Encodes a text as the TF-IDF-weighted mean of its words' vectors."""

    name: ClassVar[str] = "word_vectors"
    vectors: Array  # (words, dim)
    idf: Array

    @property
    def dim(self) -> int:
        return int(self.vectors.shape[1])

    def documents(self, texts: Sequence[str], words: Ragged) -> Array:
        return self.queries(words)

    def queries(self, words: Ragged) -> Array:
        return unit(weighted_sum(words, self.vectors, self.idf[words.values]))

    def dump(self) -> Arrays:
        return {"vectors": self.vectors, "idf": self.idf}

    @classmethod
    def load(cls, arrays: Arrays) -> Self:
        return cls(arrays["vectors"], arrays["idf"])


ENCODERS: dict[str, type[TextEncoder]] = {encoder.name: encoder for encoder in (WordVectors,)}


def dump_encoder(encoder: TextEncoder) -> Arrays:
    return encoder.dump() | {"encoder": np.frombuffer(encoder.name.encode(), np.uint8)}


def load_encoder(arrays: Arrays) -> TextEncoder:
    """Load the encoder that a release stored. One that names none has word vectors."""
    return ENCODERS[arrays["encoder"].tobytes().decode() if "encoder" in arrays else WordVectors.name].load(arrays)
