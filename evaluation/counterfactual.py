"""A doubly robust estimate of the clicks that logged lists would have got in another order.

The click model shares each list's clicks among its results. What each result really got, beyond that share, is added
with the inverse of its examination as weight. So the estimate is unbiased for a result whose examination is right and
above the floor, and for any other whose share is right. A list with no click adds nothing under any order.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from slatewise.features.ranking import overlap
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Ragged, largest
from slatewise.serving.click_model import ClickModel, filled

# The least examination that a weight is taken from. Figures that are reported need little bias, and choices between
# close options on a small sample need little variance.
REPORTING_FLOOR, CHOOSING_FLOOR = 0.05, 0.3


@dataclass(frozen=True)
class Estimator:
    """Some logged lists, and the clicks that each would get in any order."""

    model: ClickModel
    catalogue: Catalogue
    docs: Ragged  # of catalogue rows
    slots: Array  # where each candidate was shown
    clicked: Array  # or purchased, or the revenue, to estimate that
    scores: Array  # the ranker's blend
    worth: Array | float = 0  # the log of what a click on each candidate counts for in `merit`

    @cached_property
    def overlaps(self) -> Array | None:
        return overlap.others(self.docs, self.catalogue) if self.model.interaction else None

    def having(self, **changes: Any) -> Estimator:
        """Return the same lists with other outcomes or propensities, without comparing their results again."""
        other = replace(self, **changes)
        vars(other)["overlaps"] = self.overlaps
        return other

    @cached_property
    def _residuals(self) -> tuple[Array, Array, Array]:
        """Each candidate's appeal by the model, the clicks that it got beyond that, and its examination."""
        docs, log_appeal = self.docs, self.model.log_appeal(self.scores, self.overlaps)
        examined = self.model.examination(docs, docs.ranks(-self.slots.astype(int)), self.slots, self.overlaps)
        appeal = np.exp(log_appeal - largest(docs.owner, log_appeal, len(docs), -np.inf)[docs.owner])
        appeal *= (docs.sum(self.clicked) / docs.sum(examined * appeal))[docs.owner]
        return appeal, self.clicked - examined * appeal, examined

    def appeal(self, floor: float) -> Array:
        """Return the estimate of each candidate's clicks, had it surely been examined."""
        modelled, residual, examined = self._residuals
        return modelled + residual / np.maximum(examined, floor)

    def clicks(self, ranks: Array) -> Array:
        """Return the estimate of each list's clicks in this order, less those that earlier clicks would displace."""
        examined = self.model.examination(self.docs, ranks, self.slots, self.overlaps)
        new, shown = (
            np.take(self.model.displaced or (0,), slots, mode="clip")
            for slots in (filled(self.docs, ranks, self.slots), self.slots)
        )
        return self.docs.sum(self.appeal(REPORTING_FLOOR) * (examined - new + shown))

    def merit(self, ranks: Array, floor: float = CHOOSING_FLOOR) -> Array:
        """Return the clicks of readers who go on after a click, and tire at least as fast as 1 / √position.

        Where people read a whole list, every order gets the same clicks, but the best results should still come first.
        """
        positions = np.arange(1.0, 101)
        tiring = np.minimum(self.model.of_slots(np.arange(100)), positions**-0.5)
        slots = np.where(self.docs.sum(self.slots)[self.docs.owner] > 0, self.slots, self.docs.place.clip(0, 99))
        examined = replace(self.model, propensity=tuple(tiring)).examination(self.docs, ranks, slots, self.overlaps)
        return self.docs.sum(self.appeal(floor) * examined * np.exp(self.worth))
