"""The three tabular log formats, and the inputs of `rerank` and `recommend`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.search_columns import REQUEST_COLUMNS, SEARCH_COLUMNS
from slatewise.infra.settings import Log
from slatewise.ingest import columns
from slatewise.ingest.cells import text
from slatewise.ingest.columns import present
from slatewise.ingest.input_format import CLICK, EVENT, TEXTS, InputFormat, Part, arrow_fields, declared_for
from slatewise.ingest.rows import Rows

_OF_CLICK = ("dwell_seconds", "action", "value")


def is_one_of(actions: pa.Array, names: list[str]) -> pa.Array:
    return pc.is_in(actions, pa.array([name.lower() for name in names], pa.string()))


def grades(actions: pa.Array, log: Any) -> pa.Array:
    """Return each action's relevance grade: 3 for a purchase, 2 for a cart, and otherwise 1."""
    assert isinstance(log, Log)
    return pc.if_else(
        is_one_of(actions, log.purchase_actions), 3, pc.if_else(is_one_of(actions, log.cart_actions), 2, 1)
    )


def _clicks(rows: Rows) -> pa.StructArray:
    doc, entity = rows.identifier("doc_id"), rows.identifier("entity_id")
    rows.reject(~present(doc) & ~present(entity), "a click with no doc_id or entity_id")
    action, dwell = rows.word("action"), rows.number("dwell_seconds")
    dwell, grade = pc.if_else(pc.less(dwell, 0), None, dwell), grades(action, rows.cells.source).cast(pa.int32())
    return pa.StructArray.from_arrays(
        [doc, entity, dwell, rows.position(), action.fill_null("click"), grade, rows.number("value")],
        fields=list(pa.struct(CLICK)),
    )


def event(kind: str, rows: Rows) -> dict[str, Any]:
    """Parse the columns that every timed event has."""
    return {
        "kind": kind,
        "user_id": rows.identifier("user_id"),
        "time": rows.time(),
        "query": rows.query(),
        "search_id": rows.identifier("search_id"),
        **{column.name: rows.declared(column) for column in SEARCH_COLUMNS},
    }


def _inline_clicks(rows: Rows, results: pa.ListArray, panel: pa.ListArray) -> pa.ListArray:
    """Parse the clicks on a search's own row: each an object, or the id of a result or of an entity in the panel."""
    if columns.holds(given := columns.typed(rows["clicks"]), pa.types.is_string):
        # A cell that is one of the results is not split, whatever it holds.
        is_result = columns.place_among(given, np.arange(len(rows)), results).tolist()
        rows = rows.having(clicks=[[v] if one else v for v, one in zip(columns.as_list(given), is_result, strict=True)])
    items, owner = rows.items("clicks")
    objects = columns.are_objects(items["clicks"])
    ids = columns.spread(items.where(~objects).identifier("clicks"), np.flatnonzero(~objects), len(items))
    in_panel = (columns.place_among(ids, owner, panel) > 0) & (columns.place_among(ids, owner, results) == 0)
    fields = {name: columns.field(items["clicks"], name) for name, _ in CLICK}
    fields["doc_id"] = columns.coalesce(fields["doc_id"], pc.if_else(in_panel, None, ids))
    fields["entity_id"] = columns.coalesce(fields["entity_id"], pc.if_else(in_panel, ids, None))
    made = objects | present(ids)
    return columns.listed(
        _clicks(replace(items, columns=fields).where(made)), owner[made], len(rows), null_if_empty=True
    )


def _searches(rows: Rows) -> Iterator[Part]:
    search = event("search", rows) | {"results": rows.ids("results"), "position": rows.position()}
    yield rows, search | {"clicks": _inline_clicks(rows, search["results"], search["entities"])}


def click_events(rows: Rows) -> Iterator[Part]:
    yield rows, event("click", rows) | {"clicks": columns.listed(_clicks(rows), np.arange(len(rows)), len(rows))}


def one_result(rows: Rows) -> dict[str, Any]:
    """Parse each row's `doc_id` as a result list of one document, at the row's position."""
    doc = rows.identifier("doc_id")
    results = columns.listed(doc.drop_null(), np.flatnonzero(present(doc)), len(rows))
    return {"results": results, "position": rows.position()}


def _results(rows: Rows) -> Iterator[Part]:
    shown = event("search", rows) | one_result(rows)
    rows.reject(~present(shown["search_id"]), "a result with no search_id")
    listed = shown["results"].value_lengths().to_numpy() > 0
    rows.reject(listed & ~present(shown["position"]), "a result with no position")
    clicked = columns.true(rows.flag("clicked"))
    clicks = columns.listed(_clicks(rows.where(clicked)), np.flatnonzero(clicked), len(rows), null_if_empty=True)
    yield rows, shown | {"clicks": clicks}


def _requests(rows: Rows) -> Iterator[Part]:
    request = rows.identifier("request_id")
    rows.reject(~present(request), "no request_id")
    fields = {"request_id": request, "user_id": rows.identifier("user_id"), "time": rows.instant()}
    fields |= {column.name: rows.declared(column) for column in REQUEST_COLUMNS}
    yield rows, fields | {"query": rows.query().fill_null(""), "results": rows.ids("results")}


def _queries(rows: Rows) -> Iterator[Part]:
    yield rows, {"typed": rows.each("query", text, pa.string()), "query": rows.query().fill_null("")}


SEARCHES = InputFormat(
    "searches",
    EVENT,
    _searches,
    ("user_id", "time", "query", "results"),
    ("search_id", "clicks", "position", *declared_for("searches")),
)
CLICKS = InputFormat(
    "clicks",
    EVENT,
    click_events,
    ("user_id", "time", "search_id|query", "doc_id|entity_id"),
    ("position", *_OF_CLICK, *declared_for("clicks")),
)
RESULTS = InputFormat(
    "results",
    EVENT,
    _results,
    ("search_id", "user_id", "time", "query", "doc_id", "position", "clicked"),
    (*_OF_CLICK, *declared_for("results")),
)
LOGS = {each.name: each for each in (SEARCHES, CLICKS, RESULTS)}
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
    ("user_id", "query", *(column.name for column in REQUEST_COLUMNS)),
)
QUERIES = InputFormat("queries", [("typed", pa.string()), ("query", pa.string())], _queries, ("query",))
