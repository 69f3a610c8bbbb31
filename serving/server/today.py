"""All that a server knows beyond its release. Everything here runs on the event loop, in short slices."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from safetensors.numpy import load

from slatewise.features.ranking.click_stats import FIRST_AGAIN
from slatewise.infra.clock import DAY
from slatewise.serving.server.counters import Counters
from slatewise.serving.server.events import Event, decode
from slatewise.serving.server.journal import PAGE, UNREACHABLE, Journal
from slatewise.serving.server.metrics import log
from slatewise.serving.server.releases import ForgottenUsers, Loaded
from slatewise.serving.server.window import Window, identity

SLICE = 16  # events between two turns of the event loop
KEPT_FOR_ROLLBACK = 3 * DAY
Item = TypeVar("Item")


def slices(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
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
        self._reading = asyncio.Lock()
        self._next_read: asyncio.Task[None] | None = None  # one that has not yet begun

    def lost_redis(self, error: Exception) -> None:
        assert self.journal
        if self.journal.is_up:
            log.warning("Redis does not answer (%s), so lists keep the engine's order.", type(error).__name__)
        self.journal.is_up = False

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
        outcomes, counted, new = Counter[str](), [], []
        for key, (as_sent, event) in events.items():
            event.user, limit = self.window.user_of(event), self.loaded.scorer.facts["max_daily_searches"]
            if event.user in self.forgotten or self.window.is_crawlers(event, limit):
                outcomes["ignored"] += 1
            elif key not in self.window:
                counted.append(
                    (event, self.window.add(key, event, _clicked_before(states.get(event.user), event.time)))
                )
                outcomes[event.kind] += 1
                new.append(as_sent)
        for counters in filter(None, (self.counters, self._coming)):
            counters.count(counted)
        return outcomes + Counter(repeated=len(encoded) - outcomes.total()), new

    async def _read_journal(self) -> None:
        assert self.journal
        async with self._reading:
            self._next_read = None
            try:
                while page := await self.journal.unread():
                    await self.take_in([event for _, event in page])
                    self.journal.mark_read(page[-1][0])
                    if len(page) < PAGE:
                        break
                self.journal.is_up = True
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
        try:
            if self.journal and self.journal.is_up:
                await self.journal.flush()
        except UNREACHABLE as error:
            self.lost_redis(error)

    async def erase_in_redis(self) -> None:
        """Delete the forgotten users' events from the stream, with the clicks that name only a search of theirs."""
        forgotten, searches = self.forgotten, set[str]()
        if not self.journal or not self.journal.is_up or forgotten == self._erased_in_redis:
            return

        def is_gone(encoded: bytes) -> bool:
            if is_theirs := (event := decode(encoded)).user in forgotten:
                searches.update(filter(None, [event.search_id]))
            return is_theirs or (not event.user and event.search_id in searches)

        try:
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
