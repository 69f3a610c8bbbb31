"""Orders lists as nearly as wanted as they can be, where each item may only move so far."""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking import batches
from slatewise.infra.arrays import Array, Ragged


def within_bounds(rows: Ragged, wanted: Array, earliest: Array, latest: Array) -> Array:
    """Return an index for each item, between its bounds and otherwise as wanted. All three are flat indices.

    Each place goes to the most wanted item that may take it and still leaves every other a place in time.
    """
    found, start = wanted.copy(), rows.offsets[rows.owner]
    broken = np.flatnonzero(rows.sum((wanted < earliest) | (wanted > latest)))
    earliest, latest = earliest - start, np.minimum(latest - start, rows.lengths[rows.owner] - 1)
    for group in batches.groups(rows.lengths[broken], 1 << 18):
        lengths = rows.lengths[broken[group]]
        at = rows.having(np.arange(len(wanted))).take(broken[group]).padded(width := int(lengths.max()), -1)
        waiting, preference, first, last = at >= 0, wanted[at], earliest[at], latest[at]
        due, every = np.zeros(at.shape, np.int64), np.arange(len(at))
        np.add.at(due, (np.nonzero(waiting)[0], last[waiting]), 1)
        for place in range(width):
            # The first place up to which every one is spoken for.
            full = place + (due[:, place:].cumsum(axis=1) > np.arange(width - place)).argmax(axis=1)
            allowed = waiting & (first <= place) & (last <= full[:, None])
            row = every[lengths > place]
            pick = np.where(allowed, preference, len(wanted)).argmin(axis=1)[row]
            found[at[row, pick]] = start[at[row, pick]] + place
            waiting[row, pick] = False
            due[row, last[row, pick]] -= 1
    return found
