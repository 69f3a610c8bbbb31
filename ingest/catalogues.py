"""The input formats of the document, entity, relation and user catalogues."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from slatewise.infra.text import plain
from slatewise.ingest import columns
from slatewise.ingest.cells import CellParser
from slatewise.ingest.input_format import DOCUMENT, TEXTS, USER, InputFormat, Part
from slatewise.ingest.records import Record
from slatewise.ingest.rows import Rows
from slatewise.ingest.values import NOTHING, NULL, Reject, text

_MARKUP = re.compile(r"<(script|style)\b[^<]*</\1>|<!--[^<>]*-->|\\n|</?[a-z][a-z0-9]*(\s[^<>]*)?/?>", re.IGNORECASE)


ATTRIBUTE = "@"  # before an attribute's name, in the lists of `UPDATE`
UPDATE = [("cleared", TEXTS), ("blank", TEXTS)]  # the fields that a row gives as null, and those that it leaves empty
_TOTALS = ("total", "totals", "subtotal", "grandtotal", "sum", "summe", "gesamt", "totale", "totaal")


def _is_nothing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip() in ("", *NOTHING))


def prose(row: Record, name: str) -> str | None:
    """Return a field as plain text, without its HTML."""
    if _is_nothing(value := row.get(name)):
        return None
    try:
        written = " ".join(filter(None, map(text, value))) if isinstance(value, list) else text(value)
    except Reject as reason:
        raise Reject(str(reason), name) from None
    return " ".join(html.unescape(_MARKUP.sub(" ", written or "")).split()) or None


def _texts(row: Record, name: str, cells: CellParser, marks: str = "|, ") -> list[str]:
    try:
        return cells.texts(row.get(name), name, marks)
    except Reject as reason:
        raise Reject(str(reason), name) from None


def updates(fields: Record, attributes: Record) -> Record:
    """Return the columns of `UPDATE`."""
    given = fields | {ATTRIBUTE + name: value for name, value in attributes.items()}
    cleared = [name for name, value in given.items() if value in ("NULL", NULL, [])]
    return {"cleared": cleared, "blank": [name for name, value in given.items() if value in ("", "-")]}


def document(row: Record, cells: CellParser, attributes: Record) -> Record:
    """Parse a document. An attribute that can be a number is given as a category too, since its column decides."""
    numbers, categories = dict[str, float](), {}
    for name, value in attributes.items():
        if words := _texts(attributes, name, cells, "|"):
            categories[name] = [each.lower() for each in words]
            with suppress(Reject):
                # A path through a list, such as variants.price, gives the least of its numbers.
                each = value if isinstance(value, list) and "." in cells.names.get(name, name) else [value]
                found = [cells.number(one, name) for one in each if not isinstance(one, list | bool)]
                numbers |= {name: min(given)} if (given := [one for one in found if one is not None]) else {}
    vector = [
        cells.number(item, "vector") or 0.0
        for item in cells.items(row.get("vector"), "vector")
        if item not in ("", None)
    ]
    return {
        "doc_id": row["doc_id"],
        "title": prose(row, "title"),
        "text": prose(row, "text"),
        "entity_ids": _texts(row, "entity_ids", cells),
        "numbers": sorted(numbers.items()),
        "categories": sorted(categories.items()),
        "vector": vector or None,
    }


def _updates(row: Record, title: str, attributes: Sequence[str] = ()) -> Record:
    """Return the columns of `UPDATE`. A row whose title is empty, such as a variant's, empties nothing."""
    if row.get(title) is not None and _is_nothing(row[title]):
        return updates({}, {})
    fields = {name: value for name, value in row.items() if name not in attributes}
    return updates(fields, {name: row.get(name) for name in attributes})


def _document(row: Record, cells: CellParser) -> Record:
    names = getattr(cells.source, "all_attributes", ())
    return document(row, cells, {name: row.get(name) for name in names}) | _updates(row, "title", names)


def _user(row: Record, cells: CellParser) -> Record:
    given = {name: row.get(name) for name in getattr(cells.source, "attributes", ())}
    parsed = document({"doc_id": ""}, cells, given) | {"user_id": row["user_id"]}
    return {name: parsed[name] for name, _ in USER} | updates({}, given)


def _entity(row: Record, cells: CellParser) -> Record:
    lists = {name: _texts(row, name, cells, "|,") for name in ("aliases", "concepts", "tags")}
    texts = {name: prose(row, name) for name in ("name", "description")}
    return lists | texts | {"entity_id": row["entity_id"]} | _updates(row, "name")


def _relations(rows: Rows) -> Iterator[Part]:
    found = {name: rows.identifier(name) for name in ("entity_id", "related_id", "relation")}
    for name in ("entity_id", "related_id"):
        rows.reject(~columns.present(found[name]), f"no {name}", name)
    yield rows, found


def _row_by_row(
    parse: Callable[[Record, CellParser], Record], key: str, title: str
) -> Callable[[Rows], Iterator[Part]]:
    def parse_all(rows: Rows) -> Iterator[Part]:
        ids, titles = columns.as_list(rows.as_written(key)), columns.as_list(rows[title])
        totals = [_is_nothing(name) and plain(each or "") in _TOTALS for each, name in zip(ids, titles, strict=True)]
        rows = rows.where(~np.array(totals, bool))
        rows.reject(~columns.present(ids := rows.identifier(key)), f"no {key}", key)
        cells = {
            name: values if isinstance(values, list) else ["" if v is None else v for v in columns.as_list(values)]
            for name, values in rows.having(**{key: ids}).columns.items()
        }
        records = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
        parsed = rows.convert(records, lambda record: parse(record, rows.cells))
        yield rows, {name: columns.field(parsed, name) for name in next(filter(None, parsed), {})}

    return parse_all


CATALOGUES = {
    "documents": InputFormat(
        "documents",
        DOCUMENT + UPDATE,
        _row_by_row(_document, "doc_id", "title"),
        ("doc_id", "title"),
        ("text", "entity_ids", "vector"),
        updates=True,
    ),
    "entities": InputFormat(
        "entities",
        [
            ("entity_id", pa.string()),
            ("name", pa.string()),
            ("aliases", TEXTS),
            ("concepts", TEXTS),
            ("tags", TEXTS),
            ("description", pa.string()),
            *UPDATE,
        ],
        _row_by_row(_entity, "entity_id", "name"),
        ("entity_id", "name"),
        ("aliases", "concepts", "tags", "description"),
        updates=True,
    ),
    "relations": InputFormat(
        "relations",
        [("entity_id", pa.string()), ("related_id", pa.string()), ("relation", pa.string())],
        _relations,
        ("entity_id", "related_id"),
        ("relation",),
    ),
    "users": InputFormat("users", USER + UPDATE, _row_by_row(_user, "user_id", "user_id"), ("user_id",), updates=True),
}
