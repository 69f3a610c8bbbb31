"""The graph of items that follow each other in people's histories, and how near it puts a result to a user."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from slatewise.features.lexicon import row_sums, top_of_rows
from slatewise.infra.arrays import Array, Ragged, ending, indices, numbered

NEIGHBOURS = 32  # kept for each item
REACH = 10  # interactions this far apart still make an edge
SOURCES = 16  # the user's latest items that a walk starts from
_PRIOR_DEGREE = 2
_FAINT = np.array([[1e-3], [2e-5]], np.float32)  # for one hop and for two, the weight under which a path says nothing


def edges(items: Ragged, is_new: Array, size: int) -> csr_matrix:
    """Return the edges that the interactions marked `is_new` make with those before them. Item 0 makes none."""
    later = indices(is_new & (items.values > 0))[:, None]
    apart = np.arange(1, REACH + 1)
    source, target = np.broadcast_arrays(items.values.take(later - apart, mode="clip"), items.values[later])
    kept = (items.place[later] >= apart) & (source > 0) & (source != target)
    weights = np.broadcast_to(apart.astype(np.float32) ** -0.5, kept.shape)[kept]
    forward = csr_matrix((weights, (source[kept], target[kept])), (size, size))
    return forward + forward.T


@dataclass(frozen=True)
class ItemGraph:
    """Each item's strongest edges, scaled by the root of both ends' degrees. Item 0 stands for any that has none."""

    neighbours: Array  # (items, NEIGHBOURS), padded with 0
    weights: Array
    degree: Array

    @classmethod
    def empty(cls) -> ItemGraph:
        return cls(np.zeros((1, NEIGHBOURS), np.int32), np.zeros((1, NEIGHBOURS), np.float32), np.zeros(1, np.float32))

    def adding(self, more: Iterable[csr_matrix], size: int) -> ItemGraph:
        """Return the graph with these edges too. Items keep their numbers, and there are now `size`."""
        row, root = np.nonzero(self.weights), np.sqrt(self.degree + _PRIOR_DEGREE)
        column = self.neighbours[row]
        kept = csr_matrix((self.weights[row] * root[row[0]] * root[column], (row[0], column)), (size, size))
        added = sum(more, csr_matrix((size, size), dtype=np.float32))
        degree = np.pad(self.degree, (0, size - len(self.degree))) + row_sums(added)
        root, every = np.sqrt(degree + _PRIOR_DEGREE), kept + added
        every.data /= root[every.indices] * root.repeat(np.diff(every.indptr))
        top = top_of_rows(every, NEIGHBOURS)
        rows = Ragged(top.indices.astype(np.int32), top.indptr)
        return ItemGraph(rows.padded(NEIGHBOURS), rows.having(top.data).padded(NEIGHBOURS), degree)

    def hops(self, history: Array, candidates: Ragged) -> Array:
        """Return (2, candidates): the log weight of the paths of one hop, and of two, from a list's history to each.

        `history` (lists, steps) holds items, oldest first, padded with -1.
        """
        size, ago = len(self.degree), (history >= 0).sum(axis=1, keepdims=True) - np.arange(history.shape[1])
        row, step = ((ago > 0) & (ago <= SOURCES)).nonzero()
        item, weight = history[row, step], 1 / ago[row, step]
        weight /= np.bincount(row, weight)[row]
        # One sorted table of (list, item) holds the history's own weights, and those that reach an item in one hop.
        cells = np.concatenate([row * size + item, ((row * size)[:, None] + self.neighbours[item]).ravel()])
        first, cell = numbered(cells)
        known = ending(cells[first], 2**62)
        own = np.bincount(cell[: len(row)], weight, len(known))
        reached = np.bincount(cell[len(row) :], (self.weights[item] * weight[:, None]).ravel(), len(known))

        def find(wanted: Array) -> Array:
            at = known.searchsorted(wanted)
            return np.where(known[at] == wanted, at, -1)

        found, useful = np.zeros((2, len(candidates.values)), np.float32), indices(candidates.values)
        base, item = candidates.owner[useful] * size, candidates.values[useful]
        around, weights = find(base[:, None] + self.neighbours[item]), self.weights[item]
        found[0, useful] = reached[find(base + item)] + np.vecdot(own[around], weights)
        found[1, useful] = np.vecdot(reached[around], weights)
        return np.log1p(found / _FAINT)
