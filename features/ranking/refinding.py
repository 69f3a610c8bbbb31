"""Features from what this user did with this document: clicked it, saw it, skipped it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from slatewise.features.ranking.history import HISTORY_RESULTS, History, Timeline
from slatewise.features.ranking.requests import HistoryIndex, RequestContext
from slatewise.infra.arrays import Array, Arrays, Ragged, largest, mix, total
from slatewise.infra.clock import NEVER, SECOND

RECENT_CLICKS = 48
RECENT_IMPRESSIONS = 6
HABIT_CLICKS = 48
DECAY = 0.95


def recency(age: Array) -> Array:
    """Map an age to a logarithmic scale, from 18 for a moment ago down to 1 for about a year."""
    return np.maximum(18 - np.log1p(age / SECOND), 1).astype(np.float32)


def first_click_times(history: History, shown: Ragged) -> tuple[Array, Array]:
    """Return, for each shown result, when it was first clicked and when a result below it first was."""
    lists = shown.take(history.click_search)
    hit = lists.values == history.click_doc[lists.owner]
    place = largest(lists.owner[hit], lists.place[hit], len(lists), -1)
    entry = shown.offsets[history.click_search][lists.owner] + lists.place
    time, size = history.click_time[lists.owner], len(shown.values)
    above = lists.place < place[lists.owner]
    return -largest(entry[hit], -time[hit], size, -NEVER), -largest(entry[above], -time[above], size, -NEVER)


class Refinding:
    """Computes the features of the user's own earlier clicks, impressions and skips of each candidate."""

    def __init__(self, indexed: HistoryIndex) -> None:
        self.history = h = indexed.history
        self.shown = h.shown.head(HISTORY_RESULTS)
        self.by_click = Timeline(h, h.click_user, h.click_doc, h.click_time)
        self.by_impression = indexed.of_searches(self.shown)
        self.by_query = Timeline(h, h.user, h.query, h.time)
        self.by_query_click = Timeline(h, h.click_user, h.query[h.click_search], h.click_time)

    @cached_property
    def _first_clicks(self) -> tuple[Array, Array]:
        return first_click_times(self.history, self.shown)

    @cached_property
    def _habits(self) -> Arrays:
        h = self.history
        lists = self.shown.take(h.click_search)
        hit = lists.values == h.click_doc[lists.owner]
        return {"user_click_height": lists.sum(hit / (1 + lists.place)), "user_clicks_listed": lists.sum(hit)}

    def __call__(self, context: RequestContext) -> Arrays:
        return self._user(context) | self._clicks(context) | self._impressions(context) | self._last_click(context)

    def _user(self, context: RequestContext) -> Arrays:
        h, r = context.history, context.requests
        every = np.arange(len(r))
        start, session, stop = context.counts(self.by_query, every, r.query, context.history_start)
        request, search = self.by_query.latest(start, stop, 1)
        clicks = context.counts(self.by_query_click, every, r.query, context.history_start)
        with_history = np.flatnonzero(context.stop > context.first)
        last = context.stop[with_history] - 1
        click_request, click, _ = context.latest_clicks(HABIT_CLICKS)
        habits = {
            name: total(click_request, values[click], len(r)) / (np.bincount(click_request, minlength=len(r)) + 2)
            for name, values in self._habits.items()
        }
        per_request = habits | {
            "user_clicks": np.log1p(context.click_counts[2] - context.click_counts[0]),
            "session_clicks": np.log1p(context.click_counts[2] - context.click_counts[1]),
            "user_recency": total(with_history, recency(r.time[with_history] - h.time[last]), len(r)),
            "own_query_count": np.log1p(stop - start),
            "own_query_clicks": np.log1p(clicks[2] - clicks[0]),
            "session_query_count": np.log1p(stop - session),
            "own_query_recency": total(request, recency(r.time[request] - h.time[search]), len(r)),
            "last_query_overlap": total(with_history, context.shared_terms(with_history, last), len(r))
            / np.maximum(r.terms.lengths, 1),
        }
        return {name: values[context.asked] for name, values in per_request.items()}

    def own_clicks(self, context: RequestContext) -> tuple[Array, Array]:
        """Return the user's latest clicks on each candidate, as (candidate, click)."""
        start, _, stop = context.counts(self.by_click, context.asked, context.docs.values, context.history_start)
        return self.by_click.latest(start, stop, RECENT_CLICKS)

    def _clicks(self, context: RequestContext) -> Arrays:
        h, r, size = context.history, context.requests, context.size
        candidate, click = self.own_clicks(context)
        request, search = context.asked[candidate], h.click_search[click]
        same = h.query[search] == r.query[request]
        shared = context.shared_terms(request, search)
        likeness = shared / np.maximum(r.terms.lengths[request] + h.terms.lengths[search] - shared, 1)
        fresh = recency(r.time[request] - h.click_time[click])
        ago = context.stop[request] - 1 - search
        in_session = h.click_time[click] >= context.session_start[request]
        new_session = np.diff(mix(candidate, h.session[search]), prepend=0) != 0
        counted = {
            "own_clicks": np.ones(len(click)),
            "own_satisfied": h.satisfied_at[click] < r.cutoff[request],
            "own_conversions": h.click_grade[click] > 1,
            "own_sessions": new_session,
            "own_decayed": DECAY**ago,
            "own_session_clicks": in_session,
            "own_session_query_clicks": in_session & same,
            "own_query_doc_clicks": same,
            "own_query_doc_decayed": same * DECAY ** (ago / 4),
            "own_like_query_clicks": likeness,
        }
        features = {name: np.log1p(total(candidate, w, size)) for name, w in counted.items()}
        for name in ("own_query_doc_clicks", "own_like_query_clicks"):
            clicks = np.expm1(features[name])
            features[f"{name}_share"] = clicks / (context.docs.sum(clicks)[context.asked] + 0.5)
        return features | {
            "own_click_recency": largest(candidate, fresh, size),
            "own_query_click_recency": largest(candidate, fresh * same, size),
            "own_click_nearness": largest(candidate, 1 / (1.0 + ago), size),
            "own_best_query_likeness": largest(candidate, likeness, size),
        }

    def _impressions(self, context: RequestContext) -> Arrays:
        h, r, size = context.history, context.requests, context.size
        start, session, stop = context.counts(
            self.by_impression, context.asked, context.docs.values, context.lists_start
        )
        candidate, entry = self.by_impression.latest(start, stop, RECENT_IMPRESSIONS)
        request, search = context.asked[candidate], self.shown.owner[entry]
        clicked_at, passed_at = self._first_clicks
        clicked = clicked_at[entry] < r.cutoff[request]
        skipped = ~clicked & (passed_at[entry] < r.cutoff[request])
        in_session = h.time[search] >= context.session_start[request]
        latest = np.diff(candidate, append=-1) != 0
        in_last_list = total(candidate, search == context.stop[request] - 1, size)
        return {
            "seen": np.log1p(stop - start),
            "seen_in_session": np.log1p(stop - session),
            "seen_and_clicked": total(candidate, clicked, size) / (np.minimum(stop - start, RECENT_IMPRESSIONS) + 0.5),
            "skipped": total(candidate, skipped, size),
            "skipped_in_session": total(candidate, skipped & in_session, size),
            "last_seen_recency": total(candidate, latest * recency(r.time[request] - h.time[search]), size),
            "last_seen_height": total(candidate, latest / (1.0 + self.shown.place[entry]), size),
            "last_seen_clicked": total(candidate, latest & clicked, size),
            "in_last_list": in_last_list,
            "last_list_overlap": (context.docs.sum(in_last_list) / np.maximum(context.docs.lengths, 1))[context.asked],
        }

    def _last_click(self, context: RequestContext) -> Arrays:
        """Return each candidate's place relative to the user's last click, since people read on from there."""
        request, click, _ = context.latest_clicks(1)
        last = np.zeros(len(context.requests), np.int64)
        last[request] = context.history.click_doc[click]
        hit = context.docs.values == last[context.asked]
        place = largest(context.asked[hit], context.docs.place[hit], len(last), -1)[context.asked]
        step = np.where(place < 0, 0, context.docs.place - place)
        return {
            "is_last_click": hit,
            "last_click_place": np.log1p(place + 1),
            "below_last_click": (step > 0) / np.maximum(step, 1),
            "above_last_click": (step < 0) / np.maximum(-step, 1),
        }
