"""Users' search histories, with their sessions and satisfied clicks. Times are epoch microseconds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slatewise.features.ranking import attributes
from slatewise.features.ranking.views import NO_VIEWS, Views
from slatewise.infra.arrays import (
    GOLDEN,
    Array,
    Arrays,
    IdMap,
    Ragged,
    ending,
    indices,
    largest,
    lazy,
    mix,
    offsets_of,
    spans,
    stacked,
    starts,
)
from slatewise.infra.clock import NEVER, SECOND, SESSION_GAP
from slatewise.infra.text import key_rows, keys_of, query_key, query_terms

SATISFIED_DWELL = 30

# A user's state holds this many searches, and the top results of the latest of them.
HISTORY_SEARCHES = 512
HISTORY_LISTS = 128
HISTORY_RESULTS = 32

_FEW_KEYS = 256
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
        return (
            History.joined([self, replace(later, ordinal=later.ordinal + made)], [0, 0])
            if len(later) or len(later.views)
            else self
        )

    @classmethod
    def joined(cls, parts: Sequence[History], users: Sequence[int]) -> History:
        """Put histories of one user each end to end, as those of these users."""
        if len(parts) == 1 and not users[0]:
            return parts[0]
        numbers, searches = np.array(users), np.array(list(map(len, parts)))
        plain: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in (*_PER_SEARCH[1:], *_PER_CLICK)
        }
        ragged: dict[str, Any] = {
            name: Ragged.joined([getattr(part, name) for part in parts]) for name in ("terms", "shown", "click_entries")
        }
        clicks = [part.click_search + first for part, first in zip(parts, offsets_of(searches), strict=False)]
        views = NO_VIEWS
        if any(lengths := [len(part.views) for part in parts]):
            views = replace(Views.load(stacked([part.views.dump() for part in parts])), user=numbers.repeat(lengths))
        return cls(user=numbers.repeat(searches), click_search=np.concatenate(clicks), views=views, **plain, **ragged)

    def with_clicks(self, again: History) -> History:
        """Return one user's history with more clicks on its own searches, which `again` holds a second time."""
        search = IdMap(mix(self.time, self.query))(mix(again.time, again.query))[again.click_search] - 1
        both = History.joined([self, again], [0, 0])
        search = np.append(self.click_search, search)
        order = np.argsort(search, kind="stable")[np.count_nonzero(search < 0) :]
        clicks = {name: getattr(both, name)[order] for name in _PER_CLICK}
        return replace(self, **clicks, click_search=search[order], click_entries=both.click_entries.take(order))

    def __len__(self) -> int:
        return len(self.time)

    @lazy
    def click_user(self) -> Array:
        return self.user[self.click_search]

    @lazy
    def clicks(self) -> Ragged:
        """The numbers of each search's clicks."""
        counts = np.bincount(self.click_search, minlength=len(self))
        return Ragged(np.arange(len(self.click_search)), offsets_of(counts))

    @lazy
    def _clock(self) -> Array:
        return np.sort(np.concatenate([self.time, self.click_time, self.views.time]))

    @lazy
    def tick_bits(self) -> Array:
        return np.array(len(self._clock).bit_length() + 1)

    @lazy
    def search_ticks(self) -> Array:
        return self.tick(self.time)

    @lazy
    def click_ticks(self) -> Array:
        return self.tick(self.click_time)

    @lazy
    def times(self) -> Array:
        """The searches' times, and a 0 for an index of -1 or of their number to find."""
        return ending(self.time)

    def tick(self, time: Array) -> Array:
        """Return times as ticks: small integers that order them against every event of this history."""
        return self._clock.searchsorted(time)

    def stamp(self, user: Array, time: Array) -> Array:
        """Return one sortable integer for each (user, time)."""
        return (user << self.tick_bits) | self.tick(time)

    @lazy
    def _search_stamps(self) -> Array:
        return (self.user << self.tick_bits) | self.search_ticks

    @lazy
    def _click_stamps(self) -> Array:
        return (self.click_user << self.tick_bits) | self.click_ticks

    @lazy
    def view_stamps(self) -> Array:
        return self.stamp(self.views.user, self.views.time)

    def searches_before(self, user: Array, time: Array) -> tuple[Array, Array]:
        """Return the range (first, stop) of each user's searches from strictly before a time."""
        stop = self._search_stamps.searchsorted(self.stamp(user, time))
        return self.user.searchsorted(user), stop

    def market_at(self, user: Array, time: Array, given: Array) -> Array:
        """Return the given markets, or where there is none, that of the user's last search that has one."""
        if not len(marked := indices(self.market)):
            return given
        last = np.searchsorted(self._search_stamps[marked], self.stamp(user, time), "right") - 1
        return np.where(
            (given == 0) & (last >= 0) & (self.user[marked[last]] == user), self.market[marked[last]], given
        )

    @lazy
    def _actions(self) -> tuple[Array, Array, Array, Array]:
        """The stamps and times of searches and clicks in order, and when each one's session opens and ends."""
        stamps = np.sort(np.concatenate([self._search_stamps, self._click_stamps]))
        stamps = stamps[starts(stamps)]
        user = stamps >> self.tick_bits
        time, opens = self._clock[stamps - (user << self.tick_bits)], starts(user)
        opens[1:] |= time[1:] - time[:-1] > SESSION_GAP
        first = indices(opens)
        session = opens.cumsum() - 1
        return (
            stamps,
            time,
            time[first][session],
            time[ending(first[1:], len(time)) - 1][session] if len(time) else time,
        )

    def session_start(self, user: Array, time: Array, cutoff: Array) -> Array:
        """Return when the session that is open at `time` began, going by what came before `cutoff`."""
        stamps, times, opened, _ = self._actions
        if not len(stamps):
            return cutoff
        last = stamps.searchsorted(self.stamp(user, cutoff)) - 1
        known = (last >= 0) & (stamps[last] >> self.tick_bits == user)
        return np.where(known & (time - times[last] <= SESSION_GAP), opened[last], cutoff)

    @lazy
    def session(self) -> Array:
        """The time at which each search's session began."""
        stamps, _, opened, _ = self._actions
        return opened[stamps.searchsorted(self._search_stamps)]

    @lazy
    def satisfied_at(self) -> Array:
        """The time at which each click could first be known to be satisfied, or `NEVER` if it is not."""
        stamps, times, opened, closed = self._actions
        time = self.click_time
        at = stamps.searchsorted(self._click_stamps)
        ends, is_logged = closed[at], self.click_dwell == self.click_dwell
        paused = (time == ends) | (ending(times)[at + 1] - time > SATISFIED_DWELL * SECOND)
        dwelt = (self.click_dwell > SATISFIED_DWELL) | (paused & ~is_logged)
        session = (opened == times).cumsum()[at]
        last = time == largest(session, time, len(times) + 1)[session]
        when = np.where(dwelt, time + SATISFIED_DWELL * SECOND, np.where(last, ends + SESSION_GAP, NEVER))
        return np.where(self.click_grade > 1, time, when)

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
        first, stop = self.user.searchsorted(self.user), self.user.searchsorted(self.user, "right")
        return self.time >= self.time[np.maximum(first, stop - count)]

    def truncated(self) -> History:
        """Return the history cut to a bounded size, keeping all that a later request needs of each user."""
        kept = self.take(indices(self._among_last(HISTORY_SEARCHES)))
        shown = kept.shown.head(HISTORY_RESULTS)
        shown = shown.where(kept._among_last(HISTORY_LISTS)[shown.owner])
        return replace(kept, shown=shown, views=self.views.truncated())

    def of_each(self, users: Array) -> Iterator[Arrays]:
        """Yield the history of each of these users alone, for `load`."""
        arrays = {name: values for name, values in self._searches().items() if name not in _NOT_IN_STATE}
        arrays["user"] = np.zeros_like(self.user)
        offsets = dict.fromkeys((*_PER_CLICK, "click_search"), self.clicks.offsets)
        offsets |= {"terms": self.terms.offsets, "shown": self.shown.offsets}
        ends = self.user.searchsorted(np.stack([users, users + 1], axis=1)).tolist()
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
        none = {"click_entries": attributes.NONE, "click_entries_lengths": np.zeros(len(arrays["click_doc"]), np.int64)}
        arrays = (
            none
            | {"market": np.zeros(len(arrays["time"]), np.int64), "click_value": np.nan * arrays["click_dwell"]}
            | arrays
        )
        plain = {name: arrays[name] for name in (*_PER_SEARCH, *_PER_CLICK, "click_search")}
        terms, shown, entries = (Ragged.load(arrays, name) for name in ("terms", "shown", "click_entries"))
        return cls(**plain, terms=terms, shown=shown, click_entries=entries, views=Views.load(arrays))


class Timeline:
    """An index of events by (user, key), for finding those that fall in a period. Keys are hashes, or all 0."""

    def __init__(self, history: History, user: Array, key: Array, ticks: Array) -> None:
        self._mask = -1 << history.tick_bits
        slots = self._slot(user, key) | ticks
        self.order = slots.argsort(kind="stable")
        self._slots = slots[self.order]

    def _slot(self, user: Array, key: Array) -> Array:
        return np.asarray((user * GOLDEN + key) & self._mask)

    def before(self, user: Array, key: Array, ticks: Array) -> Array:
        """Return a running count of events at each row of `ticks`. The difference of two counts the events between."""
        if not len(self._slots):
            return np.zeros(ticks.shape, np.int64)
        slot = self._slot(user, key)
        if len(slot) <= _FEW_KEYS:
            return self._slots.searchsorted(slot | ticks)
        first = self._slots.searchsorted(slot | ticks[0])
        # Most keys never occur, so only the rest are searched again.
        hit = indices(self._slots.take(first, mode="clip") & self._mask == slot)
        counts = first[None].repeat(len(ticks), axis=0)
        for row, tick in zip(counts[1:], ticks[1:], strict=True):
            row[hit] = self._slots.searchsorted(slot[hit] | tick[hit])
        return counts

    def latest(self, start: Array, stop: Array, most: int) -> tuple[Array, Array]:
        """Return the latest `most` events between two running counts, oldest first, as (lookup, event)."""
        lookup, at = spans(np.maximum(start, stop - most), stop)
        return lookup, self.order[at]
