"""Finds a column by its name or by a dotted path into nested values, and chooses rows by `where`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.arrays import Array
from slatewise.infra.text import plain
from slatewise.ingest import columns
from slatewise.ingest.columns import Values, as_list
from slatewise.ingest.records import Fields
from slatewise.ingest.values import Reject, text

DEEPEST = 8


def _at(value: Any, keys: list[str], null: str | None, depth: int = 0, gaps: bool = False) -> Any:
    """Return what a value holds at a path. A list gives what its items hold, or with a number, that item.

    With `gaps`, a list gives exactly one value for each item, so that it lines up with another path through it.
    """
    if not keys or value is None or (null and value == null):
        return value
    if type(value) is dict:
        if keys[0] in value:
            return null if (found := value[keys[0]]) is None else _at(found, keys[1:], null, depth, gaps)
        spelt = {plain(str(key)): key for key in value}  # a key may also hold dots of its own
        starts = ((count, spelt.get(plain("".join(keys[:count])))) for count in range(1, len(keys) + 1))
        return next((_at(value[key], keys[n:], null, depth, gaps) for n, key in starts if key is not None), None)
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _at(json.loads(value), keys, null, depth, gaps)
    if not isinstance(value, list) or depth == DEEPEST:
        return None
    if value and type(value[0]) is tuple:  # a map of Parquet or Delta
        return _at(dict(value), keys, null, depth, gaps)
    if keys[0].isdecimal():
        return _at(value[int(keys[0])], keys[1:], null, depth, gaps) if int(keys[0]) < len(value) else None
    held = (_at(item, keys, None, depth + 1) for item in value)
    if gaps:
        return list(held)
    return [each for one in held for each in (one if isinstance(one, list) else [one]) if each is not None] or None


def inside(values: Values, keys: list[str], null: str | None = None, gaps: bool = False) -> Values:
    """Return what each value holds at this path. `null` stands for a field that is given as null."""
    while keys and not isinstance(values, list) and pa.types.is_struct(values.type) and keys[0] in values.type.names:
        values, keys = columns.field(values, keys[0]), keys[1:]
    if not keys or columns.blank(values):
        return pa.nulls(len(values)) if keys else values
    return [_at(value, keys, null, gaps=gaps) for value in as_list(values)]


def find(given: Mapping[str, Values], name: str, gaps: bool = False) -> Values | None:
    """Return the column of this name, however it is spelt, or else at this path; None if it starts in no column."""
    keys, found, null = name.split("."), [], given.null if isinstance(given, Fields) else None
    for count in range(len(keys), 0, -1):
        start = ".".join(keys[:count])
        spelt = sorted((key for key in given if plain(key) == plain(start)), key=start.__ne__)
        found += [inside(given[key], keys[count:], null, gaps) for key in spelt]
    return columns.coalesce(*found) if found else None


def _leaves(value: Any, path: str, depth: int = 0) -> Iterator[str]:
    if type(value) is dict and depth < DEEPEST:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}", depth + 1)
    elif isinstance(value, list) and value and depth < DEEPEST:
        for item in value[:3]:
            yield from _leaves(item, path, depth + 1)
    else:
        yield path


def of_first_rows(given: Mapping[str, Values], count: int = 50) -> list[str]:
    """Return the paths of the plain values in the first rows."""
    given = Fields(given.records[:count]) if isinstance(given, Fields) else given
    found = (path for name in given for value in as_list(given[name][:count]) for path in _leaves(value, name))
    every = list(dict.fromkeys(found))
    return [path for path in every if not any(other.startswith(f"{path}.") for other in every[:1000])]


def texts(value: Any) -> list[str]:
    """Return a value, or each of a list's, as the text that `where` compares."""
    with suppress(Reject):
        return [(text(item) or "").strip() for item in (value if isinstance(value, list) else [value])]
    return []


def matching(values: Values, wanted: list[str]) -> Array:
    """Return which rows hold one of the wanted values."""
    if not isinstance(values := columns.typed(values), list) and values.type == pa.string():
        return columns.true(pc.is_in(pc.utf8_trim_whitespace(values).fill_null(""), pa.array(wanted, pa.string())))
    return np.array([any(each in wanted for each in texts(value)) for value in as_list(values)], bool)
