"""Flat-array building blocks, so that no feature needs a Python loop over searches.

The scorer calls them on one list, where a call's fixed cost is all that counts. So they use arrays' own methods, and
stand in for NumPy's slower helpers, such as `diff`, `isin`, `append` and `unique`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


# As arrays, since NumPy takes as long to convert a Python number as to do the sum.
GOLDEN, _31, _29, _ONE = (np.array(number) for number in (-0x61C8864680B583EB, 31, 29, 1))
_SMALL_PRODUCT = 250_000  # multiplications, up to which a sparse matrix saves nothing, and BLAS wakes no threads


class lazy[Value]:
    """A property that is computed once. It is `functools.cached_property` at a third of the cost."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Value:
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


def mix(left: Array, right: Array | int) -> Array:
    """Hash each pair of keys into one 64-bit key."""
    product = (left ^ (left >> _31)) * GOLDEN + right
    return (product ^ (product >> _29)) * GOLDEN


def ending(values: Array, last: Any = 0) -> Array:
    """Return the values with one more, so that an index of -1 or of their length finds that."""
    result = np.empty(len(values) + 1, values.dtype)
    result[:-1], result[-1] = values, last
    return result


def starts(values: Array) -> Array:
    """Flag the first of each run of equal values."""
    result = np.empty(len(values), bool)
    result[:1] = True
    np.not_equal(values[1:], values[:-1], out=result[1:])
    return result


def indices(flags: Array) -> Array:
    return flags.nonzero()[0]


def among(keys: Array, known: Array) -> Array:
    """Flag the keys that are among those known."""
    if not len(known):
        return np.zeros(len(keys), bool)
    known = np.sort(known)
    return np.asarray(known.take(known.searchsorted(keys), mode="clip") == keys)


def numbered(keys: Array) -> tuple[Array, Array]:
    """Number the distinct keys in rising order. Return where each first comes, and each key's number."""
    order = keys.argsort(kind="stable")
    first, numbers = starts(keys[order]), np.empty(len(keys), np.int64)
    numbers[order] = first.cumsum() - _ONE
    return order[first], numbers


def or_zero(values: Array) -> Array:
    """Replace each NaN or infinity with 0."""
    return np.where(np.isfinite(values), values, 0)


def stacked(parts: Sequence[Arrays]) -> Arrays:
    """Concatenate the parts' arrays, name by name."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def spans(start: Array, stop: Array) -> tuple[Array, Array]:
    """Return (range number, index) for every index of every range `[start, stop)`."""
    if len(start) == 1:
        index = np.arange(start[0], stop[0], dtype=np.int64)
        return np.zeros(len(index), np.int64), index
    lengths = stop - start
    owner = np.arange(len(lengths)).repeat(lengths)
    return owner, np.arange(len(owner)) + (stop - np.add.accumulate(lengths, dtype=np.int64))[owner]


def grouped(labels: Array, count: int) -> list[Array]:
    """Return the indices of each label in `range(count)`. Labels are narrowed so that NumPy sorts in linear time."""
    order = np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=count))[:-1])


def total(owner: Array, weights: Array, size: int) -> Array:
    """Sum the weights in each of `size` groups. `owner` is each weight's group."""
    return np.bincount(owner, weights, size).astype(np.float32)


def totals(owner: Array, weights: Sequence[Array], size: int) -> Array:
    """Return (weights, size): the `total` of each array of weights."""
    return np.array([np.bincount(owner, each, size) for each in weights], np.float32)


def largest(owner: Array, values: Array, size: int, empty: float = 0) -> Array:
    """Return the maximum in each of `size` groups, and at least `empty`. `owner` is each value's group."""
    result = np.zeros(size, values.dtype)
    if empty:
        result.fill(empty)
    np.maximum.at(result, owner, values)
    return result


def dots(left: Array, right: Array) -> Array:
    """Return the dot product of each row of one with the same row of the other."""
    return np.asarray(np.vecdot(left, right))


def unit(vectors: Array) -> Array:
    """Scale each row to length one. A zero row stays zero."""
    length = np.sqrt(dots(vectors, vectors))[..., None]
    return (vectors / np.maximum(length, 1e-9)).astype(np.float32, copy=False)


class Ragged:
    """Rows of unequal length, stored in one flat array. It is never changed once it is made."""

    def __init__(self, values: Array, offsets: Array) -> None:
        self.values, self.offsets = values, offsets

    def _knowing(self, **known: Any) -> Ragged:
        self.__dict__.update(known)
        return self

    @classmethod
    def of(cls, rows: Sequence[Collection[Any]], dtype: Any = np.int64) -> Ragged:
        offsets = np.fromiter(accumulate(map(len, rows), initial=0), np.int64, len(rows) + 1)
        return cls(np.fromiter(chain.from_iterable(rows), dtype, offsets[-1]), offsets)

    @classmethod
    def load(cls, arrays: Arrays, name: str) -> Ragged:
        return cls(arrays[name], offsets_of(arrays[f"{name}_lengths"]))

    @classmethod
    def joined(cls, parts: Sequence[Ragged]) -> Ragged:
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))._knowing(lengths=lengths)

    def dump(self, name: str) -> Arrays:
        return {name: self.values, f"{name}_lengths": self.lengths.astype(np.int32)}

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @lazy
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @lazy
    def longest(self) -> int:
        return int(self.lengths.max()) if len(self.values) else 0

    @lazy
    def owner(self) -> Array:
        """The row of each value."""
        return np.arange(len(self.offsets) - 1).repeat(self.lengths)

    @lazy
    def place(self) -> Array:
        """Each value's index within its row, from 0."""
        return np.arange(len(self.values)) - self.offsets[self.owner]

    def having(self, values: Array) -> Ragged:
        """Return rows of the same lengths that hold other values."""
        other = Ragged.__new__(Ragged)
        other.__dict__.update(self.__dict__, values=values)
        return other

    def take(self, rows: Array) -> Ragged:
        if not len(self.values):
            return Ragged(self.values, np.zeros(len(rows) + 1, np.int64))
        taken = self.at(rows)
        taken.values = self.values[taken.values]
        return taken

    def at(self, rows: Array) -> Ragged:
        """Return these rows, holding their values' indices in place of the values."""
        start = self.offsets[:-1][rows]
        offsets = offsets_of(lengths := self.offsets[1:][rows] - start)
        owner = np.arange(len(rows)).repeat(lengths)
        return Ragged(np.arange(len(owner)) + (start - offsets[:-1])[owner], offsets)._knowing(
            lengths=lengths, owner=owner
        )

    def where(self, keep: Array) -> Ragged:
        return Ragged(self.values[keep], offsets_of(keep)[self.offsets])

    def head(self, most: int) -> Ragged:
        return self if len(self.values) <= most or self.longest <= most else self.where(self.place < most)

    def sum(self, values: Array) -> Array:
        return np.bincount(self.owner, values, len(self.offsets) - 1).astype(np.float32)

    def padded(self, width: int, fill: Any = 0) -> Array:
        result = np.zeros((len(self.offsets) - 1, width, *self.values.shape[1:]), self.values.dtype)
        if fill:
            result.fill(fill)
        if len(result) == 1:
            result[0, : len(self.values)] = self.values[:width]
        else:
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
        order = keys.argsort(kind="stable")
        self._sorted, self._rows = ending(keys[order].astype(np.int64, copy=False), 2**63 - 1), ending(order + _ONE)

    def __len__(self) -> int:
        return len(self.keys) + 1

    def __call__(self, keys: Array) -> Array:
        at = self._sorted.searchsorted(keys)
        return np.asarray(self._rows[at] * (self._sorted[at] == keys))


def pairs_among(keys: Ragged, others: Array, owner: Array) -> Array:
    """Return where in `keys.values` each of `others` is, looking only in the row of its owner; or -1."""
    return IdMap(mix(keys.values, keys.owner))(mix(others, owner)) - 1


def weighted_sum(rows: Ragged, table: Array, weights: Array) -> Array:
    """Return, for each row of `rows`, the weighted sum of the rows of `table` that it indexes."""
    if len(rows) * len(weights) * table.shape[1] <= _SMALL_PRODUCT:
        shares = np.zeros((len(rows), len(weights)), weights.dtype)
        shares[rows.owner, np.arange(len(weights))] = weights
        return np.asarray(shares @ table.take(rows.values, axis=0))
    from scipy.sparse import csr_matrix  # ingest uses this module, and should not wait for SciPy

    return np.asarray(csr_matrix((weights, rows.values, rows.offsets), (len(rows), len(table))) @ table)
