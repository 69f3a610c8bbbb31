"""Operations on a column of a file, which is an Arrow array or a list of values that may be of mixed types."""

from __future__ import annotations

from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.arrays import Array, Ragged, offsets_of
from slatewise.infra.frames import list_lengths

type Values = "pa.Array | list[Any]"


def typed(values: Values) -> Values:
    """Convert values to an Arrow array if they are all text, or all numbers of one kind."""
    if isinstance(values, list):
        with suppress(pa.ArrowException, UnicodeError):
            texts = pa.array(values, pa.string())
            texts.validate(full=True)  # Arrow takes bytes on trust
            return texts
        if set(map(type, values)) - {NoneType} in ({int}, {float}, {bool}):
            with suppress(OverflowError):
                return pa.array(values)
        return values
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    if values.type in (pa.null(), pa.large_string(), pa.binary()):  # Hive and Impala write text as bytes
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.string())
    return values


def _as_bytes(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_as_bytes(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, _as_bytes(each.type)) for each in kind])
    return pa.binary() if kind in (pa.string(), pa.large_string()) else kind


def checked(values: pa.Array) -> pa.Array:
    """Cast an array's text to bytes if any of it is not UTF-8. Spark and Parquet's readers let such text through."""
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return values.cast(_as_bytes(values.type))
    return values


def holds(values: Values, *tests: Any) -> bool:
    """Return whether the column is an Arrow array whose type passes one of these tests of `pyarrow.types`."""
    return not isinstance(values, list) and any(test(values.type) for test in tests)


def as_list(values: Values) -> list[Any]:
    if isinstance(values, list):
        return values
    return values.to_numpy(False).tolist() if values.type == pa.string() else values.to_pylist()


def present(values: Values) -> Array:
    if isinstance(values, list):
        return np.array([value is not None for value in values], bool)
    return np.asarray(values.is_valid().to_numpy(False))


def true(flags: pa.Array) -> Array:
    """Convert Arrow booleans to a NumPy mask, with null as false."""
    return np.asarray(pc.fill_null(flags, False).to_numpy(False))


def take(values: Values, at: Array) -> Values:
    return list(map(values.__getitem__, at.tolist())) if isinstance(values, list) else values.take(at)


def take_or_null(values: pa.Array, at: Array) -> pa.Array:
    """Take the values at these indices, with null where the index is -1."""
    return values.take(pa.array(at, mask=at < 0))


def spread(values: Values, at: Array, size: int) -> Values:
    """Scatter values to the rows `at` of a null column of `size` rows. A row named twice gets the last value."""
    index = np.full(size, -1)
    index[at] = np.arange(len(at))
    return take([*values, None], index) if isinstance(values, list) else take_or_null(values, index)


def blank(values: Values) -> bool:
    return (values.count(None) if isinstance(values, list) else values.null_count) == len(values)


def coalesce(first: Values, *others: Values) -> Values:
    for other in others:
        if blank(first):
            first = other
        elif not blank(other):
            first = [b if a is None else a for a, b in zip(as_list(first), as_list(other), strict=True)]
    return first


def are_objects(values: Values) -> Array:
    if isinstance(values, list):
        return np.array([type(value) is dict for value in values], bool)
    return present(values) & pa.types.is_struct(values.type)


def field(values: Values, *keys: str) -> Values:
    """Return what each object holds at this path of nested keys, or null."""
    for key in keys:
        if isinstance(values, list):
            values = [value.get(key) if type(value) is dict else None for value in values]
        elif pa.types.is_struct(values.type) and values.type.get_field_index(key) >= 0:
            values = pc.struct_field(values, [key])
        else:
            return pa.nulls(len(values))
    return values


def flattened(values: Values) -> tuple[Values, Array] | None:
    """Return the lists' items, concatenated, and each item's row; None unless every value is a list or null."""
    if isinstance(values, list):
        if not set(map(type, values)) <= {list, NoneType}:
            return None
        lists = [value or () for value in values]
        items, lengths = list(chain.from_iterable(lists)), np.fromiter(map(len, lists), int, len(lists))
    elif holds(values, pa.types.is_list, pa.types.is_large_list):
        items, lengths = values.flatten(), list_lengths(values)
    else:
        return ([], np.zeros(0, int)) if blank(values) else None
    return items, np.repeat(np.arange(len(lengths)), lengths)


def listed(items: pa.Array, owner: Array, size: int, null_if_empty: bool = False) -> pa.ListArray:
    """Group items into a list for each of `size` rows. `owner` is each item's row, and must be sorted."""
    lengths = np.bincount(owner, minlength=size)
    mask = pa.array(lengths == 0) if null_if_empty else None
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), items, mask=mask)


def place_among(items: pa.Array, owner: Array, lists: pa.ListArray) -> Array:
    """Return each item's position in the list of its row, from 1, or 0 if it is not there."""
    theirs = Ragged(np.arange(len(lists.values)), lists.offsets.to_numpy().astype(int)).take(owner)
    same = np.flatnonzero(true(pc.equal(lists.values.take(theirs.values), items.take(theirs.owner))))[::-1]
    places = np.zeros(len(items), np.int64)
    places[theirs.owner[same]] = same - theirs.offsets[theirs.owner[same]] + 1
    return places
