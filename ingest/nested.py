"""The two event formats with nested records: UBI and Metarank."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc

from slatewise.infra.arrays import Array
from slatewise.infra.logged_values import leaves
from slatewise.infra.settings import Log
from slatewise.ingest import attributes, columns, paths
from slatewise.ingest.catalogues import document, updates
from slatewise.ingest.columns import Values, present, true
from slatewise.ingest.input_format import EVENT, InputFormat, Part, declared_for
from slatewise.ingest.records import Record
from slatewise.ingest.rows import Rows
from slatewise.ingest.tabular import event, interactions
from slatewise.ingest.values import NULL

_ABOUT_LIST = ("market", "sort", "pinned", "shuffled")  # these are read from a search's attributes, by our names
_MAPPABLE = ("user_id", "query", "value", "dwell_seconds")
_BULK_ACTIONS = ("index", "create", "update", "delete")


def _mapped(
    rows: Rows, column: Callable[[str], Values], defaults: dict[str, tuple[str, ...]], within: str = ""
) -> Rows:
    """Return the rows under our column names, each with the value at the first of its dotted paths that has one.

    `within` begins the path of a search's attributes.
    """
    log = rows.cells.source
    assert isinstance(log, Log)
    chosen = log.columns | ({"user_id": log.user} if log.user else {})

    def at(path: str) -> Values:
        first, *rest = path.split(".")
        return paths.inside(column(first), rest)

    wanted: dict[str, tuple[str, ...]] = {
        name: (within + name, name) for name in (*log.context, *log.result_attributes)
    }
    wanted |= (
        {name: (within + name,) for name in _ABOUT_LIST} | defaults | {name: (path,) for name, path in chosen.items()}
    )
    wanted = {name: options for name, options in wanted.items() if options[0]}
    rows.cells.names |= {name: options[0] for name, options in wanted.items()}
    return replace(rows, columns={name: columns.coalesce(*map(at, options)) for name, options in wanted.items()})


def _context(rows: Rows, fields: Iterable[tuple[int, str, Any]], within: str = "") -> list[attributes.Entries]:
    """Read (row, name, value) as context, unless the settings choose the context or a column has taken the field."""
    taken = {"query", *(path.removeprefix(within).partition(".")[0] for path in rows.cells.names.values())}
    if getattr(rows.cells.source, "context", ()):
        return []
    kept = ((row, None, *leaf) for row, name, value in fields if name not in taken for leaf in leaves(value, name))
    return [attributes.of_fields(rows, kept)]


# Each field as the specification names it, and as the OpenSearch plug-in sends it to Data Prepper.
_UBI = {
    "search_id": ("query_id", "queryId"),
    "user_id": ("client_id", "clientId"),
    "session_id": ("session_id",),
    "time": ("timestamp",),
    "query": ("user_query", "userQuery"),
    "request": ("query",),
    "about": ("query_attributes", "queryAttributes"),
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
_UBI_ABOUT = "query_attributes."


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


def _is_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and all(isinstance(each, tuple) for each in value))


def _ubi_queries(rows: Rows) -> dict[str, Any]:
    results, found = rows.ids("results"), {}
    if not columns.blank(rows["request"]):
        position, numbered = zip(*map(_request, columns.as_list(rows["request"])), strict=True)
        hits, owner = results.flatten(), pc.list_parent_indices(results).to_numpy()
        named = np.bincount(owner, ~true(pc.ascii_is_decimal(hits)), len(rows)) > 0
        kept = (named | ~np.array(numbered))[owner]
        results, found = columns.listed(hits.filter(kept), owner[kept], len(rows)), {"position": list(position)}
    about = [] if columns.blank(rows["about"]) else columns.as_list(rows["about"])
    objects = ((row, dict(each)) for row, each in enumerate(about) if _is_object(each))
    context = _context(rows, ((row, *field) for row, each in objects for field in each.items()), _UBI_ABOUT)
    return event("search", rows, [*context, *attributes.beside_results(rows)]) | {"results": results} | found


def _ubi(given: Rows) -> Iterator[Part]:
    wrapped = given["_source"] if "_source" in given.columns else None

    def column(key: str) -> Values:
        return columns.coalesce(columns.field(wrapped, key), given[key]) if wrapped else given[key]

    rows = _mapped(given, column, _UBI, _UBI_ABOUT)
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
_PINNED = ("pinned", True)  # as a field of a ranking's item
_MALFORMED = "fields or items are not as Metarank writes them"


def _updates(rows: Rows, kind: str, key: str) -> Iterator[Part]:
    """Parse the events that update the fields of an item or a user."""

    def parse(item: tuple[Any, Any]) -> Record:
        given = rows.cells.items(item[1], "fields")
        fields = {str(each["name"]): NULL if each.get("value") in (None, "") else each["value"] for each in given}
        title, name, text, description = (fields.pop(key, None) for key in ("title", "name", "text", "description"))
        content = {"title": name if title is None else title, "text": description if text is None else text}
        return document(content | {"doc_id": item[0]}, rows.cells, fields) | updates(content, fields)

    ids = rows.identifier(key)
    rows.reject(~present(ids), f"no {key}", key)
    parsed = rows.convert(list(zip(ids.to_pylist(), columns.as_list(rows["fields"]), strict=True)), parse, "fields")
    found = {"kind": kind, "time": rows.instant(), "document": parsed, "cleared": columns.field(parsed, "cleared")}
    yield rows, found | ({key: ids} if kind == "user" else {})


def _named(fields: Values) -> Iterator[tuple[int, str, Any]]:
    """Yield the (row, name, value) of a column of Metarank's fields."""
    for row, each in enumerate([] if columns.blank(fields) else columns.as_list(fields)):
        for field in each if isinstance(each, list) else ():
            if isinstance(field, dict) and isinstance(field.get("name"), str):
                yield row, field["name"], field.get("value")


def _of_ranked_items(rankings: Rows, items: Values, ids: list[str | None], listed_in: Array) -> attributes.Entries:
    """Read the fields of a ranking's items, and their `relevancy`, as result attributes."""
    relevancy, chosen = columns.field(items, "relevancy"), getattr(rankings.cells.source, "result_attributes", ())
    scores = () if columns.blank(relevancy) else enumerate(columns.as_list(relevancy))
    fields = chain(_named(columns.field(items, "fields")), ((at, "relevancy", score) for at, score in scores))
    kept = (field for field in fields if ids[field[0]] and (not chosen or field[1] in chosen))
    return attributes.of_fields(
        rankings, ((listed_in[at], ids[at], *leaf) for at, name, value in kept for leaf in leaves(value, name))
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

    rankings = rows.having(search_id=given["id"], **lists).where(ranking)
    items, listed_in = rankings.items("items")
    ids, objects = columns.field(items["items"], "id"), columns.are_objects(items["items"])
    if not objects.all():
        ids = columns.coalesce(
            ids, columns.spread(items.where(~objects)["items"], np.flatnonzero(~objects), len(items))
        )
    ids = items.having(id=ids).identifier("id")
    items.reject(objects & ~present(ids), _MALFORMED, "items")
    results = columns.listed(ids.drop_null(), listed_in[present(ids)], len(rankings))
    about = _context(rankings, (field for field in _named(rankings["fields"]) if field[1] != "query"))
    about.append(_of_ranked_items(rankings, items["items"], ids.to_pylist(), listed_in))
    search = event("search", rankings, about) | {"results": results}
    flagged = [at for at, name, value in _named(columns.field(items["items"], "fields")) if (name, value) == _PINNED]
    if flagged:
        search["pinned"] = columns.listed(ids.take(flagged), listed_in[flagged], len(rankings), null_if_empty=True)
    yield rankings, search

    yield from interactions(rows.having(search_id=given["ranking"]).where(interaction), named_clicks=False)
    named = present(rows["user_id"])  # with `user = "session"`, a user's fields are about nobody that is known
    yield (others := rows.where(user & ~named)), {"kind": "unused", "time": others.time(), "reason": "user event"}
    for kind_of, name, key in ((item, "document", "doc_id"), (user & named, "user", "user_id")):
        yield from _updates(rows.having(fields=lists["fields"]).where(kind_of & ~malformed), name, key)


UBI = InputFormat("UBI events", EVENT, _ubi, optional=_MAPPABLE + declared_for("ubi"), nested=True)
METARANK = InputFormat("Metarank events", EVENT, _metarank, optional=_MAPPABLE + declared_for("metarank"), nested=True)
LOGS = {"ubi": UBI, "metarank": METARANK}
