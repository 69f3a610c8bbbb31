"""The values that a caller hands to the scorer, read as ingest reads those of a log."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import compress
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from slatewise.infra.clock import epoch_micros, micros
from slatewise.infra.logged_values import spelt, values_in
from slatewise.infra.text import plain, query_key


def instant(time: Any, zone: str) -> int:
    """Return epoch microseconds, from a `datetime`, ISO 8601 text or an epoch number."""
    time = str(time) if isinstance(time, np.datetime64) else time
    moment: Any = time
    if not isinstance(time, datetime):
        with suppress(TypeError, ValueError, OverflowError):
            if 0 <= (number := float(time)) < 2**62:
                return round(epoch_micros(number))
        try:
            moment = datetime.fromisoformat(time.strip())
        except AttributeError, TypeError, ValueError:
            raise ValueError(f"{str(time)[:40]!r} is not a datetime, an ISO 8601 time or an epoch number.") from None
    return micros(moment, UTC if zone == "UTC" else ZoneInfo(zone))  # UTC needs no zone database


def identifier(value: Any) -> str:
    return "" if value is None else str(value).strip()


def query(value: Any) -> str:
    return query_key(identifier(value))


def _number(value: Any) -> float | None:
    """Return a number that may be given as text, or None for one that is blank or NaN."""
    return number if identifier(value) and math.isfinite(number := float(value)) else None


def _is_missing(value: Any) -> bool:
    return not value or value != value  # NaN and NaT differ from themselves


def listed(values: Any, name: str) -> list[Any]:
    """Return the items of a list, tuple or array; none for None."""
    if isinstance(values, str | bytes):
        raise TypeError(f"`{name}` must be a list, and not text.")
    return [] if values is None or (isinstance(values, float) and math.isnan(values)) else list(values)


def market(value: Any) -> str:
    return "" if value != value or identifier(value) in ("NULL", "\\N", "-") else identifier(value)


def _items(cell: Any) -> Iterator[Any]:
    """Yield the values of one cell, which as text may be a JSON list or be joined by bars."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return iter(cell.split("|")) if isinstance(cell, str) else values_in(cell)


def pinned(given: Any, results: list[str]) -> list[str]:
    """Return the pinned ids, which may be given as a flag beside each result."""
    values = listed(given, "pinned")
    ids, are_flags = list(map(identifier, values)), all(value in (True, False) for value in values)
    return list(compress(results, values)) if are_flags and len(values) == len(results) and {*ids} - {*results} else ids


def attributes(
    given: Mapping[str, Any], of_results: Collection[str], results: list[str]
) -> Iterator[tuple[str, str | None, str]]:
    """Yield the (name, doc_id, value) of a request's context, and of those in `of_results`, which are lists."""
    for name, cell in given.items():
        cells = listed(cell, name) if name in of_results else [cell]
        if name in of_results and cells and len(cells) != len(results):
            raise ValueError(f"`{name}` has {len(cells)} values, for {len(results)} results.")
        for doc, own in zip(results if name in of_results else [None], cells, strict=False):
            yield from ((name, doc, value) for value in map(spelt, _items(own)) if value)


def view(logged: Mapping[str, Any], zone: str, grades: Mapping[str, int]) -> dict[str, Any]:
    """Return a view of the session as `clean/` would hold it. `grades` has those of actions, by their `plain` names."""
    action = identifier(logged.get("action")).lower()
    grade = int(_number(logged.get("grade")) or grades.get(plain(action), 1))
    return {
        "doc_id": identifier(logged["doc_id"]),
        "action": action,
        "time": instant(logged["time"], zone),
        "grade": grade,
    }


def search(logged: Mapping[str, Any], zone: str, of_results: Collection[str] = ()) -> dict[str, Any]:
    """Return a search of the session as `clean/` would hold it. A click may be just its document's id."""
    time, clicks = instant(logged["time"], zone), []
    for each in listed(logged.get("clicks"), "clicks"):
        click = each if isinstance(each, Mapping) else {"doc_id": each}
        if doc := identifier(click.get("doc_id")):
            when = time if _is_missing(click.get("time")) else max(time, instant(click["time"], zone))
            dwell, grade = _number(click.get("dwell_seconds")), _number(click.get("grade")) or 1
            clicks.append({"doc_id": doc, "time": when, "dwell_seconds": dwell, "grade": int(grade)})
    results = list(map(identifier, listed(logged.get("results"), "results")))
    return {
        "attributes": list(attributes({name: logged.get(name) for name in of_results}, of_results, results)),
        "time": time,
        "query": query(logged.get("query")),
        "results": list(dict.fromkeys(filter(None, results))),
        "clicks": sorted(clicks, key=lambda click: (click["time"], click["doc_id"])),
    }
