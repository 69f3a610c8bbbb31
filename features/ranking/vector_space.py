"""A vector space, and a catalogue of documents expressed in it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from slatewise.features.ranking.attributes import AttributeSpace, level
from slatewise.features.ranking.bodies import Bodies, bodies_of
from slatewise.features.ranking.meaning_space import MeaningSpace
from slatewise.features.ranking.text_encoders import TextEncoder, WordVectors, dump_encoder, load_encoder
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, unit
from slatewise.infra.text import key_rows, keys_of, signatures, tokens

DOCUMENT_TERMS = 16
DOCUMENT_TRAITS = 24
DOCUMENT_WORDS = 1024
_QUALIFIER = re.compile(r"\s(?:with|for|in|[-–|])\s|[(,]", re.IGNORECASE)


def traits_of(document: Mapping[str, Any]) -> list[str]:
    """Return a document's categorical attributes as words such as `brand=acme`, taking from each column in turn."""
    columns = sorted(dict(document.get("categories") or {}).items())
    ranked = [(i, f"{name}={v}") for name, values in columns for i, v in enumerate(values)]
    return [trait for _, trait in sorted(ranked)[:DOCUMENT_TRAITS]]


def text_of(document: Mapping[str, Any]) -> str:
    return f"{document.get('title') or ''} {document.get('text') or ''}"[: 16 * DOCUMENT_WORDS]


def words_of(document: Mapping[str, Any]) -> list[str]:
    return tokens(text_of(document))[:DOCUMENT_WORDS]


def head_of(document: Mapping[str, Any]) -> list[str]:
    """Return the two words that most often name the thing itself: the title's last before anything qualifies it."""
    return tokens(_QUALIFIER.split((document.get("title") or "")[:300], maxsplit=1)[0])[-2:]


def terms_of(words: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(words))[:DOCUMENT_TERMS]


@dataclass(frozen=True)
class VectorSpace:
    """The vocabulary, text encoder and id map, which are fixed from one full retrain to the next.

    Row 0 of each table is the unknown word.
    """

    words: IdMap
    idf: Array
    encoder: TextEncoder
    embedded: IdMap  # documents that have a learned vector
    number_keys: Array  # the numeric attributes
    number_quantiles: Array  # (attributes, quantiles)
    attributes: AttributeSpace = field(default_factory=AttributeSpace)
    meaning: MeaningSpace | None = None
    body: tuple[int, ...] = ()  # where documents are long: the distinct words kept of each, and their usual length

    @property
    def dim(self) -> int:
        return self.encoder.dim

    def embed(self, terms: Ragged) -> Array:
        """Encode queries, given the keys of their words."""
        return self.encoder.queries(terms.having(self.words(terms.values)))

    def featurize(self, documents: Sequence[Mapping[str, Any]]) -> Arrays:
        """Featurize rows of `clean/documents` as the arrays of a `Catalogue`."""
        words = [words_of(document) for document in documents]
        traits, heads = list(map(traits_of, documents)), list(map(head_of, documents))
        keys = key_rows(w + t for w, t in zip(words, traits, strict=True))
        vectors = self.encoder.documents(list(map(text_of, documents)), keys.having(self.words(keys.values)))
        numbers = np.full((len(documents), len(self.number_keys)), np.nan, np.float32)
        columns = {key: column for column, key in enumerate(self.number_keys.tolist())}
        for row, document in enumerate(documents):
            if len(document.get("vector") or ()) == self.dim:
                vectors[row] = unit(np.array(document["vector"]))
            given = dict(document.get("numbers") or {})
            for key, value in zip(keys_of(given).tolist(), given.values(), strict=True):
                if key in columns:
                    numbers[row, columns[key]] = value
        for column, quantiles in enumerate(self.number_quantiles):
            numbers[:, column] = level(numbers[:, column], quantiles)
        parts = [trait.partition("=") for own in traits for trait in own]
        optional = bodies_of(words, *self.body) if self.body else {}
        if self.meaning:
            blank = bytes(2 * len(self.meaning.centre))
            encodings = np.frombuffer(b"".join(each.get("encoding") or blank for each in documents), np.float16)
            optional["meanings"] = self.meaning.documents(encodings.reshape(len(documents), -1))
        return optional | {
            "keys": keys_of(document["doc_id"] for document in documents),
            "vectors": vectors.astype(np.float16),
            "numbers": np.nan_to_num(numbers),
            "signatures": signatures([document.get("title") or "" for document in documents]),
            **key_rows(map(terms_of, words)).dump("terms"),
            **key_rows(traits).dump("traits"),
            **key_rows(heads).dump("heads"),
            "head_signatures": signatures(list(map(" ".join, heads))),
            "trait_names": keys_of(name for name, _, _ in parts),
            "trait_values": keys_of(value for _, _, value in parts),
        }

    def dump(self) -> Arrays:
        keys = {"words": self.words.keys, "embedded": self.embedded.keys}
        plain = {name: getattr(self, name) for name in ("idf", "number_keys", "number_quantiles")}
        optional = {"body": np.array(self.body, np.int64)} | (self.meaning.dump() if self.meaning else {})
        return plain | keys | optional | dump_encoder(self.encoder) | self.attributes.dump()

    @classmethod
    def load(cls, arrays: Arrays) -> VectorSpace:
        numbers = arrays["number_keys"], arrays["number_quantiles"], AttributeSpace.load(arrays)
        optional = MeaningSpace.load(arrays), tuple(map(int, arrays.get("body", ())))
        words, embedded = IdMap(arrays["words"]), IdMap(arrays["embedded"])
        return cls(words, arrays["idf"], load_encoder(arrays), embedded, *numbers, *optional)


class Catalogue:
    """Each document's vector, terms and attributes, as features read them. Row 0 stands for any unknown document."""

    def __init__(self, space: VectorSpace, arrays: Arrays) -> None:
        """Wrap the arrays from `VectorSpace.featurize`, whose first document must be the blank one."""
        self.space = space
        self.rows = IdMap(arrays["keys"][1:])
        self.vectors = arrays["vectors"].astype(np.float32)
        self.numbers = arrays["numbers"]
        self.signatures = arrays["signatures"]
        self.head_signatures = arrays.get("head_signatures")  # older releases have none
        self.head_words = space.words(Ragged.load(arrays, "heads").padded(2)) if space.meaning else None
        self.meanings = arrays.get("meanings", self.vectors[:, :0])
        self.bodies = Bodies(arrays) if space.body else None
        self.terms = Ragged.load(arrays, "terms")
        self.traits = Ragged.load(arrays, "traits")
        self.trait_names, self.trait_values = (  # lake format 2 has neither
            self.traits.having(arrays.get(name, self.traits.values)) for name in ("trait_names", "trait_values")
        )

    @classmethod
    def blank(cls) -> Catalogue:
        """Make a catalogue with no documents, no words and no attributes."""
        none, idf = np.zeros(0, np.int64), np.ones(1, np.float32)
        space = VectorSpace(
            IdMap(none), idf, WordVectors(np.zeros((1, 2), np.float32), idf), IdMap(none), none, np.zeros((0, 2))
        )
        return cls(space, space.featurize([BLANK_DOCUMENT]))

    @cached_property
    def word_bits(self) -> Array:
        """Each document's words, hashed into a set of 256 bits, as (documents, 4)."""
        bits, (part, bit) = np.zeros((len(self.terms), 4), np.uint64), np.divmod(self.terms.values % 256, 64)
        np.bitwise_or.at(bits, (self.terms.owner, part), np.uint64(1) << bit.astype(np.uint64))
        return bits

    @cached_property
    def category_names(self) -> Array:
        return np.unique(self.trait_names.values)

    @cached_property
    def _term_counts(self) -> tuple[IdMap, Array]:
        terms, counts = np.unique(self.terms.values, return_counts=True)
        return IdMap(terms), np.append(0, counts)

    def documents_with(self, terms: Array) -> Array:
        """Count the documents that have each of these terms."""
        rows, counts = self._term_counts
        return counts[rows(terms)]

    @cached_property
    def term_idf(self) -> Ragged:
        return self.terms.having(self.space.idf[self.space.words(self.terms.values)])


BLANK_DOCUMENT = {"doc_id": ""}
