"""Features from what this user viewed outside a search."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from slatewise.features.ranking.history import Timeline
from slatewise.features.ranking.refinding import recency
from slatewise.features.ranking.requests import HistoryIndex, RequestContext
from slatewise.features.ranking.views import HISTORY_VIEWS
from slatewise.infra.arrays import (
    Array,
    Arrays,
    Ragged,
    dots,
    ending,
    largest,
    offsets_of,
    spans,
    total,
    unit,
    weighted_sum,
)
from slatewise.infra.clock import SECOND, SESSION_GAP
from slatewise.infra.text import key_of

RECENT_VIEWS, PROFILE_VIEWS = 64, 32
LONGEST_VIEW = 300 * SECOND


class Viewing:
    """Computes the features of the user's views of each candidate, of those near it, and of those like it."""

    def __init__(self, indexed: HistoryIndex) -> None:
        history = indexed.history
        self.views, self.stamps = history.views, history.view_stamps
        self.by_doc = Timeline(history, self.views.user, self.views.doc, history.tick(self.views.time))
        self.rows = indexed.catalogue.rows(self.views.doc)

    def __call__(self, context: RequestContext, clicks: Arrays, actions: Sequence[str]) -> Arrays:
        """Return the features, with a count for each of these actions. `clicks` are those of `Refinding`."""
        h, r, views, asked, size = context.history, context.requests, self.views, context.asked, context.size
        stop = self.stamps.searchsorted(h.stamp(r.user, r.cutoff))
        first = np.maximum(views.user.searchsorted(r.user), stop - HISTORY_VIEWS)
        oldest = np.where(stop > first, h.tick(ending(views.time)[first]), context.now)
        since, until = self.by_doc.before(
            r.user[asked], context.docs.values, np.array([oldest[asked], context.now[asked]])
        )
        candidate, view = self.by_doc.latest(since, until, RECENT_VIEWS)
        request = asked[candidate]
        age = r.time[request] - views.time[view]
        last_search = np.where(context.stop > context.first, h.times[context.stop - 1], 0)
        ended = np.where(view + 1 < stop[request], ending(views.time)[view + 1], r.time[request])
        counted = {
            "own_views": np.ones(len(view)),
            "own_recent_views": age < SESSION_GAP,
            "own_views_since_search": views.time[view] > last_search[request],
            "own_view_seconds": np.minimum(ended - views.time[view], LONGEST_VIEW) / SECOND,
            "own_view_conversions": views.grade[view] > 1,
            **{f"own_views: {action}": views.action[view] == key_of(action) for action in actions},
        }
        features = {name: np.log1p(total(candidate, weights, size)) for name, weights in counted.items()}
        fresh = largest(candidate, recency(age), size)
        latest = np.where(stop > first, recency(np.maximum(r.time - ending(views.time)[stop - 1], 0)), 0)
        touched, viewed = np.maximum(fresh, clicks["own_click_recency"]), np.expm1(features["own_views"])
        return features | {
            "own_view_share": viewed / (context.docs.sum(viewed) + 0.5)[asked],
            "own_view_recency": fresh,
            "own_view_nearness": largest(candidate, 1.0 / (stop[request] - view), size),
            "is_last_view": (fresh > 0) & (fresh >= latest[asked]),
            "user_views": np.log1p(stop - first)[asked],
            "user_view_recency": latest[asked],
            "viewed_in_list": np.log1p(context.docs.sum(fresh > 0))[asked],
            "view_cosine": self._likeness(context, first, stop),
            **_around_last_touch(context, touched),
        }

    def _likeness(self, context: RequestContext, first: Array, stop: Array) -> Array:
        """Return each candidate's cosine with the mean of the documents that the user last viewed."""
        request, view = spans(np.maximum(first, stop - PROFILE_VIEWS), stop)
        weights = 0.9 ** (stop[request] - view).astype(np.float32)
        profiles = weighted_sum(
            Ragged(self.rows[view], offsets_of(np.bincount(request, minlength=len(first)))),
            context.catalogue.vectors,
            weights,
        )
        return np.asarray(dots(unit(profiles)[context.asked], context.candidate_vectors))


def _around_last_touch(context: RequestContext, touched: Array) -> Arrays:
    """Return each candidate's place relative to the last that the user viewed or clicked. People read on from there."""
    docs, asked, count = context.docs, context.asked, len(context.requests)
    order = docs.ranks(touched)
    place, before, deepest = (
        largest(asked[at], docs.place[at], count, -1)[asked]
        for at in ((touched > 0) & which for which in (order == 0, order == 1, True))
    )
    step, latest = np.where(place < 0, 0, docs.place - place), largest(asked, touched, count)[asked]
    return {
        "touch_recency": touched,
        "touch_order": (touched > 0) / (1 + order),
        "last_touch_recency": latest,
        "last_touch_place": np.log1p(place + 1),
        "below_last_touch": (step > 0) / np.maximum(step, 1),
        "above_last_touch": (step < 0) / np.maximum(-step, 1),
        "steps_from_last_touch": np.sign(step) * np.log1p(np.abs(step)),
        "steps_a_minute": np.arcsinh(60 * step / np.exp(18 - latest)),  # how fast they must have scrolled to it
        "steps_from_touch_before": np.where(before < 0, 0, np.arcsinh(docs.place - before)),
        "above_deepest_touch": docs.place < deepest,
        "places_to_end": np.log(docs.lengths[asked] - docs.place),
    }
