"""A search's context and result attributes, read into one list of (name, doc_id, value). Context has no doc_id."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from slatewise.infra import amounts
from slatewise.infra.arrays import Array
from slatewise.infra.errors import BadInput
from slatewise.infra.logged_values import LONGEST, spelt, values_in
from slatewise.infra.search_columns import RESERVED
from slatewise.ingest import columns
from slatewise.ingest.input_format import ATTRIBUTES
from slatewise.ingest.rows import Rows
from slatewise.ingest.values import Reject, text


class Entries(NamedTuple):
    """Some values, each with its row, its name and its document."""

    owner: Array
    names: pa.Array
    docs: pa.Array
    values: pa.Array


def _spelt(rows: Rows, name: str, value: Any) -> str | None:
    def number(written: str) -> float | None:
        return rows.cells.number(written, name) if amounts.read(written).readings else None

    return spelt(written if isinstance(value, str) else value, number) if (written := text(value)) else None


def _values(rows: Rows, name: str) -> tuple[pa.Array, Array]:
    """Return every value in a column whose cells may be lists, and each one's row."""

    def of_cell(cell: Any) -> list[str | None]:
        found = rows.cells.texts(cell, name, "|") if isinstance(cell, str) else values_in(cell)
        return [_spelt(rows, name, each) for each in found]

    lists = rows.each(name, of_cell, pa.list_(pa.string()))
    return lists.flatten(), np.asarray(lists.value_parent_indices())


def _entries(rows: Rows, name: str, owner: Array, docs: pa.Array) -> Entries:
    values, at = _values(rows, name)
    return Entries(owner[at], pa.repeat(name, len(at)), docs.take(at), values)


def of_context(rows: Rows) -> list[Entries]:
    none = pa.nulls(len(rows), pa.string())
    return [_entries(rows, name, np.arange(len(rows)), none) for name in getattr(rows.cells.source, "context", ())]


def of_one_result(rows: Rows) -> list[Entries]:
    """Read the result attributes of rows that each hold one shown result."""
    names = getattr(rows.cells.source, "result_attributes", ())
    docs = rows.identifier("doc_id").fill_null("") if names else None
    return [_entries(rows, name, np.arange(len(rows)), docs) for name in names]


def beside_results(rows: Rows, as_written: bool = False) -> list[Entries]:
    """Read the result attributes that are lists beside `results`."""
    if not (names := [name for name in getattr(rows.cells.source, "result_attributes", ()) if name in rows.columns]):
        return []
    results, listed_in = rows.items("results")
    docs = results.as_written("results") if as_written else results.identifier("results", in_list=True)
    lengths, found = np.bincount(listed_in, minlength=len(rows)), []
    for name in names:
        items, owner = rows.items(name)
        values, item = _values(items, name)
        fits = np.bincount(owner, minlength=len(rows)) == lengths
        given = np.bincount(owner[item], columns.present(values), len(rows)) > 0
        rows.reject(given & ~fits, "a result attribute has not one value for each result", name)
        kept = fits[owner[item]]
        result = np.flatnonzero(fits[listed_in])[(np.cumsum(fits[owner]) - 1)[item[kept]]]
        names = pa.repeat(name, len(result))
        found.append(Entries(listed_in[result], names, docs.take(result).fill_null(""), values.filter(kept)))
    return found


def of_fields(rows: Rows, fields: Iterable[tuple[int, str | None, str, Any]]) -> Entries:
    """Read (row, doc_id, name, value) from a nested format. Nobody chose these, so an odd one is never an error."""
    kept = []
    for row, doc, name, value in (each for each in fields if each[2] not in RESERVED):
        with suppress(Reject):
            try:
                kept.append((row, (text(name) or "")[:LONGEST], doc, _spelt(rows, name, value)))
            except BadInput:
                kept.append((row, name[:LONGEST], doc, spelt(value)))
    owner, *texts = zip(*kept, strict=True) if kept else ((), (), (), ())
    return Entries(np.array(owner, np.int64), *(pa.array(each, pa.string()) for each in texts))


def gathered(parts: list[Entries], size: int) -> pa.Array:
    """Return the list of each of `size` rows, or null where it has no value."""
    if not parts:
        return pa.nulls(size, ATTRIBUTES)
    owners, *fields = zip(*parts, strict=True)
    owner, flat = np.concatenate(owners), [pa.concat_arrays(list(each)) for each in fields]
    at = np.flatnonzero(columns.present(flat[2]))
    at = at[np.argsort(owner[at], kind="stable")]
    entries = pa.StructArray.from_arrays([each.take(at) for each in flat], fields=list(ATTRIBUTES.value_type))
    return columns.listed(entries, owner[at], size, null_if_empty=True)
