"""The two event formats with nested records: UBI and Metarank."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from slatewise.infra.settings import Log
from slatewise.ingest import columns, paths
from slatewise.ingest.catalogues import document, updates
from slatewise.ingest.columns import Values, present, true
from slatewise.ingest.input_format import EVENT, InputFormat, Part, declared_for
from slatewise.ingest.records import Record
from slatewise.ingest.rows import Rows
from slatewise.ingest.tabular import event, interactions
from slatewise.ingest.values import NULL

_MAPPABLE = ("user_id", "query", "value", "dwell_seconds")
_BULK_ACTIONS = ("index", "create", "update", "delete")


def _mapped(rows: Rows, column: Callable[[str], Values], defaults: dict[str, tuple[str, ...]]) -> Rows:
    """Return the rows under our column names, each with the value at the first of its dotted paths that has one."""
    log = rows.cells.source
    assert isinstance(log, Log)
    chosen = log.columns | ({"user_id": log.user} if log.user else {})

    def at(path: str) -> Values:
        first, *within = path.split(".")
        return paths.inside(column(first), within)

    wanted = defaults | {name: (path,) for name, path in chosen.items()}
    rows.cells.names |= {name: options[0] for name, options in wanted.items()}
    return replace(rows, columns={name: columns.coalesce(*map(at, options)) for name, options in wanted.items()})


# Each field as the specification names it, and as the OpenSearch plug-in sends it to Data Prepper.
_UBI = {
    "search_id": ("query_id", "queryId"),
    "user_id": ("client_id", "clientId"),
    "session_id": ("session_id",),
    "time": ("timestamp",),
    "query": ("user_query", "userQuery"),
    "request": ("query",),
    "results": (
        "query_response_hit_ids",
        "query_response_object_ids",
        "queryResponse.queryResponseHitIds",
        "queryResponse.queryResponseObjectIds",
    ),
    "action": ("action_name",),
    "doc_id": ("event_attributes.object.object_id",),
    "position": ("event_attributes.position.ordinal.index", "event_attributes.position.ordinal"),
}


def _request(written: Any) -> tuple[int | None, bool]:
    """Return the first position that an OpenSearch request asked for, and whether its hits are Lucene's own numbers.

    The plug-in logs those where the request's `ext` names no `object_id_field`.
    """
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        request = json.loads(written) if isinstance(written, str) else written
        start, options = int(request.get("from") or 0), request.get("ext") or {}
        options = options.get("ubi") or options
        numbered = bool(options.keys() & {"user_query", "query_id"}) and not options.get("object_id_field")
        return start + 1 if 0 < start < 2**30 else None, numbered
    return None, False


def _ubi_queries(rows: Rows) -> dict[str, Any]:
    results, found = rows.ids("results"), {}
    if not columns.blank(rows["request"]):
        position, numbered = zip(*map(_request, columns.as_list(rows["request"])), strict=True)
        hits, owner = results.flatten(), pc.list_parent_indices(results).to_numpy()
        named = np.bincount(owner, ~true(pc.ascii_is_decimal(hits)), len(rows)) > 0
        kept = (named | ~np.array(numbered))[owner]
        results, found = columns.listed(hits.filter(kept), owner[kept], len(rows)), {"position": list(position)}
    return event("search", rows) | {"results": results} | found


def _ubi(given: Rows) -> Iterator[Part]:
    wrapped = given["_source"] if "_source" in given.columns else None
    rows = _mapped(
        given, lambda key: columns.coalesce(columns.field(wrapped, key), given[key]) if wrapped else given[key], _UBI
    )
    acted = present(rows["action"])
    searched = ~acted & (present(rows["search_id"]) | present(rows["query"]))
    bulk = np.any([columns.are_objects(given[key]) for key in _BULK_ACTIONS], axis=0)
    rows.reject(
        ~acted & ~searched & ~bulk, "neither a UBI query nor a UBI event: no query_id, user_query or action_name"
    )
    queries = rows.where(searched)
    yield queries, _ubi_queries(queries)
    yield from interactions(rows.where(acted), named_clicks=False)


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
        given = rows.cells.items(item[1], "fields")
        fields = {str(each["name"]): NULL if each.get("value") in (None, "") else each["value"] for each in given}
        title, name, text, description = (fields.pop(key, None) for key in ("title", "name", "text", "description"))
        content = {"title": name if title is None else title, "text": description if text is None else text}
        return document(content | {"doc_id": item[0]}, rows.cells, fields) | updates(content, fields)

    ids = rows.identifier("doc_id")
    rows.reject(~present(ids), "no doc_id", "doc_id")
    parsed = rows.convert(list(zip(ids.to_pylist(), columns.as_list(rows["fields"]), strict=True)), parse, "fields")
    yield (
        rows,
        {"kind": "document", "time": rows.instant(), "document": parsed, "cleared": columns.field(parsed, "cleared")},
    )


def _metarank(given: Rows) -> Iterator[Part]:
    # PHP and Lua write an empty list as {}.
    lists = {key: given[key] for key in ("fields", "items")}
    lists |= {key: [value or None for value in each] for key, each in lists.items() if isinstance(each, list)}
    fields, owner = replace(given, columns=lists).items("fields")
    names = fields.having(name=columns.field(fields["fields"], "name")).identifier("name")
    malformed = np.bincount(owner[~present(names)], minlength=len(given)) > 0
    given.reject(malformed, _MALFORMED, "fields")

    def column(key: str) -> Values:
        at = np.flatnonzero(true(pc.equal(names, key)))
        values = columns.field(columns.take(fields["fields"], at), "value")
        return columns.coalesce(given[key], columns.spread(values, owner[at], len(given))) if len(at) else given[key]

    rows, kind = _mapped(given, column, _METARANK), given.identifier("event")
    ranking, interaction, item, user = (true(pc.equal(kind, k)) for k in ("ranking", "interaction", "item", "user"))
    rows.reject(~(ranking | interaction | item | user), "event is not item, user, ranking or interaction", "event")

    rankings = rows.having(search_id=given["id"], items=lists["items"]).where(ranking)
    items, listed_in = rankings.items("items")
    ids, objects = columns.field(items["items"], "id"), columns.are_objects(items["items"])
    if not objects.all():
        ids = columns.coalesce(
            ids, columns.spread(items.where(~objects)["items"], np.flatnonzero(~objects), len(items))
        )
    ids = items.having(id=ids).identifier("id")
    items.reject(objects & ~present(ids), _MALFORMED, "items")
    results = columns.listed(ids.drop_null(), listed_in[present(ids)], len(rankings))
    yield rankings, event("search", rankings) | {"results": results}

    yield from interactions(rows.having(search_id=given["ranking"]).where(interaction), named_clicks=False)
    yield from _items(rows.having(fields=lists["fields"]).where(item & ~malformed))
    users = rows.where(user)
    yield users, {"kind": "unused", "time": users.time(), "reason": "user event"}


UBI = InputFormat("UBI events", EVENT, _ubi, optional=_MAPPABLE + declared_for("ubi"), nested=True)
METARANK = InputFormat("Metarank events", EVENT, _metarank, optional=_MAPPABLE + declared_for("metarank"), nested=True)
LOGS = {"ubi": UBI, "metarank": METARANK}
