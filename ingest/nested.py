"""The two event formats with nested records: UBI and Metarank."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.settings import Log
from slatewise.ingest import columns
from slatewise.ingest.catalogues import document
from slatewise.ingest.columns import Values, present, true
from slatewise.ingest.input_format import EVENT, InputFormat, Part, declared_for
from slatewise.ingest.records import Record
from slatewise.ingest.rows import Rows
from slatewise.ingest.tabular import click_events, event, grades, is_one_of, one_result

_MAPPABLE = ("user_id", "query", "value", "dwell_seconds")
_BULK_ACTIONS = ("index", "create", "update", "delete")


def _mapped(rows: Rows, column: Callable[[str], Values], defaults: dict[str, tuple[str, ...]]) -> Rows:
    """Return the rows under our column names, each with the value at the first of its dotted paths that has one."""
    log = rows.cells.source
    assert isinstance(log, Log)
    chosen = log.columns | ({"user_id": log.user} if log.user else {})

    def at(path: str) -> Values:
        first, *within = path.split(".")
        return columns.field(column(first), *within)

    paths = defaults | {name: (path,) for name, path in chosen.items()}
    return replace(rows, columns={name: columns.coalesce(*map(at, options)) for name, options in paths.items()})


def _interactions(rows: Rows) -> Iterator[Part]:
    log, action = rows.cells.source, rows.word("action").fill_null("")
    assert isinstance(log, Log)
    converts = pc.greater(grades(action, log), 1)
    used = present(rows["doc_id"]) & true(pc.or_(converts, is_one_of(action, log.click_actions)))
    yield from click_events(rows.having(action=pc.if_else(converts, action, "click")).where(used))
    rest = rows.having(action=action).where(~used)
    reasons = rest.each("action", lambda name: f"action {name[:40]}", pa.string())
    yield rest, {"kind": "unused", "time": rest.time(), "reason": reasons}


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


def _ubi(given: Rows) -> Iterator[Part]:
    wrapped = given["_source"] if "_source" in given.columns else None
    rows = _mapped(
        given, lambda key: columns.coalesce(columns.field(wrapped, key), given[key]) if wrapped else given[key], _UBI
    )
    acted, named = present(rows["action"]), present(rows["search_id"])
    searched = ~acted & (named | present(rows["query"]))
    bulk = np.any([columns.are_objects(given[key]) for key in _BULK_ACTIONS], axis=0)
    rows.reject(~acted & ~searched & ~bulk, "neither a UBI query nor a UBI event")
    queries, events = rows.where(searched), rows.where(acted)
    yield queries, event("search", queries) | {"results": queries.ids("results")}
    shown = true(pc.equal(events.word("action"), "impression")) & named[acted]
    shown[shown] = present(events.where(shown).identifier("doc_id"))
    impressions = events.where(shown)
    yield impressions, event("impression", impressions) | one_result(impressions)
    yield from _interactions(events.where(~shown))


_METARANK: dict[str, tuple[str, ...]] = {
    "user_id": ("user",),
    "session_id": ("session",),
    "time": ("timestamp",),
    "query": ("query",),
    "action": ("type",),
    "doc_id": ("item",),
}
_MALFORMED = "fields or items are not as Metarank writes them"


def _items(rows: Rows) -> Iterator[Part]:
    def parse(item: tuple[Any, Any]) -> Record:
        fields = {str(field["name"]): field.get("value") for field in rows.cells.items(item[1], "fields")}
        title, name, text, description = (fields.pop(key, None) for key in ("title", "name", "text", "description"))
        content = {"title": name if title is None else title, "text": description if text is None else text}
        return document(content | {"doc_id": item[0]}, rows.cells, fields)

    items = list(zip(columns.as_list(rows["doc_id"]), columns.as_list(rows["fields"]), strict=True))
    yield rows, {"kind": "document", "time": rows.instant(), "document": rows.convert(items, parse)}


def _metarank(given: Rows) -> Iterator[Part]:
    # PHP and Lua write an empty list as {}.
    lists = {key: given[key] for key in ("fields", "items")}
    lists |= {key: [value or None for value in each] for key, each in lists.items() if isinstance(each, list)}
    fields, owner = replace(given, columns=lists).items("fields")
    names = fields.having(name=columns.field(fields["fields"], "name")).identifier("name")
    malformed = np.bincount(owner[~present(names)], minlength=len(given)) > 0
    given.reject(malformed, _MALFORMED)

    def column(key: str) -> Values:
        at = np.flatnonzero(true(pc.equal(names, key)))
        values = columns.field(columns.take(fields["fields"], at), "value")
        return columns.coalesce(given[key], columns.spread(values, owner[at], len(given))) if len(at) else given[key]

    rows, kind = _mapped(given, column, _METARANK), given.identifier("event")
    ranking, interaction, item, user = (true(pc.equal(kind, k)) for k in ("ranking", "interaction", "item", "user"))
    rows.reject(~(ranking | interaction | item | user), "event is not item, user, ranking or interaction")

    rankings = rows.having(search_id=given["id"], items=lists["items"]).where(ranking)
    items, listed_in = rankings.items("items")
    ids, objects = columns.field(items["items"], "id"), columns.are_objects(items["items"])
    if not objects.all():
        ids = columns.coalesce(
            ids, columns.spread(items.where(~objects)["items"], np.flatnonzero(~objects), len(items))
        )
    ids = items.having(id=ids).identifier("id")
    items.reject(objects & ~present(ids), _MALFORMED)
    results = columns.listed(ids.drop_null(), listed_in[present(ids)], len(rankings))
    yield rankings, event("search", rankings) | {"results": results}

    yield from _interactions(rows.having(search_id=given["ranking"]).where(interaction))
    yield from _items(rows.having(fields=lists["fields"]).where(item & ~malformed))
    users = rows.where(user)
    yield users, {"kind": "unused", "time": users.time(), "reason": "user event"}


UBI = InputFormat("UBI events", EVENT, _ubi, optional=_MAPPABLE + declared_for("ubi"), nested=True)
METARANK = InputFormat("Metarank events", EVENT, _metarank, optional=_MAPPABLE + declared_for("metarank"), nested=True)
LOGS = {"ubi": UBI, "metarank": METARANK}
