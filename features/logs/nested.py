"""The two event formats with nested records: UBI and Metarank."""

from __future__ import annotations

from typing import Any

from features.logs.catalogues import document
from features.logs.cells import Cells, Reject, identifier
from features.logs.records import Record
from features.logs.shape import EVENT, Shape
from features.logs.tabular import click, event, grade
from infra.settings import Log

_MAPPABLE = ("user_id", "query", "variant", "engine_results", "value", "dwell_seconds")
_BULK_ACTIONS = {"index", "create", "update", "delete"}


def _at(record: Any, *paths: str) -> Any:
    """The value at the first of these dotted paths that has one."""
    for path in paths:
        value = record
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _mapped(record: Record, log: Log, defaults: dict[str, tuple[str, ...]]) -> Record:
    chosen = log.columns | ({"user_id": log.user} if log.user else {})
    paths = defaults | {name: (path,) for name, path in chosen.items()}
    return {name: _at(record, *options) for name, options in paths.items()}


def _interaction(row: Record, cells: Cells, log: Log) -> Record:
    action = (identifier(row["action"]) or "").lower()
    if row["doc_id"] is None or not (action in map(str.lower, log.click_actions) or grade(action, log) > 1):
        return {"kind": "unused", "time": cells.time(row["time"]), "reason": f"action {action[:40]}"}
    row["action"] = action if grade(action, log) > 1 else "click"
    return event("click", row, cells) | {"clicks": [click(row, cells)]}


_UBI = {
    "search_id": ("query_id",),
    "user_id": ("client_id",),
    "session_id": ("session_id",),
    "time": ("timestamp",),
    "query": ("user_query",),
    "results": ("query_response_hit_ids", "query_response_object_ids"),
    "action": ("action_name",),
    "doc_id": ("event_attributes.object.object_id",),
    "position": ("event_attributes.position.ordinal.index", "event_attributes.position.ordinal"),
}


def _ubi(record: Record, cells: Cells) -> Record | None:
    if len(record) == 1 and record.keys() <= _BULK_ACTIONS:
        return None
    log = cells.source
    assert isinstance(log, Log)
    row = _mapped(record.get("_source", record), log, _UBI)
    if row["action"] is None:
        if row["search_id"] is None and row["query"] is None:
            raise Reject("neither a UBI query nor a UBI event")
        return event("search", row, cells) | {"results": cells.ids(row["results"], "results")}
    if str(row["action"]).lower() == "impression" and row["search_id"] and (doc := identifier(row["doc_id"])):
        return event("impression", row, cells) | {"results": [doc], "position": cells.position(row["position"])}
    return _interaction(row, cells, log)


_METARANK: dict[str, tuple[str, ...]] = {
    "user_id": ("user",),
    "session_id": ("session",),
    "time": ("timestamp",),
    "query": ("query",),
    "action": ("type",),
    "doc_id": ("item",),
}


def _metarank(record: Record, cells: Cells) -> Record:
    log, kind = cells.source, record.get("event")
    assert isinstance(log, Log)
    try:
        fields = {field["name"]: field.get("value") for field in record.get("fields") or ()}
        items = [item["id"] if isinstance(item, dict) else item for item in record.get("items") or ()]
    except (KeyError, TypeError):
        raise Reject("fields or items are not as Metarank writes them") from None
    row = _mapped(fields | record, log, _METARANK)
    if kind == "ranking":
        return event("search", row | {"search_id": record.get("id")}, cells) | {"results": cells.ids(items, "items")}
    if kind == "interaction":
        return _interaction(row | {"search_id": record.get("ranking")}, cells, log)
    if kind == "item":
        content = {
            "doc_id": row["doc_id"],
            "title": _at(fields, "title", "name"),
            "text": _at(fields, "text", "description"),
        }
        attributes = {k: v for k, v in fields.items() if k not in ("title", "name", "text", "description")}
        return {
            "kind": "document",
            "time": cells.instant(row["time"]),
            "document": document(content, cells, attributes),
        }
    if kind == "user":
        return {"kind": "unused", "time": cells.time(row["time"]), "reason": "user event"}
    raise Reject("event is not item, user, ranking or interaction")


UBI = Shape("UBI events", EVENT, _ubi, optional=_MAPPABLE, nested=True)
METARANK = Shape("Metarank events", EVENT, _metarank, optional=_MAPPABLE, nested=True)
