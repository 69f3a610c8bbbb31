"""The definition of an input format, and the schemas of the rows that it is parsed into."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from slatewise.infra.errors import BadInput
from slatewise.infra.search_columns import LOGGED_COLUMNS, SEARCH_COLUMNS, SearchColumn
from slatewise.infra.settings import Source, nearest
from slatewise.infra.text import plain
from slatewise.ingest.rows import Rows

TEXTS = pa.list_(pa.string())
DOCUMENT = [
    ("doc_id", pa.string()),
    ("title", pa.string()),
    ("text", pa.string()),
    ("entity_ids", TEXTS),
    ("numbers", pa.map_(pa.string(), pa.float64())),
    ("categories", pa.map_(pa.string(), TEXTS)),
    ("vector", pa.list_(pa.float32())),
]
USER = [("user_id", pa.string()), *(each for each in DOCUMENT if each[0] in ("numbers", "categories"))]
ATTRIBUTES = pa.list_(pa.struct([(name, pa.string()) for name in ("name", "doc_id", "value")]))
CLICK = [
    ("doc_id", pa.string()),
    ("entity_id", pa.string()),
    ("dwell_seconds", pa.float64()),
    ("position", pa.int32()),
    ("action", pa.string()),
    ("grade", pa.int32()),
    ("value", pa.float64()),
]


def arrow_fields(columns: Iterable[SearchColumn]) -> list[tuple[str, pa.DataType]]:
    types = {"id": pa.string(), "ids": TEXTS, "number": pa.float64(), "flag": pa.bool_()}
    types |= {"sort": pa.string(), "attributes": ATTRIBUTES}
    return [(column.name, types[column.kind]) for column in columns]


def declared_for(log_format: str) -> tuple[str, ...]:
    """Return the names of the search columns that a log of this format may have."""
    return tuple(column.name for column in LOGGED_COLUMNS if column.only_in in (None, log_format))


def chosen_columns(source: Source, needed: bool = False) -> list[str]:
    """Return the columns that the settings add to those of a source's format, or only those that it must have."""
    attributes = "attributes" if needed else "all_attributes"
    return [name for kind in (attributes, "context", "result_attributes") for name in getattr(source, kind, ())]


# Each row of a log becomes one event. Its `kind` is `search` (a list, or the part of one from `position` on),
# `impression` (the same, used only where no `search` has the list), `click`, `view`, `document`, `user` or
# `unused`.
TIMED = ("search", "impression", "click", "view")
UPDATED_BY = {"documents": "document", "users": "user"}  # the kind of event that adds to each catalogue
NOT_UNDERSTOOD = ("rejected", "unused")
EVENT = [
    ("search_id", pa.string()),
    ("user_id", pa.string()),
    ("time", pa.int64()),
    ("query", pa.string()),
    ("results", TEXTS),
    ("position", pa.int32()),
    *arrow_fields(SEARCH_COLUMNS),
    ("clicks", pa.list_(pa.struct(CLICK))),
    ("document", pa.struct(DOCUMENT)),  # or a user, with their id as its doc_id
    ("cleared", TEXTS),  # the fields of the document that the event empties
]
Part = tuple[Rows, dict[str, Any]]  # some rows, and their columns as arrays or as one value for all


@dataclass(frozen=True)
class InputFormat:
    """A kind of input: the columns that it must or may have, its parser, and the fields that the parser gives."""

    name: str
    fields: list[tuple[str, pa.DataType]]
    parse: Callable[[Rows], Iterable[Part]]  # a line that is in no part is not a row
    required: tuple[str, ...] = ()  # `a|b` means either
    optional: tuple[str, ...] = ()
    nested: bool = False  # the parser takes the columns as the file names them
    updates: bool = False  # a row updates an earlier one, so a null is not the same as a missing field
    advice: str = ""  # for a file that has no query
    needs_chosen: bool = True  # a file must have every column that the settings add

    def names(self, source: Source) -> dict[str, str]:
        """Map our name for each column to the source's name for it."""
        ours = [*"|".join(self.required + self.optional).split("|"), *chosen_columns(source)]
        for name in source.columns:
            if name not in ours:
                raise BadInput(
                    f"columns for {source.path}: {self.name} have no '{name}'; did you mean '{nearest(name, ours)}'?"
                    ' Write ours = "theirs".'
                )
        user = {"user_id": chosen} if (chosen := getattr(source, "user", None)) else {}
        taken = set(map(plain, source.columns.values()))
        free = {name: name for name in ours if plain(name) not in taken or name in chosen_columns(source)}
        return {ours: theirs for ours, theirs in (free | source.columns | user).items() if theirs}

    def check(self, source: Source, where: str, found: Iterable[str], shown: Iterable[str] = ()) -> None:
        """Raise unless the columns and paths that were found include all that are needed. The error lists `shown`."""
        found, names = list(found), self.names(source)
        present = set(map(plain, found))
        chosen, used = (
            chosen_columns(source, True) * self.needs_chosen,
            set(map(plain, (*names.values(), *source.where))),
        )
        # A log of lists needs no query, but any column that is not read may be one that nobody has named.
        may_lack = self.fields == EVENT and "query" in self.optional and "query" in names
        overlooked = ["query"] * (may_lack and bool(present - used))
        renamed = [ours for ours, theirs in source.columns.items() if theirs]
        for need in () if self.nested else (*self.required, *renamed, *chosen, *overlooked):
            ours = need.split("|")
            if not any(plain(names.get(name, name)) in present for name in ours):
                theirs = " or ".join(f"'{names.get(name, name)}'" for name in ours)
                listed = ", ".join(name[:60] for name in [*(shown or found)][:40])
                if need in chosen:
                    raise BadInput(f"{where} has no column {theirs}, which the settings name; it has {listed}.")
                raise BadInput(
                    f"{where} has no column {theirs}; it has {listed}. "
                    f'Name the right one with columns = {{ {ours[0]} = "…" }}, or set header = […] if it has no header'
                    f" row.{self.advice * ('query' in ours)}"
                )
