"""The files of `models/<release>/` that need no Torch. Each process loads them once."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from slatewise.features.entities.linking import Linker
from slatewise.features.entities.meanings import Meanings
from slatewise.features.entities.statistics import Entities, EntityStatistics
from slatewise.features.lexicon import Index, Texts
from slatewise.features.ranking.vector_space import Catalogue, VectorSpace
from slatewise.features.sentence_encoder import SentenceEncoder
from slatewise.infra.arrays import Array
from slatewise.infra.frames import exempt_from_gc
from slatewise.infra.store import Place

SPACE, NAMES, CATALOGUE, DOC_IDS = "space.safetensors", "names.json", "catalogue.safetensors", "doc_ids.json"
ENTITIES, ENTITY_STATISTICS = "entities.safetensors", "knowledge.safetensors"
ENCODER, MEANING_INDEX = "encoder.safetensors", "meanings.faiss"
EDGES = "features/edges.safetensors"  # in the lake, since only training reads it
TAGGED = 3


class ReleaseCache[Loaded]:
    """A cache in each process, with one entry for each of the last two releases used: the candidate and the live."""

    def __init__(self) -> None:
        self._entries: dict[Place, tuple[object, Loaded]] = {}

    def get(self, release: Place, handle: object, load: Callable[[], Loaded]) -> Loaded:
        """Return the release's entry, calling `load` if there is none or it was loaded for another handle."""
        entry = self._entries.pop(release, None)
        entry = entry if entry and entry[0] == handle else (handle, load())
        self._entries = dict([*self._entries.items()][-1:]) | {release: entry}
        return entry[1]


@dataclass(frozen=True)
class Artefacts:
    """A small handle on a release's files that travels to executors. A new handle reads the files afresh."""

    place: Place
    stamp: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self) -> LoadedArtefacts:
        return _loaded.get(self.place, self, lambda: LoadedArtefacts(self.place))

    def catalogue(self) -> Catalogue:
        return self().catalogue


_loaded: ReleaseCache[LoadedArtefacts] = ReleaseCache()


class LoadedArtefacts:
    """A release's vector space, catalogue and entities, each read on first use."""

    def __init__(self, place: Place) -> None:
        self.place = place

    @cached_property
    def space(self) -> VectorSpace:
        return VectorSpace.load((self.place / SPACE).read_arrays())

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """The text of the vector space's `words` and `embedded` ids."""
        return dict((self.place / NAMES).read_json())

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.space, (self.place / CATALOGUE).read_arrays())

    @cached_property
    def engine(self) -> tuple[Index, list[str]]:
        """A BM25 index over the catalogue, and the document id of each of its rows."""
        return Index(self.catalogue.terms, "bm25", 500), (self.place / DOC_IDS).read_json()

    @cached_property
    def _entities(self) -> tuple[Entities, Array]:
        """The entities, and each one's number of clicks."""
        arrays = (self.place / ENTITIES).read_arrays()
        return exempt_from_gc(Entities.load(arrays)), arrays["clicks"]

    @property
    def entities(self) -> Entities:
        return self._entities[0]

    @cached_property
    def entity_rows(self) -> dict[str, int]:
        return {entity: row for row, entity in enumerate(self.entities.ids)}

    @cached_property
    def statistics(self) -> EntityStatistics:
        return EntityStatistics.load(self.entities, (self.place / ENTITY_STATISTICS).read_arrays())

    @cached_property
    def encoder(self) -> SentenceEncoder:
        return SentenceEncoder((self.place / ENCODER).read_arrays())

    @cached_property
    def meanings(self) -> Meanings | None:
        if not self.statistics.encodings:
            return None
        file = self.place / MEANING_INDEX
        return Meanings.load(self.encoder, self.statistics, file.read() if file.exists() else None)

    @cached_property
    def _linker(self) -> Linker:
        return Linker(self.entities, self._entities[1][self.entities.alias_entity])

    def link(self, texts: Texts) -> list[list[str]]:
        """Return the ids of the entities that each text names."""
        rows, ids = self._linker(texts), self.entities.ids
        return [[ids[at] for at in rows[row].tolist()] for row in range(len(rows))]

    @cached_property
    def _tagged(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        tags = list(Texts(tag for tags in self.entities.tags for tag in tags).joined(" "))
        owner = np.repeat(np.arange(len(self.entities)), list(map(len, self.entities.tags)))
        for at in np.argsort(-self._entities[1][owner], kind="stable").tolist():
            if len(entities := found.setdefault(tags[at], [])) < TAGGED:
                entities.append(self.entities.ids[owner[at]])
        return exempt_from_gc(found)

    def by_tag(self, texts: Texts) -> list[list[str]]:
        """Return, for each text, the ids of the most clicked entities that have it as a tag."""
        return [self._tagged.get(text, []) for text in texts.joined(" ")]
