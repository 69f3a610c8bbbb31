"""What the copies of a server share through Redis: a stream of the day's events, and the users' states."""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from slatewise.infra.errors import BadInput

MOST_EVENTS, MOST_WAITING_BYTES, PAGE = 1_000_000, 32 << 20, 32
PATIENCE = 1.0  # seconds, for one reply
REFUSED = redis.ResponseError
UNREACHABLE = (redis.RedisError, OSError)


class Journal:
    """Each copy appends the events that it is sent, and reads those of all."""

    def __init__(self, url: str, prefix: str) -> None:
        try:
            self._redis: Any = redis.asyncio.Redis.from_url(
                url, socket_timeout=PATIENCE, socket_connect_timeout=PATIENCE, retry=Retry(NoBackoff(), 1), protocol=2
            )
            self._redis.connection_pool.make_connection()  # which checks the URL's options, and does not connect
        except ValueError, TypeError:  # the message may quote the password
            raise BadInput(
                "--redis must be like redis://USER:PASSWORD@HOST:6379/0, with percent-encoded marks."
            ) from None
        self._prefix, self._stream, self._read_up_to = prefix, f"{prefix}:events", (0, 0)
        self._copy = secrets.token_bytes(8)
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self.is_up = False

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def hold(self, events: Sequence[bytes]) -> None:
        """Keep these events for `flush`. Past a bound, the oldest never reach the other copies."""
        self._waiting += events
        self._waiting_bytes += sum(map(len, events))
        while self._waiting_bytes > MOST_WAITING_BYTES:
            self._waiting_bytes -= len(self._waiting.popleft())

    async def flush(self) -> None:
        """Append the events that are held. One that is appended twice is still counted once."""
        while sending := list(islice(self._waiting, PAGE)):
            pipeline = self._redis.pipeline(transaction=False)
            for event in sending:
                pipeline.xadd(self._stream, {"e": event, "by": self._copy}, maxlen=MOST_EVENTS)
            await pipeline.execute()
            for event in sending:
                if self._waiting and self._waiting[0] is event:
                    self._waiting_bytes -= len(self._waiting.popleft())

    async def unread(self) -> list[tuple[tuple[int, int], bytes]]:
        """Return the next page of events, each with its place in the stream. This copy's own are empty."""
        found = await self._redis.xrange(self._stream, "({}-{}".format(*self._read_up_to), "+", PAGE)
        events = (
            (name.split(b"-"), fields.get(b"e", b"") * (fields.get(b"by") != self._copy)) for name, fields in found
        )
        return [((int(ms), int(n)), event) for (ms, n), event in events]

    def mark_read(self, place: tuple[int, int]) -> None:
        self._read_up_to = max(self._read_up_to, place)

    async def states(self, users: Sequence[str]) -> list[bytes | None]:
        """Return these users' states from the release that `export redis` last loaded."""
        live = await self._redis.get(f"{self._prefix}:live") if users else None
        return await self._redis.hmget(f"{self._prefix}:{live.decode()}:states", users) if live else [None] * len(users)

    async def erase(self, is_gone: Callable[[bytes], bool]) -> None:
        """Delete the events for which this holds."""
        self._waiting = deque(event for event in self._waiting if not is_gone(event))
        self._waiting_bytes, start = sum(map(len, self._waiting)), "-"
        while page := await self._redis.xrange(self._stream, start, "+", PAGE):
            if gone := [name for name, fields in page if is_gone(fields.get(b"e", b""))]:
                await self._redis.xdel(self._stream, *gone)
            start = f"({page[-1][0].decode()}"

    async def close(self) -> None:
        await self._redis.aclose()
