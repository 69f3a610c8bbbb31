"""Fits the ranker's blend and the click model to held-out clicks, by conditional logit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from slatewise.features.ranking import overlap
from slatewise.infra.arrays import Array, Ragged, largest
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


def with_list_effects(
    model: ClickModel, docs: Ragged, overlaps: Array, slots: Array, clicked: Array, scores: Array
) -> ClickModel:
    """Add the effect of similar results above, if the clicks clearly show one."""
    offset, above = np.log(model.of_slots(slots)), overlap.nearest_above(docs, overlaps, docs.ranks(-slots.astype(int)))
    order_free, knots = np.column_stack([scores, crowding(overlaps)]), hats(above).shape[1]
    signals = np.column_stack([order_free, hats(above)])
    _, without = conditional_logit(docs, order_free, offset, 1.0 * clicked, np.eye(1 + knots)[0], EFFECT_SPREAD)
    weights, likelihood = conditional_logit(
        docs, signals, offset, 1.0 * clicked, np.eye(1 + 2 * knots)[0], EFFECT_SPREAD
    )
    scale, *rest = weights.tolist()
    if likelihood - without < LEAST_LIKELIHOOD or np.abs(rest[knots:]).max() < LEAST_EFFECT:
        return model
    return replace(model, scale=scale, crowding=tuple(rest[:knots]), interaction=tuple(rest[knots:]))
