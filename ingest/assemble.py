"""The assembly of events into whole searches and their clicks. Times are epoch microseconds.

This works on one table, which must hold all the events that belong together.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.arrays import Array, largest, mix
from slatewise.infra.clock import DAY, SECOND, SESSION_GAP
from slatewise.infra.frames import list_lengths, table
from slatewise.infra.search_columns import CLICK_COLUMNS, SEARCH_COLUMNS
from slatewise.ingest import columns
from slatewise.ingest.columns import present, take_or_null, true
from slatewise.ingest.hashing import hashed, hashed_together
from slatewise.ingest.input_format import CLICK, TEXTS, arrow_fields

CLOCK_SKEW = 5 * SECOND
LAST_PLACE = 2**31 - 1
_OF_EACH_RESULT = ("pinned", "attributes")  # every page or row of a search may add to these
_IDS = [("search_id", pa.string()), ("search_key", pa.int64()), ("user_id", pa.string())]
SEARCHES = [
    *_IDS,
    ("time", pa.int64()),
    ("query", pa.string()),
    ("results", TEXTS),
    ("listed_twice", pa.bool_()),
    ("first_position", pa.int32()),
    *arrow_fields(SEARCH_COLUMNS),
]
# `search_key` is null for a click whose search is not in the log.
CLICKS = [
    *_IDS,
    ("time", pa.int64()),
    ("query", pa.string()),
    *CLICK,
    ("shown", pa.bool_()),
    *arrow_fields(CLICK_COLUMNS),
]
VIEWS = [
    ("view_key", pa.int64()),
    ("user_id", pa.string()),
    ("time", pa.int64()),
    ("market", pa.string()),
    *(each for each in CLICK if each[0] in ("doc_id", "action", "grade", "value")),
]


def _first(group: Array, rows: Array, size: int) -> Array:
    """Return the first of `rows` in each group, or -1 where there is none."""
    return np.append(rows, -1)[-largest(group, -np.arange(len(rows)), size, -len(rows))]


def _latest(marked: Array, opens: Array) -> Array:
    """Return each row's latest marked row so far in its run, or -1. `opens` flags the first row of each run."""
    at = np.arange(len(marked))
    last = np.maximum.accumulate(np.where(marked, at, -1))
    return np.where(last >= np.maximum.accumulate(at * opens), last, -1)


def _changes(values: Array) -> Array:
    return np.diff(values, prepend=values[:1] - 1) != 0


def nearest(key: Array, time: Array, anchor_key: Array, anchor_time: Array, before: int, after: int) -> Array:
    """Return for each row the anchor with its key that is nearest in time, within these bounds, or -1."""
    if not len(key) or not len(anchor_key):
        return np.full(len(key), -1)
    keys, times = np.concatenate([anchor_key, key]), np.concatenate([anchor_time, time])
    order = np.lexsort((times, keys))
    found = np.empty((2, len(order)), np.int64)
    for side, rows in zip(found, (order, order[::-1]), strict=True):
        side[rows] = np.append(rows, -1)[_latest(rows < len(anchor_key), _changes(keys[rows]))]
    earlier, later = found[:, len(anchor_key) :]
    since, until = time - anchor_time[earlier], anchor_time[later] - time
    skewed = (earlier >= 0) & (later >= 0) & (until <= CLOCK_SKEW) & (until < since)
    return np.select([skewed, (earlier >= 0) & (since <= before), until <= after], [later, earlier, later], -1)


def _without_repeats(items: pa.Array, owner: Array) -> Array:
    codes = items.dictionary_encode().indices.to_numpy()
    return np.sort(np.unique(owner << 32 | codes, return_index=True)[1], kind="stable")


class Assembly:
    """The searches and clicks that one table of events makes.

    A *part* is an event that gives some of a result list. A *page* is the parts under one search id. A search is one or
    more pages.
    """

    def __init__(self, events: pa.Table, owners: bool) -> None:
        """Index the events. With `owners`, a query with no user takes the one that its events name, as UBI needs."""
        self.events = {name: events[name].combine_chunks() for name in events.column_names}
        self.time, self.key = (self.events[name].to_numpy() for name in ("time", "key"))
        self.logged, clicked, viewed = (true(pc.equal(self.events["kind"], k)) for k in ("search", "click", "view"))
        # A search that the log gave no id is named after its content.
        self.named, self.query = present(self.events["search_id"]), hashed(self.events["query"])
        self.id = np.where(self.named, hashed(self.events["search_id"]), self.key)
        order = np.lexsort((self.key, self.time))
        order = order[_changes(self.key[order])]
        if owners:
            group = np.unique(self.id, return_inverse=True)[1]
            known = order[present(self.events["user_id"])[order]]
            owner = take_or_null(self.events["user_id"], _first(group[known], known, len(group))[group])
            self.events["user_id"] = pc.coalesce(self.events["user_id"], owner)
        self.user = hashed(self.events["user_id"])
        self.user_search_id, self.user_query = mix(self.id, self.user), mix(self.user, self.query)
        parts, self.view_rows = order[~(clicked | viewed)[order]], order[viewed[order]]
        self.parts, self.click_rows = (
            parts[np.argsort(self.user_search_id[parts], kind="stable")],
            order[clicked[order]],
        )
        self.page = self._pages()
        self.pages = int(self.page.max(initial=-1)) + 1

    def _pages(self) -> Array:
        """Return each part's page. An id that comes back a day later, or with another query, is another search."""
        if "page" in self.events:
            return np.cumsum(_changes(self.events["page"].to_numpy()[self.parts])) - 1
        opens, query = _changes(self.user_search_id[self.parts]), self.query[self.parts] * self.logged[self.parts]
        last = np.roll(_latest(query != 0, opens), 1)
        another = (query != 0) & (last >= 0) & (query != query[last])
        return np.cumsum(opens | another | (np.diff(self.time[self.parts], prepend=0) > DAY)) - 1

    def _part_with(self, wanted: Array) -> Array:
        """Return each page's first part that is `wanted`, preferring a logged search to an impression, or -1."""
        best, rest = (
            _first(self.page[keep], self.parts[keep], self.pages)
            for keep in (wanted[self.parts] & self.logged[self.parts], wanted[self.parts])
        )
        return np.where(best >= 0, best, rest)

    @cached_property
    def lead(self) -> Array:
        """The event that gives each page its id, user and time."""
        return self._part_with(np.ones(len(self.time), bool))

    @cached_property
    def page_user_query(self) -> Array:
        """Each page's user and query, as one key."""
        return mix(self.user[self.lead], np.append(self.query, 0)[self._part_with(self.query != 0)])

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        """Each part's first position, and its number of results."""
        position = self.events["position"].fill_null(-1).to_numpy()[self.parts].astype(np.int64)
        size = list_lengths(self.events["results"])[self.parts]
        return np.where(position >= 0, position, np.where(self.logged[self.parts], 1, LAST_PLACE)), size

    @cached_property
    def _span(self) -> tuple[Array, Array]:
        """The first and last position of each page; 0 for one made of impressions."""
        (place, size), logged = self._places, self.logged[self.parts]
        first = -largest(self.page[logged], -np.maximum(place[logged], 1), self.pages, -LAST_PLACE)
        return first * (first < LAST_PLACE), largest(self.page[logged], (place + size - 1)[logged], self.pages)

    @cached_property
    def later_pages(self) -> Array:
        return np.flatnonzero((self._span[0] > 1) & (self.user[self.lead] != 0))

    @cached_property
    def _searches(self) -> tuple[Array, Array]:
        """Each search's first page, and each page's search."""
        (first, last), later, time = self._span, self.later_pages, self.time[self.lead]
        first_page, tops = np.arange(self.pages), np.flatnonzero(first == 1)
        found = nearest(
            self.page_user_query[later], time[later], self.page_user_query[tops], time[tops], SESSION_GAP, 0
        )
        top = np.append(tops, 0)[found]
        follows = (found >= 0) & (first[later] > last[top])
        first_page[later[follows]] = top[follows]
        return np.unique(first_page, return_inverse=True)

    @cached_property
    def clicked_page(self) -> Array:
        """The page of each of `click_rows`, or -1: matched by id and user, by id, or with no id by user and query."""
        found, named, time = np.full(len(self.click_rows), -1), self.named[self.click_rows], self.time[self.lead]
        query_only = ~named & (self.query[self.click_rows] != 0)
        for eligible, key, of_page, bounds in (
            (named, self.user_search_id, self.user_search_id[self.lead], (DAY, DAY)),
            (named, self.id, self.id[self.lead], (DAY, DAY)),
            (query_only, self.user_query, self.page_user_query, (SESSION_GAP, CLOCK_SKEW)),
        ):
            at = np.flatnonzero(eligible & (found < 0))
            found[at] = nearest(key[self.click_rows[at]], self.time[self.click_rows[at]], of_page, time, *bounds)
        return found

    def regrouped(self) -> tuple[pa.Table, Array]:
        """Return the events with a `page` column, and a key that all of one user's searches for a query share."""
        own = np.where(self.named, self.id, self.user_query)[self.click_rows]
        of_clicks = np.where(self.clicked_page >= 0, np.append(self.page_user_query, 0)[self.clicked_page], own)
        events = pa.table(self.events).take(np.concatenate([self.parts, self.click_rows, self.view_rows]))
        pages = np.concatenate([self.key[self.lead][self.page], 0 * self.click_rows, 0 * self.view_rows])
        keys = np.concatenate([self.page_user_query[self.page], of_clicks, self.key[self.view_rows]])
        return events.append_column("page", [pages]), keys

    def _numbered_by_engine(self, search: Array, has_list: Array) -> Array:
        """Flag the searches whose hits look like Lucene's own ids: bare numbers that most impressions lack."""
        logged, size = self.logged[self.parts], self._places[1]
        both = has_list & (np.bincount(search, ~logged, len(has_list)) > 0)
        at = np.flatnonzero(both[search])
        ids = self.events["results"].take(self.parts[at]).flatten()
        owner, is_hit = np.repeat(search[at], size[at]), np.repeat(logged[at], size[at])
        keys, named = mix(hashed(ids), owner), is_hit & ~true(pc.ascii_is_decimal(ids))
        agreeing = np.where(np.isin(keys[~is_hit], keys[is_hit]), 1, -1)
        return (np.bincount(owner[~is_hit], agreeing, len(both)) < 0) & (np.bincount(owner, named, len(both)) == 0)

    @cached_property
    def click_fit(self) -> dict[str, Array]:
        """Flags for each click: it is on a document; that is not in its search's list; its search is not in the log."""
        clicks, searches = self.clicks, self.searches
        on_documents, joined = (np.asarray(clicks[name].is_valid()) for name in ("doc_id", "search_key"))
        listed = searches["search_key"].filter(pc.greater(pc.list_value_length(searches["results"]), 0))
        has_list = np.asarray(pc.is_in(clicks["search_key"], listed.combine_chunks()))
        missed = on_documents & has_list & ~np.asarray(clicks["shown"])
        return {"on_documents": on_documents, "not_in_list": missed, "without_search": on_documents & ~joined}

    def _united(self, name: str) -> pa.Array:
        """Return, for each search, the distinct items of a column of lists over all of its parts."""
        lists, count = self.events[name].take(self.parts), len(self._searches[0])
        items, search = lists.flatten(), self._searches[1][self.page][np.asarray(lists.value_parent_indices())]
        once = np.sort(np.unique(mix(hashed(items), search), return_index=True)[1])
        once = once[np.argsort(search[once], kind="stable")]
        return columns.listed(items.take(once), search[once], count, null_if_empty=True)

    @cached_property
    def views(self) -> pa.Table:
        lists = self.events["clicks"].take(self.view_rows)
        flat, event = lists.flatten(), self.view_rows[np.asarray(lists.value_parent_indices())]
        found = {name: self.events[name].take(event) for name in ("user_id", "time", "market")}
        found |= dict(zip((name for name, _ in CLICK), flat.flatten(), strict=True))
        return table(found | {"view_key": mix(self.key[event], hashed(found["doc_id"]))}, pa.schema(VIEWS))

    @cached_property
    def searches(self) -> pa.Table:
        top, search = self._searches[0], self._searches[1][self.page]
        (place, size), logged, lead = self._places, self.logged[self.parts], self.lead[top]
        lists = np.bincount(search, logged & (size > 0), len(top)) > 0
        lists &= ~self._numbered_by_engine(search, lists)
        used = np.flatnonzero((size > 0) & (logged == lists[search]))
        used = used[np.lexsort((place[used], self._span[0][self.page[used]], search[used]))]
        shown, owner = self.events["results"].take(self.parts[used]).flatten(), np.repeat(search[used], size[used])
        kept = _without_repeats(shown, owner)

        def given(name: str) -> pa.Array:
            at = self._part_with(present(self.events[name]))
            pages = np.flatnonzero(at >= 0)
            pages = pages[np.argsort(self.time[at[pages]], kind="stable")]
            return take_or_null(self.events[name], _first(self._searches[1][pages], at[pages], len(top)))

        found = {name: self.events[name].take(lead) for name in ("search_id", "user_id", "time")}
        if not self.named[lead].all():
            made = pa.array([f"{key:x}" for key in self.key[lead].view(np.uint64).tolist()], pa.string())
            found["search_id"] = pc.coalesce(found["search_id"], made)
        found["query"] = given("query").fill_null("")
        found["search_key"] = hashed_together(found.values())
        logged_ones = (each.name for each in SEARCH_COLUMNS if self.events[each.name].null_count < len(self.time))
        found |= {name: (self._united if name in _OF_EACH_RESULT else given)(name) for name in logged_ones}
        engine, first_listed = (
            given("engine_results"),
            np.append(place.clip(1), 1)[_first(search[used], used, len(top))],
        )
        items, listed_in = engine.flatten(), pc.list_parent_indices(engine).to_numpy()
        once = _without_repeats(items, listed_in)
        found |= {
            "results": columns.listed(shown if len(kept) == len(shown) else shown.take(kept), owner[kept], len(top)),
            "listed_twice": np.bincount(np.delete(owner, kept), minlength=len(top)) > 0,
            "first_position": np.where(lists, first_listed, self._span[0][top].clip(1)),
            "engine_results": columns.listed(items.take(once), listed_in[once], len(top), null_if_empty=True),
        }
        return table(found, pa.schema(SEARCHES))

    @cached_property
    def clicks(self) -> pa.Table:
        """The clicks, both those on the searches' own rows and those logged as rows of their own."""
        searches = {name: self.searches[name].combine_chunks() for name in self.searches.column_names}
        rows, pages = np.concatenate([self.parts, self.click_rows]), np.concatenate([self.page, self.clicked_page])
        lists = self.events["clicks"].take(rows)
        flat, at = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
        event, search, standalone = rows[at], np.append(self._searches[1], -1)[pages[at]], at >= len(self.parts)
        if standalone.any() and not standalone.all():  # a click logged both ways keeps its own row, which says more
            item = mix(hashed(pc.coalesce(flat.field("doc_id"), flat.field("entity_id"))), search)
            keep = standalone | ~np.isin(item, item[standalone])
            flat, event, search = flat.filter(pa.array(keep)), event[keep], search[keep]

        found = dict(zip((name for name, _ in CLICK), flat.flatten(), strict=True))
        for name in ("search_id", "user_id", "query", "variant"):
            found[name] = pc.coalesce(take_or_null(searches[name], search), self.events[name].take(event))
        for name in {column.name for column in CLICK_COLUMNS} - {"variant"}:
            found[name] = take_or_null(self.events[name], np.where(search < 0, event, -1))
        joined = np.flatnonzero(search >= 0)
        time, (in_list, in_panel) = self.time[event], np.zeros((2, len(event)), np.int64)
        time[joined] = np.maximum(time[joined], searches["time"].to_numpy()[search[joined]])  # never before its search
        for place, name, among in ((in_list, "doc_id", "results"), (in_panel, "entity_id", "entities")):
            with_id = joined[present(found[name])[joined]]
            place[with_id] = columns.place_among(found[name].take(with_id), search[with_id], searches[among])
        first = np.append(searches["first_position"].to_numpy(), 1)[search]
        place = np.minimum(np.where(in_list > 0, in_list + first - 1, in_panel), LAST_PLACE)
        shown = (in_list > 0) | (in_panel > 0)
        logged = pc.if_else(pc.greater(found["position"], 0), found["position"], None)  # positions count from 1 here
        found["position"] = pc.coalesce(pa.array(place, pa.int32(), mask=~shown), logged)
        found |= {"search_key": take_or_null(searches["search_key"], search), "time": time, "shown": shown}
        return table(found, pa.schema(CLICKS))
