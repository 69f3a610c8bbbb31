"""Flat-array building blocks, so that no feature needs a Python loop over searches."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

_GOLDEN = np.int64(-0x61C8864680B583EB)


def mix(left: Array, right: Array | int) -> Array:
    """Hash each pair of keys into one 64-bit key."""
    product = (left ^ (left >> 31)) * _GOLDEN + right
    return (product ^ (product >> 29)) * _GOLDEN


def stacked(parts: Sequence[Arrays]) -> Arrays:
    """Concatenate the parts' arrays, name by name."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(start: Array, stop: Array) -> tuple[Array, Array]:
    """Return (range number, index) for every index of every range `[start, stop)`."""
    lengths = stop - start
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) + (stop - np.cumsum(lengths))[owner]


def grouped(labels: Array, count: int) -> list[Array]:
    """Return the indices of each label in `range(count)`. Labels are narrowed so that NumPy sorts in linear time."""
    order = np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=count))[:-1])


def total(owner: Array, weights: Array, size: int) -> Array:
    """Sum the weights in each of `size` groups. `owner` is each weight's group."""
    return np.bincount(owner, weights, size).astype(np.float32)


def largest(owner: Array, values: Array, size: int, empty: float = 0) -> Array:
    """Return the maximum in each of `size` groups, and at least `empty`. `owner` is each value's group."""
    result = np.full(size, empty, values.dtype)
    np.maximum.at(result, owner, values)
    return result


def unit(vectors: Array) -> Array:
    """Scale each row to length one. A zero row stays zero."""
    length = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return (vectors / np.maximum(length, 1e-9)).astype(np.float32, copy=False)


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length, stored in one flat array."""

    values: Array
    offsets: Array

    @classmethod
    def of(cls, rows: Sequence[Collection[Any]], dtype: Any = np.int64) -> Ragged:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(np.fromiter(chain.from_iterable(rows), dtype), offsets_of(lengths))

    @classmethod
    def load(cls, arrays: Arrays, name: str) -> Ragged:
        return cls(arrays[name], offsets_of(arrays[f"{name}_lengths"]))

    def dump(self, name: str) -> Arrays:
        return {name: self.values, f"{name}_lengths": self.lengths.astype(np.int32)}

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def owner(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def place(self) -> Array:
        """Each value's index within its row, from 0."""
        return np.arange(len(self.values)) - self.offsets[self.owner]

    def having(self, values: Array) -> Ragged:
        """Return rows of the same lengths that hold other values."""
        return Ragged(values, self.offsets)

    def take(self, rows: Array) -> Ragged:
        start, stop = self.offsets[rows], self.offsets[rows + 1]
        return Ragged(self.values[spans(start, stop)[1]], offsets_of(stop - start))

    def where(self, keep: Array) -> Ragged:
        return Ragged(self.values[keep], offsets_of(keep)[self.offsets])

    def head(self, most: int) -> Ragged:
        return self if self.lengths.max(initial=0) <= most else self.where(self.place < most)

    def sum(self, values: Array) -> Array:
        return total(self.owner, values, len(self))

    def padded(self, width: int, fill: Any = 0) -> Array:
        result = np.full((len(self), width, *self.values.shape[1:]), fill, self.values.dtype)
        result[np.arange(width) < self.lengths[:, None]] = self.head(width).values
        return result

    def ranks(self, scores: Array) -> Array:
        """Return each value's rank, from 0, when its row is sorted by descending score. Ties keep their order."""
        ranks = np.empty(len(scores), np.int64)
        ranks[np.lexsort((-scores, self.owner))] = self.place
        return ranks


class IdMap:
    """A map from keys to table rows. The first key has row 1; row 0 stands for every unknown key."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys
        order = np.argsort(keys, kind="stable")
        self._sorted = np.append(keys[order], np.iinfo(np.int64).max)
        self._rows = np.append(order + 1, 0)

    def __len__(self) -> int:
        return len(self.keys) + 1

    def __call__(self, keys: Array) -> Array:
        at = np.searchsorted(self._sorted, keys)
        return np.where(self._sorted[at] == keys, self._rows[at], 0)


def pairs_among(keys: Ragged, others: Array, owner: Array) -> Array:
    """Return where in `keys.values` each of `others` is, looking only in the row of its owner; or -1."""
    return IdMap(mix(keys.values, keys.owner))(mix(others, owner)) - 1


def weighted_sum(rows: Ragged, table: Array, weights: Array) -> Array:
    """Return, for each row of `rows`, the weighted sum of the rows of `table` that it indexes."""
    from scipy.sparse import csr_matrix  # ingest uses this module, and should not wait for SciPy

    return np.asarray(csr_matrix((weights, rows.values, rows.offsets), (len(rows), len(table))) @ table)
