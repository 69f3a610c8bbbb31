"""What a release has learned of its items from everyone's interactions: their vectors, and their graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slatewise.features.ranking.item_graph import ItemGraph
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, dots, lazy, mix, numbered

TEMPERATURE = 0.15  # of the cosine between a user's vector and an item's
Encoder = Callable[[Arrays], Array]


@dataclass(frozen=True)
class Items:
    """Row 0 stands for any unknown document. The rows of the graph come first, then the rest of the catalogue."""

    rows: IdMap
    vectors: Array  # of length one, in half precision
    bias: Array  # what an item's popularity adds to its cosine
    graph: ItemGraph

    def dump(self) -> Arrays:
        return {"keys": self.rows.keys, "vectors": self.vectors, "bias": self.bias, **vars(self.graph)}

    @classmethod
    def load(cls, arrays: Arrays) -> Items:
        graph = ItemGraph(arrays["neighbours"], arrays["weights"], arrays["degree"])
        return cls(IdMap(arrays["keys"]), arrays["vectors"], arrays["bias"], graph)

    def users(self, interactions: Array, encoder: Encoder) -> Array:
        """Return the vector of each row of interactions. Rows that are the same are encoded once."""
        first, which = numbered(mix(interactions, np.arange(interactions.shape[1])).sum(axis=1))
        lengths = (interactions[first] != 0).sum(axis=1)
        order = (-lengths).argsort(kind="stable")
        rows = self.rows(interactions[first[order], : max(lengths.max(), 1)])
        encoded = encoder({"steps": self.vectors[rows].astype(np.float32), "lengths": lengths[order]})
        return encoded[order.argsort()[which]]

    def affinity(self, lists: Arrays, encoder: Encoder) -> Array:
        """Return each candidate's log odds of being its user's next item, beyond what its popularity says.

        An unknown document gets the mean of its list.
        """
        docs = Ragged.load(lists, "docs")
        rows, users = self.rows(lists["keys"]), self.users(lists["interactions"], encoder)
        cosines = dots(users[docs.owner], self.vectors[rows].astype(np.float32))
        usual = docs.sum(cosines) / np.maximum(docs.sum(rows > 0), 1)
        return np.where(rows > 0, cosines, usual[docs.owner]) / TEMPERATURE

    def hops(self, lists: Arrays) -> Array:
        """Return what `ItemGraph.hops` does, for these lists."""
        keys = lists["interactions"]
        history, candidates = (rows * (rows < len(self.graph.degree)) for rows in map(self.rows, (keys, lists["keys"])))
        return self.graph.hops(history - (keys == 0), Ragged.load(lists, "docs").having(candidates))

    @lazy
    def _axes(self) -> Array:
        """The directions in which the vectors differ most, as columns, the largest first."""
        sample = self.vectors[:: len(self.vectors) // 20_000 + 1].astype(np.float64)
        axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1]
        return np.asarray(axes * np.sign(axes.sum(axis=0)), np.float32)

    def _narrowed(self, vectors: Array, last: Array | float, width: int) -> Array:
        result, kept = np.zeros((len(vectors), width), np.float32), self._axes[:, : width - 1]
        result[:, : kept.shape[1]], result[:, -1] = vectors @ kept, last
        return result

    def profiles(self, interactions: Array, encoder: Encoder, width: int) -> Array:
        """Return users' vectors as they are published. The last number of each is 1."""
        return self._narrowed(self.users(interactions, encoder), 1, width)

    def documents(self, keys: Array, width: int) -> Array:
        """Return documents' vectors as they are published. The last number of each is for its popularity."""
        rows = self.rows(keys)
        return self._narrowed(self.vectors[rows].astype(np.float32), self.bias[rows], width)
