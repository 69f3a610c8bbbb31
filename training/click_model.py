"""Fits the ranker's blend and the click model to held-out clicks, by conditional logit."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from slatewise.features.ranking import overlap
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, Ragged, largest
from slatewise.serving.click_model import ClickModel, crowding, hats

BLEND_SPREAD, EFFECT_SPREAD = 0.15, 1.5  # prior deviations of the weights
# A list effect is believed if it adds this much log likelihood, and changes some result's clicks by this much.
LEAST_LIKELIHOOD, LEAST_EFFECT = 15, 0.3


def conditional_logit(
    docs: Ragged, signals: Array, offset: Array, gains: Array, prior: Array, spread: float = BLEND_SPREAD
) -> tuple[Array, float]:
    """Return the weights under which the clicks of each list are likeliest to fall where they did, and that likelihood.

    Each candidate draws clicks in proportion to `exp(signals @ weights + offset)`. The weights are pulled to `prior`.
    """
    totals = docs.sum(gains)[docs.owner]

    def cost(weights: Array) -> tuple[float, Array]:
        logits = signals @ weights + offset
        logits -= largest(docs.owner, logits, len(docs), -np.inf)[docs.owner]
        logits -= np.log(np.bincount(docs.owner, np.exp(logits)))[docs.owner]
        away = (weights - prior) / spread
        return away @ away / 2 - gains @ logits, away / spread - (gains - totals * np.exp(logits)) @ signals

    found = minimize(cost, prior, jac=True, method="BFGS", options={"gtol": 1e-3})
    return found.x.round(4), -float(found.fun)


class Clicks(NamedTuple):
    """Logged lists, as the click model is fitted to them."""

    docs: Ragged
    overlaps: Array
    slots: Array
    clicked: Array

    @classmethod
    def of(cls, lists: Arrays, catalogue: Catalogue) -> Clicks:
        docs = Ragged.load(lists, "docs")
        return cls(docs, overlap.others(docs, catalogue), lists["slots"], 1.0 * (lists["labels"] > 0))

    def above(self) -> Array:
        """Return, at each knot, how near each result is to the most similar one that was shown above it."""
        return hats(overlap.nearest_above(self.docs, self.overlaps, self.docs.ranks(-self.slots.astype(int))))

    def fit(self, model: ClickModel, *signals: Array, offset: Array | float = 0) -> tuple[list[float], float]:
        """Return the weights of these signals, and their likelihood. The first signal's is expected to be 1."""
        columns, offset = np.column_stack(signals), offset + np.log(model.of_slots(self.slots))
        prior = np.eye(columns.shape[1])[0]
        weights, likelihood = conditional_logit(self.docs, columns, offset, self.clicked, prior, EFFECT_SPREAD)
        return weights.tolist(), likelihood


def with_list_effects(model: ClickModel, held_out: Clicks, scores: Array, more: Clicks) -> ClickModel:
    """Add the effect of similar results above, if the held-out clicks clearly show one beyond the ranker's scores.

    The scores absorb part of that effect, so its size is measured without them, on `more` lists.
    """
    crowded, above = crowding(held_out.overlaps), held_out.above()
    (weights, likelihood), knots = held_out.fit(model, scores, crowded, above), above.shape[1]
    without = held_out.fit(model, scores, crowded)[1]
    if likelihood - without < LEAST_LIKELIHOOD or np.abs(weights[-knots:]).max() < LEAST_EFFECT:
        return model
    interaction = more.fit(model, -np.log1p(more.docs.place), crowding(more.overlaps), more.above())[0][-knots:]
    scale, *rest = held_out.fit(model, scores, crowded, offset=above @ interaction)[0]
    return replace(model, scale=scale, crowding=tuple(rest), interaction=tuple(interaction))
