"""Users' search histories, with their sessions and satisfied clicks. Times are epoch microseconds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from slatewise.features.ranking import attributes
from slatewise.features.ranking.views import NO_VIEWS, Views
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, largest, mix, offsets_of, spans, stacked
from slatewise.infra.clock import NEVER, SECOND, SESSION_GAP
from slatewise.infra.text import key_rows, keys_of, query_key, query_terms

SATISFIED_DWELL = 30

# A user's state holds this many searches, and the top results of the latest of them.
HISTORY_SEARCHES = 512
HISTORY_LISTS = 128
HISTORY_RESULTS = 32

_PER_SEARCH = ("user", "ordinal", "time", "query", "market")
_PER_CLICK = ("click_doc", "click_time", "click_dwell", "click_grade", "click_value")
_NOT_IN_STATE = ("market", "click_value")  # only counting and labelling need these


@dataclass(frozen=True)
class History:
    """Searches sorted by user and time, and their clicks sorted by search."""

    user: Array  # 0, 1, 2 … within this batch
    ordinal: Array  # how many searches the user had made before
    time: Array
    query: Array
    market: Array  # its key, or 0
    terms: Ragged
    shown: Ragged
    click_search: Array
    click_doc: Array
    click_time: Array
    click_dwell: Array  # seconds; NaN where not logged
    click_grade: Array  # 1 for a click; 2 and up for a conversion
    click_value: Array  # NaN where not logged
    click_entries: Ragged  # the result attributes of what was clicked, as `attributes.of_clicks` gives them
    views: Views = NO_VIEWS

    @classmethod
    def of(cls, searches: Sequence[Mapping[str, Any]], views: Sequence[Mapping[str, Any]] = ()) -> History:
        """Make one user's history from searches in order of time.

        Each has `time`, `query`, `results`, and `clicks` with `doc_id` and `time`.
        """
        clicks = [(at, click) for at, search in enumerate(searches) for click in search.get("clicks") or ()]
        click_search, click_doc = np.array([at for at, _ in clicks], np.int64), keys_of(c["doc_id"] for _, c in clicks)
        entries = attributes.entries_of([search.get("attributes") for search in searches])
        return cls(
            user=np.zeros(len(searches), np.int64),
            ordinal=np.arange(len(searches)),
            time=np.array([search["time"] for search in searches], np.int64),
            query=keys_of(query_key(search["query"]) for search in searches),
            market=keys_of(search.get("market") or "" for search in searches),
            terms=query_terms(search["query"] for search in searches),
            shown=key_rows(search["results"] for search in searches),
            click_search=click_search,
            click_doc=click_doc,
            click_entries=attributes.of_clicks(entries, click_search, click_doc),
            click_time=np.array([click["time"] for _, click in clicks], np.int64),
            click_dwell=np.array([click.get("dwell_seconds") for _, click in clicks], np.float32),
            click_grade=np.array([click.get("grade", 1) for _, click in clicks], np.int8),
            click_value=np.array([click.get("value") for _, click in clicks], np.float32),
            views=Views.of(views) if views else NO_VIEWS,
        )

    def followed_by(self, later: History) -> History:
        """Return one user's history with their later searches appended."""
        made = self.ordinal[-1] + 1 if len(self) else 0
        later = replace(later, ordinal=later.ordinal + made, click_search=later.click_search + len(self))
        return History.load(stacked([self.dump(), later.dump()]))

    def with_clicks(self, again: History) -> History:
        """Return one user's history with more clicks on its own searches, which `again` holds a second time."""
        search = IdMap(mix(self.time, self.query))(mix(again.time, again.query))[again.click_search] - 1
        both = History.load(stacked([self.dump(), again.dump()]))
        search = np.append(self.click_search, search)
        order = np.argsort(search, kind="stable")[np.count_nonzero(search < 0) :]
        clicks = {name: getattr(both, name)[order] for name in _PER_CLICK}
        return replace(self, **clicks, click_search=search[order], click_entries=both.click_entries.take(order))

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def click_user(self) -> Array:
        return self.user[self.click_search]

    @cached_property
    def clicks(self) -> Ragged:
        """The numbers of each search's clicks."""
        counts = np.bincount(self.click_search, minlength=len(self))
        return Ragged(np.arange(len(self.click_search)), offsets_of(counts))

    @cached_property
    def _clock(self) -> Array:
        return np.unique(np.concatenate([self.time, self.click_time, self.views.time]))

    @property
    def tick_bits(self) -> int:
        return len(self._clock).bit_length() + 1

    def tick(self, time: Array) -> Array:
        """Return times as ticks: small integers that order them against every event of this history."""
        return np.searchsorted(self._clock, time)

    def stamp(self, user: Array, time: Array) -> Array:
        """Return one sortable integer for each (user, time)."""
        return (user << self.tick_bits) | self.tick(time)

    @cached_property
    def _search_stamps(self) -> Array:
        return self.stamp(self.user, self.time)

    def searches_before(self, user: Array, time: Array) -> tuple[Array, Array]:
        """Return the range (first, stop) of each user's searches from strictly before a time."""
        stop = np.searchsorted(self._search_stamps, self.stamp(user, time))
        return np.searchsorted(self.user, user), stop

    def market_at(self, user: Array, time: Array, given: Array) -> Array:
        """Return the given markets, or where there is none, that of the user's last search that has one."""
        if not len(marked := np.flatnonzero(self.market)):
            return given
        last = np.searchsorted(self._search_stamps[marked], self.stamp(user, time), "right") - 1
        return np.where(
            (given == 0) & (last >= 0) & (self.user[marked[last]] == user), self.market[marked[last]], given
        )

    @cached_property
    def _actions(self) -> tuple[Array, Array, Array, Array]:
        """The stamps and times of searches and clicks in order, and when each one's session opens and ends."""
        user = np.concatenate([self.user, self.click_user])
        time = np.concatenate([self.time, self.click_time])
        stamps, first = np.unique(self.stamp(user, time), return_index=True)
        user, time = user[first], time[first]
        opens = (np.diff(user, prepend=-1) != 0) | (np.diff(time, prepend=0) > SESSION_GAP)
        session = np.cumsum(opens) - 1
        return stamps, time, time[opens][session], time[np.roll(opens, -1)][session]

    def session_start(self, user: Array, time: Array, cutoff: Array) -> Array:
        """Return when the session that is open at `time` began, going by what came before `cutoff`."""
        stamps, times, opened, _ = self._actions
        if not len(stamps):
            return cutoff
        last = np.searchsorted(stamps, self.stamp(user, cutoff)) - 1
        known = (last >= 0) & (stamps[last] >> self.tick_bits == user)
        return np.where(known & (time - times[last] <= SESSION_GAP), opened[last], cutoff)

    @cached_property
    def session(self) -> Array:
        """The time at which each search's session began."""
        stamps, _, opened, _ = self._actions
        return opened[np.searchsorted(stamps, self._search_stamps)]

    @cached_property
    def satisfied_at(self) -> Array:
        """The time at which each click could first be known to be satisfied, or `NEVER` if it is not."""
        stamps, times, opened, closed = self._actions
        time = self.click_time
        at = np.searchsorted(stamps, self.stamp(self.click_user, time))
        pause = np.where(time == closed[at], NEVER, np.append(times, 0)[at + 1] - time) / SECOND
        dwelt = np.where(np.isnan(self.click_dwell), pause, self.click_dwell) > SATISFIED_DWELL
        session = np.unique(mix(self.click_user, opened[at]), return_inverse=True)[1]
        last = time == largest(session, time, len(time))[session]
        when = [time, time + SATISFIED_DWELL * SECOND, closed[at] + SESSION_GAP]
        return np.select([self.click_grade > 1, dwelt, last], when, NEVER)

    def take(self, searches: Array) -> History:
        clicks = self.clicks.take(searches)
        return History(
            **{name: getattr(self, name)[searches] for name in _PER_SEARCH},
            **{name: getattr(self, name)[clicks.values] for name in _PER_CLICK},
            terms=self.terms.take(searches),
            shown=self.shown.take(searches),
            click_search=clicks.owner,
            click_entries=self.click_entries.take(clicks.values),
            views=self.views,
        )

    def _among_last(self, count: int) -> Array:
        """Return whether each search is among its user's last `count`, or as late as one that is."""
        first, stop = np.searchsorted(self.user, self.user), np.searchsorted(self.user, self.user, "right")
        return self.time >= self.time[np.maximum(first, stop - count)]

    def truncated(self) -> History:
        """Return the history cut to a bounded size, keeping all that a later request needs of each user."""
        kept = self.take(np.flatnonzero(self._among_last(HISTORY_SEARCHES)))
        shown = kept.shown.head(HISTORY_RESULTS)
        shown = shown.where(kept._among_last(HISTORY_LISTS)[shown.owner])
        return replace(kept, shown=shown, views=self.views.truncated())

    def of_each(self, users: Array) -> Iterator[Arrays]:
        """Yield the history of each of these users alone, for `load`."""
        arrays = {name: values for name, values in self._searches().items() if name not in _NOT_IN_STATE}
        arrays["user"] = np.zeros_like(self.user)
        offsets = dict.fromkeys((*_PER_CLICK, "click_search"), self.clicks.offsets)
        offsets |= {"terms": self.terms.offsets, "shown": self.shown.offsets}
        ends = np.searchsorted(self.user, np.stack([users, users + 1], axis=1)).tolist()
        for user, (first, stop) in zip(users.tolist(), ends, strict=True):
            own = {
                k: v[offsets[k][first] : offsets[k][stop]] if k in offsets else v[first:stop] for k, v in arrays.items()
            }
            if len(views := self.views.of_users(user, user)):
                own |= replace(views, user=0 * views.user).dump()
            if len(self.click_entries.values):
                own |= self.click_entries.take(np.arange(*self.clicks.offsets[[first, stop]])).dump("click_entries")
            yield own | {"click_search": own["click_search"] - first}

    def dump(self) -> Arrays:
        return self._searches() | self.click_entries.dump("click_entries") | self.views.dump()

    def _searches(self) -> Arrays:
        plain = {name: getattr(self, name) for name in (*_PER_SEARCH, *_PER_CLICK, "click_search")}
        return plain | self.terms.dump("terms") | self.shown.dump("shown")

    @classmethod
    def load(cls, arrays: Arrays) -> History:
        none = {"click_entries": np.zeros((0, 5), np.int64), "click_entries_lengths": 0 * arrays["click_search"]}
        arrays = none | {"market": 0 * arrays["time"], "click_value": np.nan * arrays["click_dwell"]} | arrays
        plain = {name: arrays[name] for name in (*_PER_SEARCH, *_PER_CLICK, "click_search")}
        terms, shown, entries = (Ragged.load(arrays, name) for name in ("terms", "shown", "click_entries"))
        return cls(**plain, terms=terms, shown=shown, click_entries=entries, views=Views.load(arrays))


class Timeline:
    """An index of events by (user, key), for finding those that fall in a period."""

    def __init__(self, history: History, user: Array, key: Array, time: Array) -> None:
        self._bits = history.tick_bits
        slots = self._slot(user, key) | history.tick(time)
        self.order = np.argsort(slots, kind="stable")
        self._slots = slots[self.order]

    def _slot(self, user: Array, key: Array) -> Array:
        return mix(key, user) >> self._bits << self._bits

    def before(self, user: Array, key: Array, *ticks: Array) -> list[Array]:
        """Return a running count of events at each tick. The difference of two counts the events between them."""
        slot = self._slot(user, key)
        if not len(self._slots):
            return [np.zeros(len(slot), np.int64) for _ in ticks]
        first = np.searchsorted(self._slots, slot | ticks[0])
        # Most keys never occur, so only the rest are searched again.
        hit = np.flatnonzero((self._slots.take(first, mode="clip") ^ slot) >> self._bits == 0)
        counts = [first]
        for tick in ticks[1:]:
            counts.append(first.copy())
            counts[-1][hit] = np.searchsorted(self._slots, slot[hit] | tick[hit])
        return counts

    def latest(self, start: Array, stop: Array, most: int) -> tuple[Array, Array]:
        """Return the latest `most` events between two running counts, oldest first, as (lookup, event)."""
        lookup, at = spans(np.maximum(start, stop - most), stop)
        return lookup, self.order[at]
