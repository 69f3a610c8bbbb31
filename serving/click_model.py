"""How much attention a result gets where it stands: by its position, and by the results above it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from slatewise.features.ranking import overlap
from slatewise.features.ranking.batches import NOT_SHOWN
from slatewise.infra.arrays import Array, Ragged

KNOTS = (0.5, 0.7, 0.82, 0.94)  # of the overlap of two results' words. Up to the first, it has no effect.


def hats(overlaps: Array) -> Array:
    """Return, on a new last axis, how near each overlap is to each knot after the first."""
    return np.stack([np.interp(overlaps, KNOTS, row) for row in np.eye(len(KNOTS))[1:]], axis=-1)


def crowding(overlaps: Array) -> Array:
    """Return how many results of its list each candidate resembles, in logarithms, for each knot."""
    return np.log1p(hats(overlaps).sum(axis=-2))


def filled(docs: Ragged, ranks: Array, slots: Array) -> Array:
    """Return each candidate's slot when its list's `slots` are filled in the order of `ranks`."""
    return np.asarray(slots[np.lexsort((slots, docs.owner))][docs.offsets[docs.owner] + ranks])


@dataclass(frozen=True)
class ClickModel:
    """A result's click rate is its examination times its appeal. With no `interaction`, only position counts."""

    propensity: tuple[float, ...] = (1.0,)  # of each position
    interaction: tuple[float, ...] = ()  # at each knot: the log effect of the most similar result above
    crowding: tuple[float, ...] = ()  # what the ranker's score loses, on average, to that effect
    scale: float = 1  # of the ranker's score
    slope_error: float = 0  # the standard error of the exponent with which propensity falls
    displaced: tuple[float, ...] = ()  # by position: the later clicks that a click there costs

    def of_slots(self, slots: Array) -> Array:
        return np.where(slots == NOT_SHOWN, 1e-3, np.take(self.propensity, slots, mode="clip"))

    def steeper(self, errors: float = 1) -> ClickModel:
        """Return the model with this many standard errors more of position bias, or less, but never below none."""
        factors = np.arange(1.0, len(self.propensity) + 1) ** (-errors * self.slope_error)
        return replace(
            self, propensity=tuple(np.maximum.accumulate((factors * self.propensity).clip(max=1)[::-1])[::-1])
        )

    def discount(self, overlaps: Array) -> Array:
        """Return the factor on the clicks of a result that stands below one with this overlap."""
        return np.exp(hats(overlaps) @ self.interaction)

    def examination(self, docs: Ragged, ranks: Array, slots: Array, overlaps: Array | None) -> Array:
        """Return each candidate's examination when its list's `slots` are filled in the order of `ranks`."""
        found = self.of_slots(filled(docs, ranks, slots))
        if self.interaction and overlaps is not None:
            found *= self.discount(overlap.nearest_above(docs, overlaps, ranks))
        return found

    def log_appeal(self, scores: Array, overlaps: Array | None) -> Array:
        """Return each candidate's log appeal, up to a constant for each list, from the ranker's blended scores."""
        return self.scale * scores + (
            crowding(overlaps) @ self.crowding if self.crowding and overlaps is not None else 0
        )
