"""Rows of a file, converted a column at a time.

`cells` says what any one value means. Where a column's type settles that for all its values, Arrow converts them
at once; otherwise each distinct value is converted once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.arrays import Array
from slatewise.infra.clock import epoch_micros
from slatewise.infra.search_columns import SearchColumn
from slatewise.ingest import cells, columns
from slatewise.ingest.cells import CellParser, Reject
from slatewise.ingest.columns import Values, holds, typed

_INSTANT = pa.timestamp("us", "UTC")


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
        at = np.flatnonzero(keep)
        return replace(self, columns={k: columns.take(v, at) for k, v in self.columns.items()}, at=self.at[at])

    def reject(self, bad: Array, reason: str) -> None:
        for at in self.at[bad].tolist():
            self.reasons.setdefault(at, reason)

    def convert(self, values: list[Any], convert: Callable[[Any], Any], index: Array | None = None) -> list[Any]:
        """Convert each value, giving None for one that is rejected. `index` says which value each row holds."""
        converted = []
        refused: dict[str, list[int]] = {}
        for at, value in enumerate(values):
            try:
                converted.append(convert(value))
            except Reject as reason:
                converted.append(None)
                refused.setdefault(str(reason), []).append(at)
        for why, which in refused.items():
            self.reject(np.array(which) if index is None else np.isin(index, which), why)
        return converted

    def each(self, name: str, convert: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
        """Convert a column with a function of one value, called once for each distinct value where possible."""
        values = typed(self[name])
        if isinstance(values, list) or holds(values, pa.types.is_nested):
            return pa.array(self.convert(columns.as_list(values), convert), kind)
        encoded = values.dictionary_encode(null_encoding="encode")
        distinct = self.convert(columns.as_list(encoded.dictionary), convert, encoded.indices.to_numpy())
        return pa.array(distinct, kind).take(encoded.indices)

    def identifier(self, name: str) -> pa.Array:
        values = typed(self[name])
        if isinstance(values, list) or not holds(values, pa.types.is_string, pa.types.is_integer):
            return self.each(name, cells.identifier, pa.string())
        trimmed = pc.utf8_trim_whitespace(values.cast(pa.string()))
        self.reject(columns.true(pc.greater(pc.binary_length(trimmed), cells.ID_LIMIT)), cells.LONG_ID)
        empty = pc.equal(trimmed, "")
        return pc.if_else(empty, None, trimmed) if columns.true(empty).any() else trimmed

    def word(self, name: str) -> pa.Array:
        return self.each(name, lambda value: (cells.identifier(value) or "").lower() or None, pa.string())

    def query(self) -> pa.Array:
        return self.each("query", lambda value: cells.query(value) or None, pa.string())

    def number(self, name: str) -> pa.Array:
        if holds(values := typed(self[name]), pa.types.is_float64):
            return pc.if_else(pc.is_finite(values), values, None)
        return self.each(name, lambda value: self.cells.number(value, name), pa.float64())

    def flag(self, name: str) -> pa.Array:
        return self.each(name, lambda value: None if value is None else cells.flag(value, name), pa.bool_())

    def declared(self, column: SearchColumn) -> pa.Array:
        """Read one of the optional search columns by its kind."""
        if column.kind == "ids":
            return self.ids(column.name, null_if_empty=True)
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
        self.reject(columns.true(wild), "time is before 1990 or in the future")
        return found

    def items(self, name: str) -> tuple[Rows, Array]:
        """Explode a column of lists: return a row for each item, and the row that each came from."""
        found = columns.flattened(self[name]) or columns.flattened(
            self.convert(columns.as_list(self[name]), lambda value: self.cells.items(value, name))
        )
        assert found
        items, owner = found
        self.reject(np.bincount(owner, minlength=len(self)) > cells.LIST_LIMIT, cells.too_many(name))
        return replace(self, columns={name: items}, at=self.at[owner]), owner

    def ids(self, name: str, null_if_empty: bool = False) -> pa.ListArray:
        items, owner = self.items(name)
        ids = items.identifier(name)
        return columns.listed(ids.drop_null(), owner[columns.present(ids)], len(self), null_if_empty)
