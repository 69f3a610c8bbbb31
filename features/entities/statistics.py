"""A release's entity statistics: the catalogue of entities, and which queries led to them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from slatewise.features.entities.full_text import FullText
from slatewise.features.lexicon import Texts
from slatewise.infra.arrays import Array, Arrays, among
from slatewise.infra.text import keys_of

# The paper's four kinds of pair, then: the engine ranked the entity's document high; the panel showed it.
KINDS = ("click", "document", "query", "tag", "result", "panel")
CLICK, DOCUMENT, QUERY, TAG, RESULT, PANEL = range(len(KINDS))
COMPACT_ABOVE = 100_000
NAME_WORDS, MOST_WORDS, ALL_WORDS = 16, 1024, 20_000_000  # indexed of a name, of an entity, and of all entities
PAIR_COLUMNS = ("query", "entity", "kind", "part", "weight", "users", "recent")


class _Compact(Sequence[Any]):
    """A list kept as JSON, 32 values to a string: as Python objects, a million entities take most of a gigabyte."""

    def __init__(self, values: list[Any]) -> None:
        self._size, self._blocks = len(values), [json.dumps(values[at : at + 32]) for at in range(0, len(values), 32)]

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, row: Any) -> Any:
        return json.loads(self._blocks[row // 32])[row % 32]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(json.loads, self._blocks))


@dataclass(frozen=True)
class Entities:
    """The catalogue of entities, in the order of `faiss_id`. An entity known only by its id has no names."""

    ids: list[str]
    names: Sequence[list[str]]  # the name, then the aliases
    concepts: Sequence[list[str]]
    tags: Sequence[list[str]]
    descriptions: Sequence[str]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def aliases(self) -> Texts:
        return Texts((name for names in self.names for name in names), NAME_WORDS)

    @cached_property
    def alias_entity(self) -> Array:
        """The entity row of each text of `aliases`."""
        return np.repeat(np.arange(len(self)), [len(names) for names in self.names])

    @cached_property
    def about(self) -> Texts:
        """The start of each entity's description, with its concepts and tags."""
        parts = zip(self.descriptions, self.concepts, self.tags, strict=True)
        return Texts((" ".join([text[:200], *concepts, *tags]) for text, concepts, tags in parts), 48)

    @cached_property
    def full_text(self) -> FullText:
        """An index of each entity's names, concepts, tags and description."""
        most = int(np.clip(ALL_WORDS // len(self), NAME_WORDS, MOST_WORDS))
        parts = zip(self.names, self.concepts, self.tags, self.descriptions, strict=True)
        texts = (" ".join([*names, *concepts, *tags, text])[: 16 * most] for names, concepts, tags, text in parts)
        return FullText(Texts(texts, most))

    def dump(self) -> Arrays:
        return {
            "entities": _as_bytes([self.ids, *map(list, (self.names, self.concepts, self.tags, self.descriptions))])
        }

    @classmethod
    def load(cls, arrays: Arrays) -> Entities:
        ids, *texts = json.loads(arrays["entities"].tobytes())
        return cls(ids, *(_Compact(values) if len(ids) > COMPACT_ABOVE else values for values in texts))


def _as_bytes(value: Any) -> Array:
    return np.frombuffer(json.dumps(value, ensure_ascii=False).encode(), np.uint8)


@dataclass(frozen=True)
class EntityStatistics:
    """The query-entity pairs and the entity graph, which recall draws on."""

    entities: Entities
    queries: list[str]
    common: Array  # whether enough people typed each query for it to be shared
    pairs: Arrays  # `part` numbers the periods of the log; `recent` is `weight` decayed by age
    neighbours: Array  # (entities, k) by graph embedding; -1 where there is none
    degree: Array
    encodings: Arrays = field(default_factory=dict)  # the commonest queries' `encoded_keys`, and each one `encoded`

    @property
    def has_clicks(self) -> bool:
        return bool(np.isin(self.pairs["kind"], (CLICK, DOCUMENT)).any())

    def where(self, keep: Array) -> EntityStatistics:
        """Return the statistics with only the pairs that `keep` marks, and the queries that those mention."""
        pairs = {name: values[keep] for name, values in self.pairs.items()}
        used, pairs["query"] = np.unique(pairs["query"], return_inverse=True)
        return replace(self, pairs=pairs, queries=[self.queries[at] for at in used], common=self.common[used])

    def shared(self) -> EntityStatistics:
        """Return the statistics without the queries that few people typed."""
        return self.where(self.common[self.pairs["query"]])

    def matrix(self, column: str, *kinds: int) -> csr_matrix:
        """Return one column of the pairs as a (queries, entities) matrix, summed over these kinds."""
        keep = np.isin(self.pairs["kind"], kinds)
        at = self.pairs["query"][keep], self.pairs["entity"][keep]
        return csr_matrix((self.pairs[column][keep], at), (len(self.queries), len(self.entities)), np.float32)

    def dump(self) -> Arrays:
        rest = {
            "queries": _as_bytes(self.queries),
            "common": self.common,
            "neighbours": self.neighbours,
            "degree": self.degree,
        }
        # What is stored or exported holds nothing of a query that has been left out.
        kept = among(self.encodings["encoded_keys"], keys_of(self.queries)) if self.encodings else None
        return self.pairs | rest | {name: values[kept] for name, values in self.encodings.items()}

    @classmethod
    def load(cls, entities: Entities, arrays: Arrays) -> EntityStatistics:
        pairs = {name: arrays[name] for name in PAIR_COLUMNS}
        queries = json.loads(arrays["queries"].tobytes())
        encodings = {name: values for name, values in arrays.items() if name.startswith("encoded")}
        return cls(entities, queries, arrays["common"], pairs, arrays["neighbours"], arrays["degree"], encodings)
