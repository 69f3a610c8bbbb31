"""The latest events, within a bound on their memory. Sessions are read from them, and counts made again."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Collection
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from slatewise.infra.clock import DAY
from slatewise.serving.server.events import Event, decode
from slatewise.serving.server.sessions import Increment, Session

SESSION_EVENTS = 128  # of one user
OVERHEAD = 700  # bytes that Python spends on an event, beside its content
_increment = msgspec.msgpack.Decoder(Increment).decode


def identity(encoded: bytes) -> bytes:
    return blake2b(encoded, digest_size=12).digest()


def _indexes(event: Event) -> list[str]:
    """Return the names under which an event is found: its user's, and its search's."""
    return [f"{kind} {name}" for kind, name in (("user", event.user), ("search", event.search_id)) if name]


def _tally(event: Event, kind: str | None = None) -> str:
    return f"{kind or event.kind} {event.time // DAY} {event.user}"


class Window:
    """Events in the order of their arrival. The oldest leave as others come."""

    def __init__(self, most_bytes: int) -> None:
        self.bytes, self._most_bytes = 0, most_bytes
        self._events: OrderedDict[bytes, tuple[bytes, bytes]] = OrderedDict()
        self._index: dict[str, list[bytes]] = {}
        self._daily: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._events)

    def __contains__(self, key: bytes) -> bool:
        return key in self._events

    def snapshot(self) -> list[bytes]:
        return list(self._events)

    def get(self, key: bytes) -> tuple[Event, Increment]:
        event, increment = self._events[key]
        return decode(event), _increment(increment)

    def _under(self, name: str) -> list[Event]:
        return [decode(self._events[key][0]) for key in self._index.get(name, ())]

    def session(self, user: str) -> Session:
        return Session(self._under(f"user {user}"))

    def user_of(self, event: Event) -> str:
        """Return an event's user, or for a click that names only its search, that search's."""
        if event.user or event.kind != "clicks":
            return event.user
        return next((each.user for each in reversed(self._under(f"search {event.search_id}")) if each.user), "")

    def early_clicks(self, search: Event) -> list[bytes]:
        """Return the clicks that name this search and came before it, and so were counted with no query."""
        keys = self._index.get(f"search {search.search_id}", []) if search.kind == "searches" else []
        return list(keys) if all(self.get(key)[0].kind == "clicks" for key in keys) else []

    def is_crawlers(self, event: Event, most_searches: int) -> bool:
        limits = {"searches": most_searches, "clicks": 10 * most_searches, "views": 10 * most_searches}
        return bool(event.user) and any(self._daily[_tally(event, kind)] >= most for kind, most in limits.items())

    def add(self, key: bytes, event: Event, clicked_before: Collection[int]) -> Increment:
        """Keep an event, and return what it adds to the counts."""
        names = _indexes(event)
        related = dict.fromkeys(each for name in reversed(names) for each in self._index.get(name, ()))
        increment = Session(decode(self._events[each][0]) for each in related).add(event, clicked_before)
        event = replace(event, query=increment.query)  # a click may name only its search
        # Copied, since the encoder's buffers have room to spare.
        stored = bytes(memoryview(msgspec.msgpack.encode(event))), bytes(memoryview(msgspec.msgpack.encode(increment)))
        self._events[key] = stored
        self.bytes += OVERHEAD + sum(map(len, stored))
        self._daily[_tally(event)] += 1
        for name in names:
            (keys := self._index.setdefault(name, [])).append(key)
            del keys[:-SESSION_EVENTS]
        while self.bytes > self._most_bytes:
            self.remove(next(iter(self._events)))
        return increment

    def remove(self, key: bytes) -> None:
        event = decode((stored := self._events.pop(key))[0])
        self.bytes -= OVERHEAD + sum(map(len, stored))
        self._daily[tally := _tally(event)] -= 1
        if not self._daily[tally]:
            del self._daily[tally]
        for name in _indexes(event):
            if key in (keys := self._index.get(name, [])):
                keys.remove(key)
            if not keys:
                self._index.pop(name, None)
