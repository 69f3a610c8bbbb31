"""Simple orders that need no training: the rivals of the personal ranker, and parts of its blend."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from slatewise.infra.arrays import Array, Arrays, Ragged

Feature = Callable[[str], Array]  # each candidate's value of a named feature
PRIOR_CLICKS = 1.0


def logged(lists: Arrays) -> Array:
    """Return scores that keep the engine's order."""
    return -np.log1p(Ragged.load(lists, "docs").place)


def borda(lists: Arrays, preference: Array) -> Array:
    """Merge an order with the logged one; the new order wins ties."""
    docs = Ragged.load(lists, "docs")
    return -np.log1p(docs.ranks(-1.001 * docs.ranks(preference) - docs.place))


def pclick(lists: Arrays, feature: Feature, propensity: tuple[float, ...]) -> Array:
    """Return P-Click's scores: the engine's order merged with the user's clicks under this query."""
    return borda(lists, feature("own_query_doc_clicks_share"))


def own_clicks(lists: Arrays, feature: Feature, propensity: tuple[float, ...]) -> Array:
    """Put first what the user has clicked under this query, and then what they have clicked under any."""
    return 4 * feature("own_query_doc_clicks") + feature("own_clicks")


def _clicks_over_expected(lists: Arrays, feature: Feature, bias: float) -> Array:
    """Return the log of each result's clicks, over those that its list's mean rate would give it.

    The clicks are those under this query, or under any if nothing in the list has been shown for it. The counters hold
    impressions, and impressions weighted by 1 / position. `bias` is the share of the second in a result's exposure.
    """
    docs = Ragged.load(lists, "docs")
    known = docs.sum(feature("pair_shown"))[docs.owner] > 0
    counters = ([feature(f"{key}_{name}") for name in ("clicks", "shown", "click_lift")] for key in ("pair", "doc"))
    logs = np.where(known, *counters)
    logs[2] = logs[0] - logs[2]
    clicks, shown, expected = np.expm1(logs)
    exposure = bias * 2 * np.maximum(expected, 0) + (1 - bias) * shown
    usual = (docs.sum(clicks) + 0.2) / (docs.sum(exposure) + 1)
    return np.log((clicks + PRIOR_CLICKS) / (usual[docs.owner] * exposure + PRIOR_CLICKS))


def click_rate(lists: Arrays, feature: Feature, propensity: tuple[float, ...]) -> Array:
    """Order by everyone's clicks for each time that a result was shown."""
    return _clicks_over_expected(lists, feature, 0)


def corrected_click_rate(lists: Arrays, feature: Feature, propensity: tuple[float, ...]) -> Array:
    """Order by everyone's clicks for each time that a result was examined."""
    return _clicks_over_expected(lists, feature, _bias(propensity))


@lru_cache(maxsize=8)
def _bias(propensity: tuple[float, ...]) -> float:
    reciprocal, top = 1 / np.arange(1, 11), np.take(propensity, np.arange(10), mode="clip")
    return float(np.clip((1 - top) @ (1 - reciprocal) / np.sum((1 - reciprocal) ** 2), 0, 1))


RIVALS = {each.__name__: each for each in (pclick, own_clicks, click_rate, corrected_click_rate)}
