"""The three tabular log formats, and the inputs of `rerank` and `recommend`."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from features.logs.cells import Cells, Reject, flag, identifier, query, text
from features.logs.records import Record
from features.logs.shape import EVENT, TEXTS, Shape
from infra.settings import Log

_SHARED = ("session_id", "variant", "engine_results")
_OF_CLICK = ("dwell_seconds", "action", "value")


def grade(action: str | None, log: Any) -> int:
    assert isinstance(log, Log)
    if action is None:
        return 1
    return (
        3 if action in map(str.lower, log.purchase_actions) else 2 if action in map(str.lower, log.cart_actions) else 1
    )


def click(row: Record, cells: Cells) -> Record:
    doc, entity = identifier(row.get("doc_id")), identifier(row.get("entity_id"))
    if not (doc or entity):
        raise Reject("a click with no doc_id or entity_id")
    action = (identifier(row.get("action")) or "").lower() or None
    dwell = cells.number(row.get("dwell_seconds"), "dwell_seconds")
    return {
        "doc_id": doc,
        "entity_id": entity,
        "dwell_seconds": None if dwell is None or dwell < 0 else dwell,
        "position": cells.position(row.get("position")),
        "action": action or "click",
        "grade": grade(action, cells.source),
        "value": cells.number(row.get("value"), "value"),
    }


def event(kind: str, row: Record, cells: Cells) -> Record:
    parsed: Record = {
        "kind": kind,
        "user_id": identifier(row.get("user_id")),
        "time": cells.time(row.get("time")),
        "query": query(row.get("query")) or None,
    }
    for name in ("search_id", "session_id", "variant"):
        if name in row:
            parsed[name] = identifier(row[name])
    for name in ("entities", "engine_results"):
        if name in row:
            parsed[name] = cells.ids(row[name], name) or None
    return parsed


def _search(row: Record, cells: Cells) -> Record:
    search = event("search", row, cells)
    search["results"] = results = cells.ids(row.get("results"), "results")
    if "position" in row:
        search["position"] = cells.position(row["position"])
    clicks, given = [], row.get("clicks")
    for item in [given] if given in results else cells.items(given, "clicks"):
        if isinstance(item, dict):
            clicks.append(click(item, cells))
        elif clicked := identifier(item):
            in_panel = clicked in (search.get("entities") or ()) and clicked not in results
            clicks.append({"entity_id" if in_panel else "doc_id": clicked, "action": "click", "grade": 1})
    search["clicks"] = clicks or None
    return search


def _click(row: Record, cells: Cells) -> Record:
    return event("click", row, cells) | {"clicks": [click(row, cells)]}


def _result(row: Record, cells: Cells) -> Record:
    shown = event("search", row, cells)
    doc, position = identifier(row.get("doc_id")), cells.position(row.get("position"))
    if not shown.get("search_id"):
        raise Reject("a result with no search_id")
    if doc and position is None:
        raise Reject("a result with no position")
    clicks = [click(row, cells)] if flag(row.get("clicked")) else None
    return shown | {"results": [doc] if doc else [], "position": position, "clicks": clicks}


def _request(row: Record, cells: Cells) -> Record:
    if not (request := identifier(row.get("request_id"))):
        raise Reject("no request_id")
    return {
        "request_id": request,
        "user_id": identifier(row.get("user_id")),
        "time": cells.instant(row.get("time")),
        "query": query(row.get("query")) or "",
        "results": cells.ids(row.get("results"), "results"),
    }


def _query(row: Record, _: Cells) -> Record:
    return {"typed": text(row.get("query")), "query": query(row.get("query")) or ""}


SEARCHES = Shape(
    "searches",
    EVENT,
    _search,
    ("user_id", "time", "query", "results"),
    ("search_id", "clicks", "entities", "position", *_SHARED),
)
CLICKS = Shape(
    "clicks",
    EVENT,
    _click,
    ("user_id", "time", "search_id|query", "doc_id|entity_id"),
    ("position", *_OF_CLICK, *_SHARED),
)
RESULTS = Shape(
    "results",
    EVENT,
    _result,
    ("search_id", "user_id", "time", "query", "doc_id", "position", "clicked"),
    (*_OF_CLICK, *_SHARED),
)
REQUESTS = Shape(
    "requests",
    [
        ("request_id", pa.string()),
        ("user_id", pa.string()),
        ("time", pa.int64()),
        ("query", pa.string()),
        ("results", TEXTS),
    ],
    _request,
    ("request_id", "time", "results"),
    ("user_id", "query"),
)
QUERIES = Shape("queries", [("typed", pa.string()), ("query", pa.string())], _query, ("query",))
