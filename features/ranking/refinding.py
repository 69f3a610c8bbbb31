"""Features from what this user did with this document: clicked it, saw it, skipped it."""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking.history import HISTORY_RESULTS, Timeline
from slatewise.features.ranking.requests import HistoryIndex, RequestContext
from slatewise.infra.arrays import (
    Array,
    Arrays,
    ending,
    indices,
    largest,
    lazy,
    starts,
    totals,
)
from slatewise.infra.clock import NEVER, SECOND

RECENT_CLICKS = 48
RECENT_IMPRESSIONS = 6
HABIT_CLICKS = 48
DECAY = 0.95


def recency(age: Array) -> Array:
    """Map an age to a logarithmic scale, from 18 for a moment ago down to 1 for about a year."""
    return np.maximum(18 - np.log1p(age / SECOND), 1).astype(np.float32)


class Refinding:
    """Computes the features of the user's own earlier clicks, impressions and skips of each candidate."""

    def __init__(self, indexed: HistoryIndex) -> None:
        self.history = h = indexed.history
        self.shown = h.shown.head(HISTORY_RESULTS)
        self.by_click = Timeline(h, h.click_user, h.click_doc, h.click_ticks)
        self.by_impression = indexed.of_searches(self.shown)
        self.by_query = Timeline(h, h.user, h.query, h.search_ticks)
        self.by_query_click = Timeline(h, h.click_user, h.query[h.click_search], h.click_ticks)
        self._lists = self.shown.at(h.click_search)  # each click's list, as entries of `shown`
        self._hit = indices(self.shown.values[self._lists.values] == h.click_doc[self._lists.owner])

    @lazy
    def _first_clicks(self) -> tuple[Array, Array]:
        """For each shown result: when it was first clicked, and when a result below it first was."""
        lists, hit, size = self._lists, self._hit, len(self.shown.values)
        above = indices(lists.values < largest(lists.owner[hit], lists.values[hit], len(lists))[lists.owner])
        early = -self.history.click_time
        clicked, passed = (-largest(lists.values[at], early[lists.owner[at]], size, -NEVER) for at in (hit, above))
        return clicked, passed

    @lazy
    def _habits(self) -> Arrays:
        click, count = self._lists.owner[self._hit], len(self._lists)
        height = np.bincount(click, 1 / (1 + self._hit - self._lists.offsets[click]), count)
        return {"user_click_height": height, "user_clicks_listed": np.bincount(click, minlength=count)}

    def __call__(self, context: RequestContext) -> Arrays:
        return self._user(context) | self._clicks(context) | self._impressions(context) | self._last_click(context)

    def _user(self, context: RequestContext) -> Arrays:
        h, r = context.history, context.requests
        count, window = len(r), context.whole_history
        searches, clicks = (each.before(r.user, r.query, window) for each in (self.by_query, self.by_query_click))
        counts = np.array([context.click_counts, searches, clicks])
        logs = np.log1p(counts[:, 2:] - counts[:, :2])
        has_history, last = context.stop > context.first, context.stop - 1
        last_same = ending(self.by_query.order)[searches[2] - 1]
        fresh = recency(np.maximum(r.time - h.times[np.array([last, last_same])], 0))
        with_history = indices(has_history)
        overlap = np.bincount(with_history, context.shared_terms(with_history, last[with_history]), count)
        click_request, click, _ = context.latest_clicks(HABIT_CLICKS)
        weight = np.bincount(click_request, minlength=count) + 2
        per_request = {
            name: np.bincount(click_request, values[click], count) / weight for name, values in self._habits.items()
        }
        per_request |= {
            "user_clicks": logs[0, 0],
            "session_clicks": logs[0, 1],
            "user_recency": fresh[0] * has_history,
            "own_query_count": logs[1, 0],
            "own_query_clicks": logs[2, 0],
            "session_query_count": logs[1, 1],
            "own_query_recency": fresh[1] * (searches[2] > searches[0]),
            "last_query_overlap": overlap / np.maximum(r.terms.lengths, 1),
        }
        return dict(
            zip(per_request, np.array([*per_request.values()], np.float32).take(context.asked, axis=1), strict=True)
        )

    def own_clicks(self, context: RequestContext) -> tuple[Array, Array]:
        """Return the user's latest clicks on each candidate, as (candidate, click)."""
        start, _, stop = context.counts(self.by_click, context.asked, context.docs.values, context.whole_history)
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
        new_session = starts(candidate) | starts(h.session[search])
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
        sums = totals(candidate, [*counted.values()], size)
        features = dict(zip(counted, np.log1p(sums), strict=True))
        for name in ("own_query_doc_clicks", "own_like_query_clicks"):
            clicks = sums[[*counted].index(name)]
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
            self.by_impression, context.asked, context.docs.values, context.latest_lists
        )
        candidate, entry = self.by_impression.latest(start, stop, RECENT_IMPRESSIONS)
        request, search = context.asked[candidate], self.shown.owner[entry]
        clicked_at, passed_at = self._first_clicks
        clicked = clicked_at[entry] < r.cutoff[request]
        skipped = ~clicked & (passed_at[entry] < r.cutoff[request])
        in_session = h.time[search] >= context.session_start[request]
        latest = starts(candidate[::-1])[::-1]
        counted = {
            "seen_and_clicked": clicked,
            "skipped": skipped,
            "skipped_in_session": skipped & in_session,
            "last_seen_recency": latest * recency(r.time[request] - h.time[search]),
            "last_seen_height": latest / (1.0 + entry - self.shown.offsets[search]),
            "last_seen_clicked": latest & clicked,
            "in_last_list": search == context.stop[request] - 1,
        }
        sums, seen = dict(zip(counted, totals(candidate, [*counted.values()], size), strict=True)), stop - start
        in_last_list = sums["in_last_list"]
        return {
            "seen": np.log1p(seen),
            "seen_in_session": np.log1p(stop - session),
            **sums,
            "seen_and_clicked": sums["seen_and_clicked"] / (np.minimum(seen, RECENT_IMPRESSIONS) + 0.5),
            "last_list_overlap": (context.docs.sum(in_last_list) / np.maximum(context.docs.lengths, 1))[context.asked],
        }

    def _last_click(self, context: RequestContext) -> Arrays:
        """Return each candidate's place relative to the user's last click, since people read on from there."""
        request, click, _ = context.latest_clicks(1)
        last = np.zeros(len(context.requests), np.int64)
        last[request] = context.history.click_doc[click]
        hit = context.docs.values == last[context.asked]
        place = largest(context.asked[hit], context.docs.place[hit], len(last), -1)[context.asked]
        step = (context.docs.place - place) * (place >= 0)
        return {
            "is_last_click": hit,
            "last_click_place": np.log1p(place + 1),
            "below_last_click": (step > 0) / np.maximum(step, 1),
            "above_last_click": (step < 0) / np.maximum(-step, 1),
        }
