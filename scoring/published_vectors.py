"""The vectors of `user_profiles` and `document_vectors`, from whichever model validation chose for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slatewise.features.ranking import batches
from slatewise.features.ranking.interactions import Interactions
from slatewise.features.ranking.requests import HistoryIndex, RequestContext
from slatewise.features.ranking.spark.request_batches import RequestBatch
from slatewise.features.ranking.vector_space import BLANK_DOCUMENT
from slatewise.infra.arrays import Array, Arrays, Ragged, dots, largest, starts
from slatewise.infra.clock import SESSION_GAP
from slatewise.infra.text import keys_of
from slatewise.scoring.release import LoadedRelease, runner
from slatewise.serving.ranking import network_scores


@dataclass(frozen=True)
class OfRanker:
    """The personal ranker's interests, and its documents' vectors."""

    release: LoadedRelease

    def profiles(self, batch: RequestBatch, lists: Arrays, rows: Array) -> tuple[Array, Array]:
        """Return the long-term and the short-term interest of the users of these rows, whose lists are given."""
        ranker, catalogue = self.release.module("ranker"), self.release.files.catalogue
        # Between sessions the short-term interest is blank; what is published is that of the last one.
        long, short = (
            runner(ranker, ranker.profile)(batches.inputs(lists | {"in_session": in_session}, catalogue))[:, which]
            for which, in_session in ((1, np.zeros(len(rows), bool)), (0, lists["steps_seen"] > 0))
        )
        return long, short

    def documents(self, documents: Sequence[Mapping[str, Any]]) -> Array:
        space, ranker = self.release.files.space, self.release.module("ranker")
        arrays = space.featurize([BLANK_DOCUMENT | dict(row) for row in documents])
        inputs = {"vectors": arrays["vectors"].astype(np.float32), "ids": space.embedded(arrays["keys"])}
        return runner(ranker, lambda given: ranker.documents(**given))(inputs)

    def dots(self, lists: Arrays) -> Array:
        """Return the dot product of each candidate's published vector with its user's."""
        ranker = self.release.module("ranker")
        return network_scores(lists, self.release.files.catalogue, runner(ranker, ranker.affinity))


class OfSequence(OfRanker):
    """The next-item model's vectors, narrowed to the width of the ranker's."""

    def _users(self, interactions: Array) -> Array:
        release = self.release
        return release.items.profiles(interactions, release.network("sequence"), release.files.space.dim)

    def _items(self, keys: Array) -> Array:
        return self.release.items.documents(keys, self.release.files.space.dim)

    def profiles(self, batch: RequestBatch, lists: Arrays, rows: Array) -> tuple[Array, Array]:
        context = RequestContext(HistoryIndex(batch.history, self.release.files.catalogue), batch.requests.take(rows))
        docs, time = latest = Interactions.before(context)
        opens = starts(docs.owner) | (np.diff(time, prepend=0) > SESSION_GAP)
        last_session = largest(docs.owner, time * opens, len(rows))
        return self._users(lists["interactions"]), self._users(latest.latest(last_session))

    def documents(self, documents: Sequence[Mapping[str, Any]]) -> Array:
        return self._items(keys_of(row["doc_id"] for row in documents))

    def dots(self, lists: Arrays) -> Array:
        return dots(self._users(lists["interactions"])[Ragged.load(lists, "docs").owner], self._items(lists["keys"]))


def of(release: LoadedRelease, model: str | None = None) -> OfRanker:
    """Return this model's vectors, or by default those that the release publishes."""
    return {"ranker": OfRanker, "sequence": OfSequence}[model or release.ranking.choices.vectors](release)
