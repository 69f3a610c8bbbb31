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
from slatewise.ingest import columns
from slatewise.ingest.columns import Values, as_list
from slatewise.ingest.records import Fields, plain
from slatewise.ingest.values import Reject, text

DEEPEST = 8


def _step(value: Any, key: str, depth: int = 0) -> Any:
    """Return what a value holds under a key. A list gives what its items hold, or with a number, that item."""
    if type(value) is dict:
        return value.get(key)
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _step(json.loads(value), key, depth)
    if not isinstance(value, list) or depth == DEEPEST:
        return None
    if value and type(value[0]) is tuple:  # a map of Parquet or Delta
        return dict(value).get(key)
    if key.isdecimal():
        return value[int(key)] if int(key) < len(value) else None
    found = (_step(item, key, depth + 1) for item in value)
    return [each for one in found for each in (one if isinstance(one, list) else [one]) if each is not None] or None


def inside(values: Values, keys: list[str]) -> Values:
    """Return what each value holds at this path."""
    for key in keys:
        if columns.holds(values, pa.types.is_struct, pa.types.is_null):
            values = columns.field(values, key)
        else:
            values = [each.get(key) if type(each) is dict else _step(each, key) for each in as_list(values)]
    return values


def find(given: Mapping[str, Values], name: str) -> Values | None:
    """Return the column of this name, however it is spelt, or else at this path; None if it starts in no column."""
    keys, found = name.split("."), []
    for count in range(len(keys), 0, -1):
        start = ".".join(keys[:count])
        spelt = sorted((key for key in given if plain(key) == plain(start)), key=start.__ne__)
        found += [inside(given[key], keys[count:]) for key in spelt]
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
