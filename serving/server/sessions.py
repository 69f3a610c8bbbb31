"""Joins one user's events into searches with their clicks, and says what each event adds to the crowd's counts."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from slatewise.infra.clock import DAY, SECOND, SESSION_GAP
from slatewise.infra.text import key_of
from slatewise.serving.server.events import Click, Event

CLOCK_SKEW = 60 * SECOND  # by which a click may seem to come before its search


class Increment(Struct, array_like=True):
    """What an event adds to the counts, beyond what earlier ones have."""

    is_new: bool  # its list, or its view, has not been counted
    query: str
    market: str
    clicks: list[Click]
    first: list[bool]  # for each click: it is the user's first on that document


class Session:
    """The searches and views of some events, in the form that `History.of` takes."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.searches: list[dict[str, Any]] = []
        self.views: list[dict[str, Any]] = []
        self._clicked: set[str] = set()
        self._viewed: set[tuple[str, int]] = set()
        for event in events:
            self.add(event)

    def _search_of(self, event: Event) -> dict[str, Any] | None:
        """Return the search that a click belongs to, or that a search repeats."""

        def is_its(search: dict[str, Any]) -> bool:
            if event.kind == "searches" and search["results"] and search["results"] != event.results:
                return False
            if event.search_id and search["search_id"]:
                return bool(event.search_id == search["search_id"] and abs(event.time - search["time"]) < DAY)
            later = event.time - search["time"]
            if event.kind == "clicks":
                return bool(event.query == search["query"] and -CLOCK_SKEW <= later <= SESSION_GAP)
            return bool(
                event.query == search["query"]
                and (not later or not search["results"] and -SESSION_GAP <= later <= CLOCK_SKEW)
            )

        return next(filter(is_its, reversed(self.searches)), None)

    def add(self, event: Event, clicked_before: Collection[int] = ()) -> Increment:
        """Take in an event. `clicked_before` has the keys of the documents that the user clicked before the release."""
        if event.kind == "views":
            (view,) = event.clicks
            self.views.append(asdict(view) | {"action": event.action})
            is_new = (key := (view.doc_id, view.time // DAY)) not in self._viewed
            self._viewed.add(key)
            market = event.market or next((each["market"] for each in reversed(self.searches) if each["market"]), "")
            return Increment(is_new or view.grade > 1, "", market, [], [])
        own = {name: getattr(event, name) for name in ("time", "search_id", "market", "results", "attributes")}
        own["query"] = event.query or ""
        if (search := self._search_of(event)) is None:
            self.searches.append(search := own | {"clicks": []})
            is_new = event.kind == "searches"
        elif is_new := bool(event.results and not search["results"]):  # its click came first
            search |= own
        clicks, first = [], []
        for click in event.clicks:
            known = (
                each for each in search["clicks"] if (each["doc_id"], each["grade"]) == (click.doc_id, click.grade)
            )
            if again := next(known, None):
                again["dwell_seconds"] = click.dwell_seconds or again["dwell_seconds"]
                continue
            search["clicks"].append(asdict(click) | {"time": max(click.time, search["time"])})
            clicks.append(click)
            first.append(click.doc_id not in self._clicked and key_of(click.doc_id) not in clicked_before)
            self._clicked.add(click.doc_id)
        return Increment(is_new, search["query"], search["market"], clicks, first)
