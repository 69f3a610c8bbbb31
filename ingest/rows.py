"""Rows of a file, converted a column at a time.

`values` and `cells` say what any one value means. Where a column's type settles that for all its values, Arrow
converts them at once; otherwise each distinct value is converted once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.arrays import Array
from slatewise.infra.clock import epoch_micros
from slatewise.infra.logged_values import chosen_sort
from slatewise.infra.search_columns import SearchColumn
from slatewise.ingest import cells, columns
from slatewise.ingest.cells import CellParser
from slatewise.ingest.columns import Values, holds, typed
from slatewise.ingest.values import (
    ID_LIMIT,
    LONG_ID,
    LOST_DIGITS,
    NOTHING,
    ROUNDED,
    Reject,
    as_written,
    flag,
    query,
    word,
)

_INSTANT = pa.timestamp("us", "UTC")


def _without(values: pa.Array, unwanted: pa.Array) -> pa.Array:
    return pc.if_else(unwanted, None, values) if columns.true(unwanted).any() else values


def _are_floats(ids: pa.Array) -> bool:
    """Return whether every id is like `12.0`, as pandas writes a column of whole numbers that has a gap."""
    return pc.all(pc.match_substring_regex(ids, r"^-?[0-9]+\.0?$")).as_py() is not False


@dataclass(frozen=True)
class Rows:
    """Some of a block's rows, by column. A conversion that fails rejects the row, by adding to `reasons`."""

    columns: Mapping[str, Values]
    at: Array  # each row's place in its block
    cells: CellParser
    reasons: dict[int, str]  # why a row of the block is rejected; the first reason stands

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, name: str) -> Values:
        return self.columns[name] if name in self.columns else pa.nulls(len(self))

    def having(self, **more: Values) -> Rows:
        """Return the same rows with these columns added or replaced."""
        return replace(self, columns={**self.columns, **more})

    def where(self, keep: Array) -> Rows:
        if keep.all():
            return self
        return self.take(np.flatnonzero(keep))

    def take(self, at: Array) -> Rows:
        return replace(self, columns={k: columns.take(v, at) for k, v in self.columns.items()}, at=self.at[at])

    def reject(self, bad: Array, reason: str, column: str | None = None, example: Any = None) -> None:
        """Reject some rows. `example` is the value at fault in the first of them."""
        if column:
            reason = f"{reason} (column '{self.cells.names.get(column, column)}')"
        for at in self.at[bad].tolist():
            self.reasons.setdefault(at, reason)
        if isinstance(example, str | float):
            self.cells.refused.setdefault(reason, str(example)[:80].encode(errors="replace").decode())

    def convert(
        self, values: list[Any], convert: Callable[[Any], Any], column: str | None = None, index: Array | None = None
    ) -> list[Any]:
        """Convert each value, giving None for one that is rejected. `index` says which value each row holds."""
        converted = []
        refused: dict[tuple[str, str | None], list[int]] = {}
        for at, value in enumerate(values):
            try:
                converted.append(convert(value))
            except Reject as reason:
                converted.append(None)
                refused.setdefault((str(reason), column or reason.column), []).append(at)
        for (why, named), which in refused.items():
            self.reject(np.array(which) if index is None else np.isin(index, which), why, named, values[which[0]])
        return converted

    def each(self, name: str, convert: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
        """Convert a column with a function of one value, called once for each distinct value where possible."""
        values = typed(self[name])
        if isinstance(values, list) or holds(values, pa.types.is_nested):
            return pa.array(self.convert(columns.as_list(values), convert, name), kind)
        encoded = values.dictionary_encode(null_encoding="encode")
        distinct = self.convert(columns.as_list(encoded.dictionary), convert, name, encoded.indices.to_numpy())
        return pa.array(distinct, kind).take(encoded.indices)

    def as_written(self, name: str) -> pa.Array:
        """Read ids exactly as the file has them, for those that are handed back to it."""
        values = typed(self[name])
        if isinstance(values, list) or not holds(values, pa.types.is_string, pa.types.is_integer):
            return self.each(name, as_written, pa.string())
        trimmed = pc.utf8_trim_whitespace(values.cast(pa.string()))
        self.reject(columns.true(pc.greater(pc.binary_length(trimmed), ID_LIMIT)), LONG_ID, name)
        return _without(trimmed, pc.equal(trimmed, ""))

    def identifier(self, name: str, in_list: bool = False) -> pa.Array:
        """Read ids, undoing what a spreadsheet or pandas did to them where it can be undone, and else rejecting."""
        ids = self.as_written(name)
        if ids.null_count == len(ids):
            return ids
        ids, written = (
            ids if in_list else _without(ids, pc.is_in(ids, pa.array(NOTHING))),
            ids.buffers()[2].to_pybytes(),
        )
        if b"+" in written and (rounded := columns.true(pc.match_substring_regex(ids, ROUNDED))).any():
            self.reject(rounded, LOST_DIGITS, name, ids[int(rounded.argmax())].as_py())
        if b'="' in written:  # a spreadsheet's way to keep an id as text
            ids = pc.replace_substring_regex(ids, '^="(.*)"$', r"\1")
        if b"." in written and all(_are_floats(some) for some in (ids[:100], ids)):
            ids = pc.replace_substring_regex(ids, r"\.0?$", "")
        return ids

    def word(self, name: str) -> pa.Array:
        return self.each(name, word, pa.string())

    def query(self) -> pa.Array:
        url_encoded = getattr(self.cells.source, "url_encoded", False)
        return self.each("query", lambda value: query(value, url_encoded), pa.string())

    def number(self, name: str) -> pa.Array:
        if holds(values := typed(self[name]), pa.types.is_float64):
            return pc.if_else(pc.is_finite(values), values, None)
        return self.each(name, lambda value: self.cells.number(value, name), pa.float64())

    def flag(self, name: str) -> pa.Array:
        return self.each(name, lambda value: None if value is None else flag(value, name), pa.bool_())

    def declared(self, column: SearchColumn) -> pa.Array:
        """Read one of the optional search columns by its kind."""
        if column.kind == "ids":
            return self.ids(column.name, null_if_empty=True)
        if column.kind == "sort":
            return self.each(
                column.name, partial(chosen_sort, defaults=getattr(self.cells.source, "default_sorts", ())), pa.string()
            )
        return {"id": self.identifier, "number": self.number, "flag": self.flag}[column.kind](column.name)

    def position(self) -> pa.Array:
        return self.each("position", self.cells.position, pa.int32())

    def instant(self) -> pa.Array:
        values = typed(self["time"])
        if not isinstance(values, list) and not values.null_count:
            for kind in self._time_types(values):
                with suppress(pa.ArrowInvalid):
                    values[:1].cast(kind, safe=values.type == pa.string())  # a cast that fails reads every value
                    return self._micros(values.cast(kind, safe=values.type == pa.string()))
        return self.each("time", self.cells.instant, pa.int64())

    def _time_types(self, values: pa.Array) -> list[pa.DataType]:
        if pa.types.is_timestamp(values.type):
            return [_INSTANT if values.type.tz else pa.timestamp("us")]
        if getattr(self.cells.source, "time_format", None) or values.type not in (pa.string(), pa.int64()):
            return []
        return [pa.int64(), _INSTANT, pa.timestamp("us")]

    def _micros(self, times: pa.Array) -> pa.Array:
        if times.type == pa.int64():
            return pa.array(epoch_micros(np.maximum(times.to_numpy(), 0)))
        zoned = times if times.type.tz else pc.assume_timezone(times, self.cells.zone.key, ambiguous="earliest")
        return zoned.cast(pa.int64())

    def time(self) -> pa.Array:
        found = self.instant()
        wild = pc.or_(pc.less(found, cells.EARLIEST), pc.greater(found, self.cells.latest))
        self.reject(columns.true(wild), "time is before 1990 or in the future", "time")
        return found

    def items(self, name: str) -> tuple[Rows, Array]:
        """Explode a column of lists: return a row for each item, and the row that each came from."""
        found = columns.flattened(self[name]) or columns.flattened(
            self.convert(columns.as_list(self[name]), lambda value: self.cells.items(value, name), name)
        )
        assert found
        items, owner = found
        self.reject(np.bincount(owner, minlength=len(self)) > cells.LIST_LIMIT, cells.too_many(name), name)
        return replace(self, columns={name: items}, at=self.at[owner]), owner

    def ids(self, name: str, null_if_empty: bool = False, as_written: bool = False) -> pa.ListArray:
        items, owner = self.items(name)
        ids = items.as_written(name) if as_written else items.identifier(name, in_list=True)
        return columns.listed(ids.drop_null(), owner[columns.present(ids)], len(self), null_if_empty)
