"""The input formats of the document, entity and relation catalogues."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from slatewise.ingest import columns
from slatewise.ingest.cells import CellParser, Reject, identifier, text
from slatewise.ingest.input_format import DOCUMENT, TEXTS, InputFormat, Part
from slatewise.ingest.records import Record
from slatewise.ingest.rows import Rows

_MARKUP = re.compile(r"<(script|style)\b[^<]*</\1>|<!--[^<>]*-->|</?[a-z][a-z0-9]*(\s[^<>]*)?/?>", re.IGNORECASE)


def prose(value: Any) -> str | None:
    """Return a value as plain text, without its HTML."""
    written = " ".join(filter(None, map(text, value))) if isinstance(value, list) else text(value)
    return " ".join(html.unescape(_MARKUP.sub(" ", written or "")).split()) or None


def _id(row: Record, name: str) -> str:
    if not (found := identifier(row.get(name))):
        raise Reject(f"no {name}")
    return found


def document(row: Record, cells: CellParser, attributes: Record) -> Record:
    numbers, categories = {}, {}
    for name, value in attributes.items():
        try:
            if (number := cells.number(value, name)) is not None:
                numbers[name] = number
        except Reject:
            categories[name] = [item.lower() for item in cells.ids(value, name, "|")]
    vector = [cells.number(item, "vector") or 0.0 for item in cells.items(row.get("vector"), "vector") if item != ""]
    return {
        "doc_id": _id(row, "doc_id"),
        "title": prose(row.get("title")),
        "text": prose(row.get("text")),
        "entity_ids": cells.ids(row.get("entity_ids"), "entity_ids"),
        "numbers": sorted(numbers.items()),
        "categories": sorted(categories.items()),
        "vector": vector or None,
    }


def _document(row: Record, cells: CellParser) -> Record:
    return document(row, cells, {name: row.get(name) for name in getattr(cells.source, "attributes", ())})


def _entity(row: Record, cells: CellParser) -> Record:
    lists = {name: cells.ids(row.get(name), name, "|,") for name in ("aliases", "concepts", "tags")}
    return lists | {
        "entity_id": _id(row, "entity_id"),
        "name": prose(row.get("name")),
        "description": prose(row.get("description")),
    }


def _relation(row: Record, _: CellParser) -> Record:
    return {
        "entity_id": _id(row, "entity_id"),
        "related_id": _id(row, "related_id"),
        "relation": identifier(row.get("relation")),
    }


def _row_by_row(parse: Callable[[Record, CellParser], Record]) -> Callable[[Rows], Iterator[Part]]:
    def parse_all(rows: Rows) -> Iterator[Part]:
        names, values = list(rows.columns), map(columns.as_list, rows.columns.values())
        records = [dict(zip(names, cells, strict=True)) for cells in zip(*values, strict=True)] or [{}] * len(rows)
        parsed = rows.convert(records, lambda record: parse(record, rows.cells))
        yield rows, {name: columns.field(parsed, name) for name in next(filter(None, parsed), {})}

    return parse_all


CATALOGUES = {
    "documents": InputFormat(
        "documents", DOCUMENT, _row_by_row(_document), ("doc_id", "title"), ("text", "entity_ids", "vector")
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
        ],
        _row_by_row(_entity),
        ("entity_id", "name"),
        ("aliases", "concepts", "tags", "description"),
    ),
    "relations": InputFormat(
        "relations",
        [("entity_id", pa.string()), ("related_id", pa.string()), ("relation", pa.string())],
        _row_by_row(_relation),
        ("entity_id", "related_id"),
        ("relation",),
    ),
}
