"""All that a server knows beyond its release. Everything here runs on the event loop, in short slices."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace
from safetensors.numpy import load

from slatewise.features.ranking.click_stats import FIRST_AGAIN
from slatewise.infra.clock import DAY
from slatewise.serving.server.counters import Counters
from slatewise.serving.server.events import Event, decode, decodes
from slatewise.serving.server.journal import PAGE, REFUSED, UNREACHABLE, Journal
from slatewise.serving.server.metrics import log
from slatewise.serving.server.releases import ForgottenUsers, Loaded
from slatewise.serving.server.sessions import Increment
from slatewise.serving.server.window import Window, identity

SLICE = 16  # events between two turns of the event loop
KEPT_FOR_ROLLBACK = 3 * DAY


def slices[Item](items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[start : start + SLICE] for start in range(0, len(items), SLICE))


def _clicked_before(state: bytes | None, time: int) -> Collection[int]:
    arrays = load(state) if state else None
    return {*arrays["click_doc"][arrays["click_time"] >= time - FIRST_AGAIN].tolist()} if arrays else ()


class Today:
    """A release, with the sessions and the crowd's counts since it."""

    def __init__(self, loaded: Loaded, most_bytes: int, journal: Journal | None) -> None:
        self.loaded, self.forgotten, self.journal = loaded, loaded.forgotten, journal
        self.window, self.counters = Window(most_bytes), Counters(loaded.scorer.facts["until"])
        self._coming: Counters | None = None  # while they are being made for another release
        self._erased_in_redis = ForgottenUsers()
        self._ignored_searches: deque[str] = deque(maxlen=1000)
        self._is_refused = self._was_down = False
        self._reading = asyncio.Lock()
        self._next_read: asyncio.Task[None] | None = None  # one that has not yet begun

    def lost_redis(self, error: Exception) -> None:
        assert self.journal
        if not self._was_down:  # its message may quote a command, and so an event
            log.warning("Redis cannot be read (%s), so lists keep the engine's order.", type(error).__name__)
        self.journal.is_up, self._was_down = False, True

    async def states(self, users: Sequence[str]) -> list[bytes | None]:
        if self.loaded.states:
            return list(map(self.loaded.states.get, users))
        return await self.journal.states(users) if self.journal and self.journal.is_up else [None] * len(users)

    async def take_in(self, encoded: Sequence[bytes]) -> tuple[Counter[str], list[bytes]]:
        """Add a few events to the sessions and the counts. Return what became of them, and those that were new."""
        events = {key: (each, decode(each)) for each in encoded if (key := identity(each)) not in self.window}
        users = list({self.window.user_of(each) for _, each in events.values() if each.clicks and each.kind != "views"})
        try:
            states = dict(zip(users, await self.states(users), strict=True))
        except UNREACHABLE as error:
            self.lost_redis(error)
            states = {}
        outcomes, new = Counter[str](), []
        counted: list[tuple[Event, Increment]] = []
        taken_back: list[tuple[Event, Increment]] = []

        def keep(key: bytes, event: Event) -> Increment | None:
            event.user = self.window.user_of(event)
            if self._is_ignored(event):
                return None
            counted.append((event, self.window.add(key, event, _clicked_before(states.get(event.user), event.time))))
            return counted[-1][1]

        for key, (as_sent, event) in events.items():
            if key in self.window:  # another post brought it while the states were being fetched
                continue
            early = {each: self.window.get(each) for each in self.window.early_clicks(event)}
            for each in early:
                self.window.remove(each)
            taken_back += early.values()
            if increment := keep(key, event):
                outcomes[
                    event.kind if increment.is_new or increment.clicks or event.kind == "views" else "repeated"
                ] += 1
                new.append(as_sent)
            else:
                outcomes["ignored"] += 1
            for each, (click, _) in early.items():
                keep(each, replace(click))
        for counters in filter(None, (self.counters, self._coming)):
            counters.count(counted)
            counters.count(taken_back, -1)
        return outcomes + Counter(repeated=len(encoded) - outcomes.total()), new

    def _is_ignored(self, event: Event) -> bool:
        """Say whether an event is a forgotten user's or a crawler's, by its user or its search, or far too old."""
        if event.user in self.forgotten or self.window.is_crawlers(
            event, self.loaded.scorer.facts["max_daily_searches"]
        ):
            self._ignored_searches.append(event.search_id)
            return True
        is_theirs = not event.user and event.search_id and event.search_id in self._ignored_searches
        return bool(is_theirs or event.time < self.counters.since - KEPT_FOR_ROLLBACK)

    async def _read_journal(self) -> None:
        assert self.journal
        async with self._reading:
            self._next_read = None
            try:
                while page := await self.journal.unread():
                    await self.take_in([event for _, event in page if decodes(event)])
                    self.journal.mark_read(page[-1][0])
                    if len(page) < PAGE:
                        break
                if self._was_down:
                    log.info("Redis answers again.")
                self.journal.is_up, self._was_down = True, False
            except UNREACHABLE as error:
                self.lost_redis(error)

    async def catch_up(self) -> None:
        """Take in all that other copies have been sent so far. Callers that come together share one read."""
        self._next_read = self._next_read or asyncio.create_task(self._read_journal())
        await asyncio.shield(self._next_read)

    async def keep_up(self) -> None:
        """Hand Redis the events that it missed, take in those that we did, and note whether it answers."""
        await self.catch_up()
        await self.share()

    async def share(self) -> None:
        if not self.journal or not self.journal.is_up:
            return
        try:
            await self.journal.flush()
            self._is_refused = False
        except REFUSED as error:  # as when it is full, or a replica; it can still be read
            if not self._is_refused:
                log.warning("Redis takes no events (%s), so this copy holds them.", type(error).__name__)
            self._is_refused = True
        except UNREACHABLE as error:
            self.lost_redis(error)

    async def erase_in_redis(self) -> None:
        """Delete the forgotten users' events from the stream, with the clicks that name only a search of theirs."""
        forgotten, searches = self.forgotten, set[str]()
        if not self.journal or not self.journal.is_up or forgotten == self._erased_in_redis:
            return

        def is_gone(encoded: bytes) -> bool:
            if not decodes(encoded):
                return False
            if is_theirs := (event := decode(encoded)).user in forgotten:
                searches.update(filter(None, [event.search_id]))
            return is_theirs or (not event.user and event.search_id in searches)

        try:
            await self.journal.erase(is_gone)
            if searches:  # a click may have come before its search
                await self.journal.erase(is_gone)
            self._erased_in_redis = forgotten
        except UNREACHABLE as error:
            self.lost_redis(error)

    async def take_over(self, loaded: Loaded, forgotten: ForgottenUsers) -> None:
        """Count again the events that this release has not learned from, then serve it. Requests go on meanwhile."""
        self.forgotten, counters = forgotten, Counters(loaded.scorer.facts["until"])

        def is_gone(event: Event) -> bool:
            return event.user in forgotten or event.time < counters.since - KEPT_FOR_ROLLBACK

        self._coming = counters
        try:
            for keys in slices(self.window.snapshot()):
                events = {key: self.window.get(key) for key in keys if key in self.window}
                for key in [key for key, (event, _) in events.items() if is_gone(event)]:
                    self.window.remove(key)
                    del events[key]
                counters.count(list(events.values()))
                await asyncio.sleep(0)
            self.loaded, self.counters = loaded, counters
        finally:
            self._coming = None
