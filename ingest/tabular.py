"""The tabular log formats, and the inputs of `rerank` and `recommend`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.arrays import Array, offsets_of
from slatewise.infra.frames import list_lengths
from slatewise.infra.search_columns import LOGGED_COLUMNS, REQUEST_COLUMNS
from slatewise.ingest import actions, attributes, columns
from slatewise.ingest.columns import present
from slatewise.ingest.input_format import CLICK, EVENT, TEXTS, InputFormat, Part, arrow_fields, declared_for
from slatewise.ingest.rows import Rows
from slatewise.ingest.values import text

_OF_CLICK = ("dwell_seconds", "action", "value")
_OF_REQUESTS = [column for column in REQUEST_COLUMNS if column in LOGGED_COLUMNS]
_NO_QUERY = ' If these lists have no query, say so with columns = { query = "" }.'
_PRINTED = r"""^\[(["'0-9]|\]).*\]$|^\[\]$"""  # a list in a cell that may also hold one id


def _clicks(rows: Rows) -> pa.StructArray:
    """Parse rows that are known to be clicks. Their action only grades them."""
    doc, entity = rows.identifier("doc_id"), rows.identifier("entity_id")
    rows.reject(~present(doc) & ~present(entity), "a click with no doc_id or entity_id", "doc_id")
    action, dwell = rows.word("action"), rows.number("dwell_seconds")
    dwell, grade = pc.if_else(pc.less(dwell, 0), None, dwell), pc.max_element_wise(actions.grades(rows), actions.CLICK)
    return pa.StructArray.from_arrays(
        [doc, entity, dwell, rows.position(), action.fill_null("click"), grade.cast(pa.int32()), rows.number("value")],
        fields=list(pa.struct(CLICK)),
    )


def _one_to_a_document(rows: Rows) -> tuple[Rows, Array]:
    """Return a row for each document of the rows whose `doc_id` is a list, and the row that each came from.

    A list of positions or values goes with the documents. A single value is shared among them.
    """
    given = columns.typed(rows["doc_id"])
    separator = rows.cells.source.list_separator
    listed = f"{_PRINTED}|{re.escape(separator)}" if separator else _PRINTED
    printed = columns.holds(given, pa.types.is_string) and pc.any(pc.match_substring_regex(given, listed)).as_py()
    if not (printed or isinstance(given, list) or columns.holds(given, pa.types.is_nested)):
        return rows, np.arange(len(rows))

    def as_list(value: Any, name: str) -> list[Any]:
        is_list = isinstance(value, list) or (isinstance(value, str) and re.search(listed, value))
        return (rows.cells.items(value, name) or [None]) if is_list else [value]

    docs, positions, values = (
        [each or [None] for each in rows.convert(columns.as_list(rows[name]), partial(as_list, name=name), name)]
        for name in ("doc_id", "position", "value")
    )
    lengths = np.array(list(map(len, docs)))
    owner = np.repeat(np.arange(len(rows)), lengths)
    items = rows.take(owner).having(
        doc_id=[doc for each in docs for doc in each],
        position=[
            x for each, n in zip(positions, lengths, strict=True) for x in (each if len(each) == n else [None] * n)
        ],
        value=[x for each, n in zip(values, lengths, strict=True) for x in (each if len(each) == n else each[:1] * n)],
    )
    shares = np.where(np.array(list(map(len, values))) == lengths, 1.0, lengths)[owner]
    return items.having(value=pc.divide(items.number("value"), pa.array(shares))), owner


def event(kind: str, rows: Rows, more: Sequence[attributes.Entries] = ()) -> dict[str, Any]:
    """Parse the columns that every timed event has. `more` are its attributes, apart from its context."""
    return {
        "kind": kind,
        "user_id": rows.identifier("user_id"),
        "time": rows.time(),
        "query": rows.query(),
        "search_id": rows.identifier("search_id"),
        **{column.name: rows.declared(column) for column in LOGGED_COLUMNS},
        "attributes": attributes.gathered([*attributes.of_context(rows), *more], len(rows)),
    }


def _inline_clicks(rows: Rows, results: pa.ListArray, panel: pa.ListArray) -> pa.ListArray:
    """Parse the clicks on a search's own row: each an object, or the id of a result or of an entity in the panel."""
    if columns.holds(given := columns.typed(rows["clicks"]), pa.types.is_string):
        # A cell that is one of the results is not split, whatever it holds.
        is_result = columns.place_among(given, np.arange(len(rows)), results).tolist()
        rows = rows.having(clicks=[[v] if one else v for v, one in zip(columns.as_list(given), is_result, strict=True)])
    items, owner = rows.items("clicks")
    objects = columns.are_objects(items["clicks"])
    ids = columns.spread(items.where(~objects).identifier("clicks", in_list=True), np.flatnonzero(~objects), len(items))
    in_panel = (columns.place_among(ids, owner, panel) > 0) & (columns.place_among(ids, owner, results) == 0)
    fields = {name: columns.field(items["clicks"], name) for name, _ in CLICK}
    fields["doc_id"] = columns.coalesce(fields["doc_id"], pc.if_else(in_panel, None, ids))
    fields["entity_id"] = columns.coalesce(fields["entity_id"], pc.if_else(in_panel, ids, None))
    made = objects | present(ids)
    return columns.listed(
        _clicks(replace(items, columns=fields).where(made)), owner[made], len(rows), null_if_empty=True
    )


def _pinned(pinned: pa.ListArray, results: pa.ListArray) -> pa.ListArray:
    """Return the pinned ids, also where they are given as a flag beside each result."""
    if pinned.null_count == len(pinned):
        return pinned
    given, owner, size = pinned.flatten(), np.asarray(pinned.value_parent_indices()), len(pinned)
    yes, no = (
        columns.true(pc.is_in(pc.utf8_lower(given), pa.array(words))) for words in (["true", "1"], ["false", "0"])
    )
    lengths = list_lengths(results)
    are_flags = (np.bincount(owner, yes | no, size) == lengths) & (list_lengths(pinned) == lengths)
    are_flags = (are_flags & (np.bincount(owner, columns.place_among(given, owner, results) == 0, size) > 0))[owner]
    beside = offsets_of(lengths)[owner] + np.arange(len(owner)) - np.searchsorted(owner, owner)
    ids = pc.if_else(are_flags, columns.take_or_null(results.flatten(), np.where(are_flags, beside, -1)), given)
    return columns.listed(ids.filter(~are_flags | yes), owner[~are_flags | yes], size, null_if_empty=True)


def _searches(rows: Rows) -> Iterator[Part]:
    search = event("search", rows, attributes.beside_results(rows))
    search |= {"results": rows.ids("results"), "position": rows.position()}
    search["pinned"] = _pinned(search["pinned"], search["results"])
    yield rows, search | {"clicks": _inline_clicks(rows, search["results"], search["entities"])}


def interactions(rows: Rows, named_clicks: bool = True) -> Iterator[Part]:
    """Parse rows of actions as clicks, impressions and unused rows. Without `named_clicks`, a click is `click`."""
    grade, names = actions.grades(rows).to_numpy(), rows.word("action")
    if not named_clicks:  # an event of these formats may be about no document at all
        grade = np.where(present(rows["doc_id"]) & present(names), grade, actions.UNUSED)
    shown = grade == actions.IMPRESSION
    if shown.any():
        placed = present(rows.where(shown).position()) | (not named_clicks)
        shown[shown] = placed & np.all([present(rows.where(shown).identifier(n)) for n in ("search_id", "doc_id")], 0)
    impressions, clicked, rest = (rows.where(keep) for keep in (shown, grade > 0, (grade <= 0) & ~shown))
    yield impressions, event("impression", impressions) | one_result(impressions) | {"reason": names.filter(shown)}
    if not named_clicks:
        clicked = clicked.having(action=pc.if_else(grade > actions.CLICK, names, None).filter(grade > 0))
    items, owner = _one_to_a_document(clicked)
    clicks = columns.listed(_clicks(items), owner, len(clicked))
    yield clicked, event("click", clicked) | {"clicks": clicks, "reason": names.filter(grade > 0)}
    yield rest, {"kind": "unused", "time": rest.time(), "reason": rest.word("action").fill_null("none")}


def one_result(rows: Rows) -> dict[str, Any]:
    """Parse each row's `doc_id` as a result list of one document, at the row's position."""
    doc = rows.identifier("doc_id")
    results = columns.listed(doc.drop_null(), np.flatnonzero(present(doc)), len(rows))
    return {"results": results, "position": rows.position()}


def _results(rows: Rows) -> Iterator[Part]:
    pinned = pc.if_else(rows.flag("pinned"), rows.identifier("doc_id"), None) if "pinned" in rows.columns else None
    shown = event("search", rows.having(pinned=pa.nulls(len(rows))), attributes.of_one_result(rows)) | one_result(rows)
    if pinned is not None:
        shown["pinned"] = columns.listed(pinned.drop_null(), np.flatnonzero(present(pinned)), len(rows), True)
    rows.reject(~present(shown["search_id"]), "a result with no search_id", "search_id")
    listed = shown["results"].value_lengths().to_numpy() > 0
    rows.reject(listed & ~present(shown["position"]), "a result with no position", "position")
    clicked = columns.true(rows.flag("clicked"))
    clicks = columns.listed(_clicks(rows.where(clicked)), np.flatnonzero(clicked), len(rows), null_if_empty=True)
    yield rows, shown | {"clicks": clicks}


def _views(rows: Rows) -> Iterator[Part]:
    """Parse what people did outside a search. Any action counts; a cart or a purchase keeps its grade."""
    items, owner = _one_to_a_document(rows.having(action=rows.word("action").fill_null("view")))
    clicks = columns.listed(_clicks(items), owner, len(rows))
    fields = {"user_id": rows.identifier("user_id"), "time": rows.time(), "market": rows.identifier("market")}
    yield rows, fields | {"kind": "view", "clicks": clicks}


def _requests(rows: Rows) -> Iterator[Part]:
    request = rows.as_written("request_id")
    rows.reject(~present(request), "no request_id", "request_id")
    fields = {"request_id": request, "user_id": rows.identifier("user_id"), "time": rows.instant()}
    fields |= {column.name: rows.declared(column) for column in _OF_REQUESTS}
    given = [*attributes.of_context(rows), *attributes.beside_results(rows, as_written=True)]
    fields["attributes"] = attributes.gathered(given, len(rows))
    fields |= {"query": rows.query().fill_null(""), "results": rows.ids("results", as_written=True)}
    yield rows, fields | {"pinned": _pinned(fields["pinned"], fields["results"])}


def _queries(rows: Rows) -> Iterator[Part]:
    yield rows, {"typed": rows.each("query", text, pa.string()), "query": rows.query().fill_null("")}


SEARCHES = InputFormat(
    "searches",
    EVENT,
    _searches,
    ("user_id", "time", "results"),
    ("query", "search_id", "clicks", "position", *declared_for("searches")),
    advice=_NO_QUERY,
)
CLICKS = InputFormat(
    "clicks",
    EVENT,
    interactions,
    ("user_id", "time", "search_id|query", "doc_id|entity_id"),
    ("position", *_OF_CLICK, *declared_for("clicks")),
    advice=' Actions that follow no search are not clicks: they need format = "views".',
)
RESULTS = InputFormat(
    "results",
    EVENT,
    _results,
    ("search_id", "user_id", "time", "doc_id", "position", "clicked"),
    ("query", *_OF_CLICK, *declared_for("results")),
    advice=_NO_QUERY,
)
VIEWS = InputFormat("views", EVENT, _views, ("user_id", "time", "doc_id"), ("action", "value", "market"))
LOGS = {each.name: each for each in (SEARCHES, CLICKS, RESULTS, VIEWS)}
REQUESTS = InputFormat(
    "requests",
    [
        ("request_id", pa.string()),
        ("user_id", pa.string()),
        ("time", pa.int64()),
        ("query", pa.string()),
        ("results", TEXTS),
        *arrow_fields(REQUEST_COLUMNS),
    ],
    _requests,
    ("request_id", "time", "results"),
    ("user_id", "query", *(column.name for column in _OF_REQUESTS)),
    needs_chosen=False,
)
QUERIES = InputFormat("queries", [("typed", pa.string()), ("query", pa.string())], _queries, ("query",))
