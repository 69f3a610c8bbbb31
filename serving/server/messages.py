"""What the server takes and gives, with its limits, and the OpenAPI document that is made from that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

MOST_RESULTS, MOST_EVENTS, MOST_ENTITIES, LONGEST_QUERY = 1000, 10_000, 100, 2000
REQUEST_BYTES, EVENTS_BYTES = 512 << 10, 8 << 20

Text = Annotated[str, Meta(max_length=LONGEST_QUERY)]
Id = Text | int
Ids = Annotated[list[Id], Meta(max_length=MOST_RESULTS)]
Time = Annotated[str | float, Meta(description="ISO 8601, or epoch seconds, ms or µs.")]
Amount = Annotated[float, Meta(ge=-1e30, le=1e30)] | None


class Refusal(Exception):
    """A request that the server will not take. Its message names the field."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class RerankRequest(Struct):
    """The engine's results for one search. Your context and result attributes go beside these, by their names."""

    results: Ids
    user_id: Id | None = None
    query: Id | None = None
    time: Time | None = None
    request_id: Id | None = None
    market: Id | None = None
    sort: Id | None = None
    pinned: Annotated[list[Id | bool], Meta(max_length=MOST_RESULTS)] | None = None
    shuffled: bool | None = None
    explain: bool = False


class Reason(Struct):
    text: str
    effect: float | None


class Explanation(Struct):
    doc_id: Id
    was: int
    score: float
    reasons: list[Reason]


class Reranked(Struct, omit_defaults=True):
    """The results, best first. `fallback` says why they are in the engine's order: redis, deadline or error."""

    doc_ids: list[Id]
    scores: list[float]
    release: str
    request_id: Id | None = None
    fallback: str | None = None
    explanation: list[Explanation] | None = None


class ClickRow(Struct):
    doc_id: Id | None = None
    time: Time | None = None
    dwell_seconds: Amount = None
    action: Id | None = None
    value: Amount = None


class EventRow(Struct):
    """A search if it has `results`; else a click if it has a `search_id` or a `query`; else a view."""

    time: Time
    user_id: Id | None = None
    query: Id | None = None
    search_id: Id | None = None
    market: Id | None = None
    results: Ids | None = None
    clicks: Annotated[list[Id | ClickRow], Meta(max_length=MOST_RESULTS)] | None = None
    doc_id: Id | None = None
    entity_id: Id | None = None
    clicked: bool | None = None  # a row that says false is no click
    dwell_seconds: Amount = None
    action: Id | None = None
    value: Amount = None


Events = Annotated[list[EventRow], Meta(max_length=MOST_EVENTS)]


class Counted(Struct):
    """What became of the events. An ignored one is a forgotten user's, a crawler's, days old, or no click."""

    searches: int = 0
    clicks: int = 0
    views: int = 0
    repeated: int = 0
    ignored: int = 0


class Recommended(Struct):
    entity_ids: list[str]
    scores: list[float]
    release: str


class Health(Struct):
    """`redis` is null where there is none. The server answers whether or not Redis does."""

    release: str
    redis: bool | None


class Problem(Struct):
    error: str


def read(body: bytes, kind: Any) -> tuple[Any, Any]:
    """Return a JSON body both as `kind` and as it came."""
    try:
        plain = msgspec.json.decode(body)
        return msgspec.convert(plain, kind, strict=False), plain
    except RecursionError:
        raise Refusal("The JSON is nested too deeply.") from None
    except ValueError as error:
        raise Refusal(str(error)) from None


def check_per_result(plain: Mapping[str, Any], names: Iterable[str], field: str) -> None:
    """Refuse a result attribute that is neither blank nor a list with a value for each result."""
    for name in names:
        values = plain.get(name)
        if values not in (None, []) and not (isinstance(values, list) and len(values) == len(plain["results"])):
            raise Refusal(f"Expected an array with a value for each result - at `{field}.{name}`")


def openapi() -> dict[str, Any]:
    kinds = (RerankRequest, Reranked, Events, Counted, Recommended, Health, Problem)
    found, schemas = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    as_json = {
        kind: {"content": {"application/json": {"schema": each}}} for kind, each in zip(kinds, found, strict=True)
    }

    def operation(summary: str, gives: Any, takes: Any = None, **more: Any) -> dict[str, Any]:
        responses = {
            "200": {"description": "OK", **as_json[gives]},
            "4XX": {"description": "Refused", **as_json[Problem]},
        }
        body = {"requestBody": {"required": True, **as_json[takes]}} if takes else {}
        return {"summary": summary, "responses": responses, **body, **more}

    query = {"name": "query", "in": "query", "required": True, "schema": {"type": "string", "maxLength": LONGEST_QUERY}}
    top = {"name": "top", "in": "query", "schema": {"type": "integer", "minimum": 1, "maximum": MOST_ENTITIES}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Slatewise", "version": "1"},
        "paths": {
            "/rerank": {"post": operation("Order one list of results", Reranked, RerankRequest)},
            "/events": {"post": operation("Count searches, clicks and views", Counted, Events)},
            "/recommend": {"get": operation("Entities for a query", Recommended, parameters=[query, top])},
            "/health": {"get": operation("The release that is served", Health, security=[])},
            "/metrics": {"get": {"summary": "Prometheus metrics", "responses": {"200": {"description": "OK"}}}},
        },
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
    }
