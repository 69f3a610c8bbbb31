"""Turns windows of interactions into the next-item model's inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, among, lazy, mix, offsets_of, stacked

NEGATIVES = 512


def is_target(windows: Arrays) -> Array:
    """Flag the interactions that are to be predicted. Those before them in their window are only read."""
    docs = Ragged.load(windows, "docs")
    return np.asarray(docs.place >= windows["read"][docs.owner])


def content_of(catalogue: Catalogue) -> Ragged:
    """Return the keys of each document's words and categories, less those that only it has or that most have."""
    owner = np.append(catalogue.terms.owner, catalogue.traits.owner)
    keys = mix(np.append(catalogue.terms.values, catalogue.traits.values), 1)[np.argsort(owner, kind="stable")]
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    every = Ragged(keys, catalogue.terms.offsets + catalogue.traits.offsets)
    return every.where((counts[which] > 1) & (counts[which] <= len(every) / 2))


@dataclass(frozen=True)
class ItemBatches:
    """Describes each item as a bag of pieces: its own id, where it has one, and its words and categories."""

    catalogue: Catalogue
    pieces: IdMap  # the rows of the model's table
    ids: Array  # the keys of the items that have a piece of their own
    counts: Array  # and their interactions

    @lazy
    def rows(self) -> IdMap:
        keys = self.catalogue.rows.keys
        return IdMap(np.append(self.ids, keys[~among(keys, self.ids)]))

    @lazy
    def _bags(self) -> Ragged:
        keys, content = np.append(0, self.rows.keys), content_of(self.catalogue)
        content = content.having(self.pieces(content.values)).take(self.catalogue.rows(keys))
        return content.where(content.values > 0)

    @lazy
    def _own(self) -> tuple[Array, Array]:
        """Each item's own piece, or 0, and its interactions."""
        around = (1, len(self.rows) - 1 - len(self.ids))
        return np.pad(self.pieces(self.ids), around), np.pad(self.counts, around)

    @lazy
    def _chances(self) -> tuple[Array, Array]:
        """The chance that a negative is each item, and its running sum. Half are drawn evenly, half by popularity."""
        counts = self._own[1][1:].astype(np.float64)
        chances = np.append(0, 0.5 / len(counts) + 0.5 * (counts + 1e-9) / (counts + 1e-9).sum())
        return chances, chances.cumsum()

    def items(self, rows: Array) -> Arrays:
        """Return the inputs from which the model embeds the items of these rows."""
        content, (own, counts) = self._bags.take(rows), self._own
        offsets = offsets_of(content.lengths + 1)
        pieces = np.insert(content.values, content.offsets[:-1], own[rows])
        weights = np.insert(content.lengths[content.owner] ** -0.5, content.offsets[:-1], own[rows] > 0)
        used, place = np.unique(pieces, return_inverse=True)
        return {
            "pieces": used,
            "bags": place,
            "bag_starts": offsets[:-1],
            "bag_weights": weights.astype(np.float32),
            "log_counts": np.log1p(counts[rows]).astype(np.float32),
        }

    def __call__(self, packs: list[Arrays]) -> Arrays:
        """Collate a training batch, with its longest window first."""
        windows = stacked(packs)
        docs, (chances, running) = Ragged.load(windows, "docs"), self._chances
        rows, random = self.rows(docs.values), np.random.default_rng(int(docs.values.sum()) % 2**63)
        drawn = running.searchsorted(random.random(NEGATIVES) * running[-1], "right")
        used, place = np.unique(np.concatenate([[0], drawn, rows]), return_inverse=True)
        order, items = np.argsort(-docs.lengths, kind="stable"), place[1 + NEGATIVES :]
        return self.items(used) | {
            "history": docs.having(items).padded(docs.longest)[order, :-1],
            "lengths": docs.lengths[order] - 1,
            "targets": docs.having(items * is_target(windows)).padded(docs.longest)[order, 1:],
            "negatives": place[1 : 1 + NEGATIVES],
            "log_chance": np.log(NEGATIVES * chances[drawn]).astype(np.float32),
        }
