"""The values that a caller hands to the scorer, read as ingest reads those of a log."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from slatewise.infra.clock import epoch_micros, micros
from slatewise.infra.text import query_key


def instant(time: Any, zone: str) -> int:
    """Epoch microseconds, from a `datetime`, ISO 8601 text or an epoch number."""
    moment = time
    if not isinstance(time, datetime):
        with suppress(TypeError, ValueError, OverflowError):
            if 0 <= (number := float(time)) < 2**62:
                return round(epoch_micros(np.array([number]))[0])
        try:
            moment = datetime.fromisoformat(time.strip())
        except (AttributeError, TypeError, ValueError):
            raise ValueError(f"{str(time)[:40]!r} is not a datetime, an ISO 8601 time or an epoch number.") from None
    return micros(moment, UTC if zone == "UTC" else ZoneInfo(zone))  # UTC needs no zone database


def identifier(value: Any) -> str:
    return "" if value is None else str(value).strip()


def query(value: Any) -> str:
    return query_key(identifier(value))


def search(logged: Mapping[str, Any], zone: str) -> dict[str, Any]:
    """A search of the session as `clean/` would hold it. A click may be just its document's id."""
    time, clicks = instant(logged["time"], zone), []
    for click in (each if isinstance(each, Mapping) else {"doc_id": each} for each in logged.get("clicks") or ()):
        if doc := identifier(click.get("doc_id")):
            when = max(time, instant(click["time"], zone)) if click.get("time") else time
            dwell, grade = click.get("dwell_seconds"), click.get("grade") or 1
            clicks.append({"doc_id": doc, "time": when, "dwell_seconds": dwell, "grade": int(grade)})
    return {
        "time": time,
        "query": query(logged.get("query")),
        "results": list(dict.fromkeys(filter(None, map(identifier, logged.get("results") or ())))),
        "clicks": sorted(clicks, key=lambda click: (click["time"], click["doc_id"])),
    }
