"""Answers requests, failing open, and follows its source from one release to the next."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from time import perf_counter
from typing import Any

from slatewise.infra.clock import SECOND
from slatewise.infra.errors import BadInput
from slatewise.serving import explain
from slatewise.serving.scorer import Asked, Ranked, as_given
from slatewise.serving.server import events
from slatewise.serving.server.batching import Batcher
from slatewise.serving.server.journal import UNREACHABLE, Journal
from slatewise.serving.server.messages import Counted, EventRow, Refusal, Reranked, RerankRequest, check_per_result
from slatewise.serving.server.metrics import Metrics, log, log_fault
from slatewise.serving.server.releases import Loaded, ReleaseSource
from slatewise.serving.server.today import Today, slices

POLL, REDIS_POLL, RETRY = 1.0, 0.1, 15.0  # seconds


class Service:
    def __init__(self, source: ReleaseSource, deadline: float, most_bytes: int, journal: Journal | None) -> None:
        """Load the release that `source` has now. `deadline` is in seconds, and `most_bytes` bounds the events."""
        self.source, self.deadline, self.journal, self.metrics = source, deadline, journal, Metrics()
        self._stamp = source.stamp()
        self.today = Today(self._load(), most_bytes, journal)
        self.metrics.window_events.set_function(lambda: len(self.today.window))
        self.metrics.waiting_events.set_function(lambda: journal.waiting if journal else 0)
        self._in_batch = Batcher[Asked, Ranked](
            lambda asked: self.today.loaded.scorer.answers(asked, self.today.counters)
        )
        self._announce()

    @property
    def release(self) -> str:
        return self.today.loaded.scorer.release

    def _load(self) -> Loaded:
        if not (loaded := self.source.load()).states and not self.journal:
            raise BadInput("This export has no users' states. Give --redis, or export it again without --no-states.")
        return loaded

    def _announce(self) -> None:
        self.metrics.release.clear()
        self.metrics.release.labels(self.release).set(1)
        log.info("Serving %s.", self.release)

    def _fallback(self, request: RerankRequest, reason: str) -> Reranked:
        self.metrics.fallbacks.labels(reason).inc()
        ranked: Any = as_given(request.results)
        return Reranked(ranked.doc_ids, ranked.scores, self.release, request.request_id, reason)

    async def _state(self, user: str, started: float) -> bytes | None:
        users = [user] * bool(user)
        if not self.journal:
            return next(iter(await self.today.states(users)), None)
        async with asyncio.timeout(started + self.deadline - perf_counter()):
            if self.journal.is_up:
                await self.today.catch_up()
            if not self.journal.is_up:
                raise ConnectionError
            return next(iter(await self.today.states(users)), None)

    def _asked(
        self, request: RerankRequest, plain: Mapping[str, Any], user: str, state: bytes | None, time: int | None
    ) -> Asked:
        scorer, session = self.today.loaded.scorer, self.today.window.session(user)
        if not (state or session.searches or session.views):
            self.metrics.unknown_users.inc()
        if time is None:  # the clock that stamped the user's last event may be a little ahead of ours
            clicks = (click for search in session.searches for click in search["clicks"])
            latest = max((each["time"] for each in (*session.searches, *clicks, *session.views)), default=0)
            time = min(max(now := events.now(), latest + SECOND), now + events.AHEAD)
        columns = {name: plain[name] for name in scorer.columns if name in plain}
        return scorer.asked(request.query, request.results, time, state, session.searches, session.views, columns)

    def _check(self, request: RerankRequest, plain: Mapping[str, Any]) -> None:
        if request.explain and len(request.results) > explain.LONGEST_LIST:
            raise Refusal(f"At most {explain.LONGEST_LIST} results can be explained - at `$.results`")
        flagged = ["pinned"] * any(isinstance(each, bool) for each in request.pinned or ())
        check_per_result(plain, [*self.today.loaded.scorer.facts["result_attributes"], *flagged], "$")

    async def rerank(self, request: RerankRequest, plain: Mapping[str, Any], started: float) -> Reranked:
        """Order one list. `plain` is the request as it came, with the site's own columns."""
        self._check(request, plain)
        user, zone = events.user_of(request.user_id, self.today.loaded.scorer), self.today.loaded.scorer.zone
        time = None if request.time is None else events.instant(request.time, zone, "$.time")
        user = "" if user in self.today.forgotten else user
        try:
            state = await self._state(user, started)
            scorer, asked = self.today.loaded.scorer, self._asked(request, plain, user, state, time)
            if not request.explain:
                ranked: Any = await self._in_batch(asked, len(asked.results), started + self.deadline)
                return Reranked(ranked.doc_ids, ranked.scores, self.release, request.request_id)
            found: Any = scorer.reasons(asked, self.today.counters)
            doc_ids, scores = ([each[name] for each in found] for name in ("doc_id", "score"))
            return Reranked(doc_ids, scores, scorer.release, request.request_id, explanation=found)
        except TimeoutError:
            return self._fallback(request, "deadline")
        except UNREACHABLE as error:
            self.today.lost_redis(error)
            return self._fallback(request, "redis")
        except Exception as error:
            log_fault("Ranking", error)
            return self._fallback(request, "error")

    async def count(self, rows: list[EventRow], plain: list[Mapping[str, Any]]) -> Counted:
        """Take in all of these events, or if one is bad, none."""
        scorer, encoded = self.today.loaded.scorer, []
        for some in slices(range(len(rows))):
            read = (events.event_of(rows[at], plain[at], scorer, f"$[{at}]") for at in some)
            encoded += [events.encode(event) for event in read if event]
            await asyncio.sleep(0)
        if self.journal and self.journal.is_up:  # a click's search may have gone to another copy
            with suppress(TimeoutError):
                await asyncio.wait_for(self.today.catch_up(), self.deadline)
        outcomes = Counter(ignored=len(rows) - len(encoded))
        for part in slices(encoded):
            found, new = await self.today.take_in(part)
            outcomes += found
            if self.journal:
                self.journal.hold(new)
            await asyncio.sleep(0)
        await self.today.share()
        for outcome, count in outcomes.items():
            self.metrics.events.labels(outcome).inc(count)
        return Counted(**outcomes)

    async def follow_redis(self) -> None:
        while self.journal:
            try:
                await self.today.keep_up()
            except Exception as error:
                log_fault("Reading events from Redis", error)
                await asyncio.sleep(RETRY)
            await asyncio.sleep(REDIS_POLL)

    async def _look_for_release(self) -> None:
        today = self.today
        if (forgotten := await asyncio.to_thread(self.source.forgotten)) and forgotten != today.forgotten:
            await today.take_over(today.loaded, forgotten)
        await today.erase_in_redis()
        if (stamp := await asyncio.to_thread(self.source.stamp)) not in (None, self._stamp):
            loaded = await asyncio.to_thread(self._load)
            # An export from before `forget` must not bring anyone back.
            await today.take_over(loaded, max(loaded.forgotten, today.forgotten, key=lambda each: len(each.hashes)))
            self._stamp = stamp
            self._announce()

    async def follow_releases(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            try:
                await self._look_for_release()
            except Exception as error:
                self.metrics.failed_loads.inc()
                cause = error if isinstance(error, BadInput | OSError) else type(error).__name__
                log.warning("Could not load another release, so %s goes on: %s", self.release, cause)
                await asyncio.sleep(RETRY)
