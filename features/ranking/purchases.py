"""Credits each purchase to a click: its own, or for one made outside a search, the user's last on that document."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from slatewise.features.ranking.history import History, Timeline
from slatewise.features.ranking.views import PURCHASE
from slatewise.infra.arrays import Array
from slatewise.infra.clock import DAY

WINDOW = 14 * DAY


class Purchases(NamedTuple):
    click: Array
    time: Array
    value: Array  # NaN where not logged


def credited(history: History) -> Purchases:
    """Return the purchases that have a click to their credit. A click may have several."""
    h, views = history, history.views.take(history.views.grade == PURCHASE)
    # Where no lists are logged, a query is all that makes a search.
    in_search = (h.shown.lengths > 0 if len(h.shown.values) else h.query != 0)[h.click_search]
    own, loose = (np.flatnonzero((h.click_grade == PURCHASE) & (in_search == side)) for side in (True, False))
    user, doc, time, value = (
        np.append(of_clicks[loose], of_views)
        for of_clicks, of_views in zip(
            (h.click_user, h.click_doc, h.click_time, h.click_value),
            (views.user, views.doc, views.time, views.value),
            strict=True,
        )
    )
    clicks = np.flatnonzero(in_search & (len(user) > 0))
    timeline = Timeline(h, h.click_user[clicks], h.click_doc[clicks], h.click_ticks[clicks])
    start, stop = timeline.before(user, doc, h.tick(np.array([time - WINDOW, time + 1])))
    late, click = timeline.latest(start, stop, 1)
    # A shop may log one order both ways.
    again = np.isin(clicks[click], own)
    late, click = late[~again], clicks[click[~again]]
    return Purchases(
        np.append(own, click), np.append(h.click_time[own], time[late]), np.append(h.click_value[own], value[late])
    )
