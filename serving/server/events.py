"""The events that the server keeps, and how a posted row is read as one."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from slatewise.infra.clock import HOUR
from slatewise.infra.text import plain
from slatewise.serving import arguments
from slatewise.serving.scorer import Scorer
from slatewise.serving.server.messages import ClickRow, EventRow, Refusal, check_per_result

AHEAD = HOUR  # an event from further in the future would be counted again after its night


class Click(Struct, array_like=True):
    doc_id: str
    time: int
    grade: int = 1
    dwell_seconds: float | None = None
    value: float | None = None


class Event(Struct, array_like=True):
    """A search, a click or a view. The last two have their one document in `clicks`."""

    kind: Literal["searches", "clicks", "views"]
    user: str  # empty for nobody in particular
    time: int
    query: str | None  # its key
    search_id: str
    market: str
    results: list[str]
    clicks: list[Click]
    attributes: list[tuple[str, str | None, str]]
    action: str


encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Event).decode


def decodes(encoded: bytes) -> bool:
    """Return whether these bytes are an event, which something else that wrote to the stream may not have left."""
    try:
        return len((event := decode(encoded)).clicks) == 1 or event.kind == "searches"
    except ValueError:
        return False


def now() -> int:
    return time.time_ns() // 1000


def instant(given: Any, zone: str, field: str) -> int:
    try:
        return arguments.instant(given, zone)
    except ValueError as error:
        raise Refusal(f"{str(error).removesuffix('.')} - at `{field}`") from None


def user_of(given: Any, scorer: Scorer) -> str:
    user = arguments.identifier(given)
    return "" if user.lower() in scorer.facts["anonymous_ids"] else user


def event_of(row: EventRow, plain_row: Mapping[str, Any], scorer: Scorer, field: str) -> Event | None:
    """Return a row's event, or None if it says nothing of a document. `field` names the row in a refusal."""
    kind: Any = "clicks" if arguments.identifier(row.search_id) or row.query is not None else "views"
    kind = "searches" if row.results or (row.results is not None and row.doc_id is None) else kind
    if kind != "searches" and row.doc_id is row.entity_id is None:
        raise Refusal(f"Object has neither `results` nor `doc_id` - at `{field}`")

    def past(given: Any, name: str) -> int:
        if (when := instant(given, scorer.zone, name)) > now() + AHEAD:
            raise Refusal(f"The time is over an hour in the future. Check its zone - at `{name}`")
        return when

    def click(given: ClickRow | EventRow, when: int, name: str) -> Click:
        when = when if given.time is None or given is row else max(when, past(given.time, f"{name}.time"))
        grade = scorer.grades.get(plain(arguments.identifier(given.action)), 1)
        return Click(arguments.identifier(given.doc_id), when, grade, given.dwell_seconds, given.value)

    when, action = past(row.time, f"{field}.time"), arguments.identifier(row.action).lower()
    if kind == "searches":
        of_row = {"action": row.action, "value": row.value, "dwell_seconds": row.dwell_seconds}
        listed = (each if isinstance(each, ClickRow) else ClickRow(each, **of_row) for each in row.clicks or ())  # type: ignore[arg-type]
        clicks = [click(each, when, f"{field}.clicks[{at}]") for at, each in enumerate(listed)]
    else:
        clicks = [click(row, when, field)]
        is_used = kind == "views" or not action or plain(action) in (*scorer.grades, *scorer.facts["click_actions"])
        if not is_used or row.clicked is False or not clicks[0].doc_id:
            return None
    results, of_results = list(map(arguments.identifier, row.results or ())), scorer.facts["result_attributes"]
    check_per_result(plain_row, of_results := of_results * bool(results), field)
    entries = arguments.attributes({name: plain_row.get(name) for name in of_results}, of_results, results)
    attributes = [(name, doc, value.encode(errors="replace").decode()) for name, doc, value in entries]
    return Event(
        kind,
        user_of(row.user_id, scorer),
        when,
        None if row.query is None and kind == "clicks" else arguments.query(row.query),
        arguments.identifier(row.search_id),
        arguments.market(row.market),
        list(dict.fromkeys(filter(None, results))),
        [each for each in clicks if each.doc_id],
        attributes,
        action,
    )
