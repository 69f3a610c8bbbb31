"""Lists to rank, and the part of history that each may see."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slatewise.features.ranking.history import REMEMBERED, REMEMBERED_LISTS, History, Timeline
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, Ragged, spans


@dataclass(frozen=True)
class Requests:
    user: Array  # as in the history
    time: Array
    cutoff: Array  # nothing from this instant on may be seen: `time`, or earlier for a stale view
    query: Array
    terms: Ragged
    signature: Array
    docs: Ragged  # in the engine's order

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Array) -> Requests:
        taken = {k: v.take(rows) if isinstance(v, Ragged) else v[rows] for k, v in vars(self).items()}
        return Requests(**taken)  # type: ignore[arg-type]

    def dump(self) -> Arrays:
        return vars(self) | self.terms.dump("terms") | self.docs.dump("docs")

    @classmethod
    def load(cls, arrays: Arrays) -> Requests:
        plain = {name: arrays[name] for name in ("user", "time", "cutoff", "query", "signature")}
        return cls(**plain, terms=Ragged.load(arrays, "terms"), docs=Ragged.load(arrays, "docs"))


class Memory:
    """A history indexed in every way that the features ask of it."""

    def __init__(self, history: History, catalogue: Catalogue) -> None:
        self.history, self.catalogue = history, catalogue
        self.click_rows = catalogue.rows(history.click_doc)

    def of_searches(self, keys: Ragged) -> Timeline:
        h = self.history
        return Timeline(h, h.user[keys.owner], keys.values, h.time[keys.owner])

    def of_clicks(self, keys: Ragged) -> Timeline:
        h = self.history
        return Timeline(h, h.click_user[keys.owner], keys.values, h.click_time[keys.owner])

    @cached_property
    def clicks(self) -> Timeline:
        h = self.history
        return Timeline(h, h.click_user, np.zeros_like(h.click_doc), h.click_time)


class View:
    """Requests against a memory. Arrays are per request, or per candidate where named so."""

    def __init__(self, memory: Memory, requests: Requests) -> None:
        self.memory, self.requests = memory, requests
        self.history = history = memory.history
        self.catalogue = memory.catalogue
        self.docs = requests.docs
        self.asked = requests.docs.owner  # each candidate's request
        self.size = len(self.asked)
        self.candidate_rows = self.catalogue.rows(requests.docs.values)
        self.first, self.stop = history.searches_before(requests.user, requests.cutoff)
        self.session_start = history.session_start(requests.user, requests.time, requests.cutoff)
        self.now = history.tick(requests.cutoff)
        self.remembered = self._since(REMEMBERED)
        self.lists_remembered = self._since(REMEMBERED_LISTS)
        self.session = np.maximum(history.tick(self.session_start), self.lists_remembered)

    def _since(self, searches: int) -> Array:
        oldest = np.append(self.history.time, 0)[np.maximum(self.first, self.stop - searches)]
        return np.where(self.stop > self.first, self.history.tick(oldest), self.now)

    def counts(self, timeline: Timeline, request: Array, key: Array, since: Array) -> list[Array]:
        """Running counts of a key's events at `since`, at the session's start, and now."""
        ticks = (since[request], self.session[request], self.now[request])
        return timeline.before(self.requests.user[request], key, *ticks)

    @cached_property
    def click_counts(self) -> list[Array]:
        every = np.arange(len(self.requests))
        return self.counts(self.memory.clicks, every, np.zeros_like(every), self.remembered)

    def latest_clicks(self, most: int) -> tuple[Array, Array, Array]:
        """Each request's latest clicks, as (request, click, how many clicks ago)."""
        start, _, stop = self.click_counts
        request, at = spans(np.maximum(start, stop - most), stop)
        return request, self.memory.clicks.order[at], stop[request] - 1 - at

    def shared_terms(self, request: Array, search: Array) -> Array:
        """How many words each request's query shares with an earlier search's."""
        ours = self.requests.terms.take(request)
        theirs = self.history.terms.take(search[ours.owner])
        same = theirs.values == ours.values[theirs.owner]
        return np.bincount(ours.owner[theirs.owner[same]], minlength=len(request))

    @cached_property
    def candidate_vectors(self) -> Array:
        return self.catalogue.vectors[self.candidate_rows]

    @cached_property
    def query_vectors(self) -> Array:
        return self.catalogue.space.embed(self.requests.terms)
