"""Chooses on validation what a release ranks by: the blend, a simple rival, or the engine's own order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from slatewise.evaluation.counterfactual import Estimator
from slatewise.features.ranking import batches
from slatewise.features.ranking.spark.training_rows import SMALL_LOG
from slatewise.infra.arrays import Array, Arrays, Ragged
from slatewise.serving import signals
from slatewise.serving.ranking import HOPS, SEQUENCE, Ranking
from slatewise.training.click_model import BLEND_SPREAD, conditional_logit

LEAST_CLEAR = 2  # standard errors
LEAST_ADDED = 0.004  # log likelihood for each list, that signals must add to be worth their time in serving
LINEAR_SPREAD = 0.1  # the prior deviation of each weight


@dataclass(frozen=True)
class Validation:
    """Held-out lists, and the estimate of what any order of them would gain."""

    estimator: Estimator
    counted: Array  # the lists whose engine order is known, which a shuffled one's is not
    pinned: Array  # the candidates that hold their place

    @classmethod
    def of(cls, lists: Arrays, ranking: Ranking) -> Validation:
        docs = Ragged.load(lists, "docs")
        estimator = Estimator(
            ranking.choices.click_model,
            ranking.catalogue,
            docs,
            lists["slots"],
            lists["labels"] > 0,
            ranking.blend(lists),
            ranking.worth(lists),
        )
        ordered = ranking.feature(lists, "shuffled")[docs.offsets[:-1]] == 0
        pinned = ranking.feature(lists, "pinned") if "pinned" in ranking.choices.features else 0 * docs.values
        return cls(estimator, ordered if ordered.any() else ~ordered, pinned > 0)

    def _ranks(self, scores: Array) -> Array:
        docs, free = self.estimator.docs, ~self.pinned
        places, ranks = docs.having(docs.place).where(free), docs.place.copy()
        ranks[free] = places.values[places.offsets[places.owner] + places.ranks(scores[free])]
        return ranks

    def gain(self, scores: Array, over: Array) -> tuple[float, float]:
        """Return the relative gain of one order over another, and its standard error."""
        ours, theirs = (self.estimator.merit(self._ranks(each))[self.counted] for each in (scores, over))
        return float((ours - theirs).sum() / theirs.sum()), float(
            np.std(ours - theirs) * len(ours) ** 0.5 / theirs.sum()
        )


def fit_linear(lists: Arrays, ranking: Ranking) -> list[float]:
    """Return the weights of a linear ranker. Held near zero, they learn more from a small log than a network can."""
    docs, features = Ragged.load(lists, "docs"), lists["features"].astype(np.float64)
    offset, gains = np.log(ranking.choices.click_model.of_slots(lists["slots"])), batches.GAINS[lists["labels"]]
    return list(
        conditional_logit(docs, features, offset, gains, np.zeros(features.shape[1]), LINEAR_SPREAD)[0].tolist()
    )


class Blend(NamedTuple):
    weights: dict[str, float]
    scores: Array
    without_items: dict[str, float]


def fit_blend(lists: Arrays, ranking: Ranking, trained: bool, linear: float = 0) -> Blend:
    """Weigh the signals of the personal ranker's score. Those of the items are kept only where they clearly add to it.

    `linear` is the share that the linear ranker is expected to have. The smaller the log, the larger that is, and the
    less its few held-out lists may move the weights.
    """
    docs, model = Ragged.load(lists, "docs"), ranking.choices.click_model
    names = [
        *("network", "trees") * trained,
        *["linear"] * bool(linear),
        "logged",
        "corrected_click_rate",
        "own_clicks",
    ]
    optional = [SEQUENCE, HOPS] if trained and ranking.items else []
    every = [*names, *chain(*optional)]
    parts = dict(zip(every, ranking.signals(lists, every), strict=True))
    expected = {"network": 0.7 * (1 - linear), "trees": 0.3 * (1 - linear), "linear": linear}
    offset, gains = np.log(model.of_slots(lists["slots"])), batches.GAINS[lists["labels"]]

    def fitted(names: list[str]) -> tuple[dict[str, float], float]:
        columns, prior = np.column_stack([parts[name] for name in names]), [expected.get(name, 0) for name in names]
        weights, likelihood = conditional_logit(
            docs, columns, offset, gains, np.array(prior), BLEND_SPREAD * (1 - linear)
        )
        return dict(zip(names, weights.tolist(), strict=True)), likelihood

    blend, best = fitted(names)
    without_items = blend
    for more in optional:
        wider, likelihood = fitted([*blend, *more])
        if likelihood - best > LEAST_ADDED * max(len(docs), 1000):
            blend, best = wider, likelihood
    return Blend(blend, sum((weight * parts[name] for name, weight in blend.items()), 0 * offset), without_items)


def choose_ranker(
    lists: Arrays, ranking: Ranking, validation: Validation, trained: bool
) -> tuple[str, dict[str, float]]:
    """Return the order that gains most among those that clearly beat the engine's, and each option's gain."""
    options = {"personal": validation.estimator.scores} if trained else {}
    options |= {name: ranking.signal(lists, name) for name in signals.RIVALS}
    worth = validation.estimator.worth
    gains = {name: validation.gain(scores + worth, signals.logged(lists)) for name, scores in options.items()}
    clear = [name for name, (gain, error) in gains.items() if gain > LEAST_CLEAR * error]
    return max(clear, key=lambda name: gains[name][0], default="logged"), {
        name: gain for name, (gain, _) in gains.items()
    }


def choose_for_server(held_out: Arrays, ranking: Ranking, trained: bool, earlier: Arrays | None) -> dict[str, Any]:
    """Return the choices for lists that know every click before them. `earlier` are a small log's training lists."""

    def having(**choices: Any) -> Ranking:
        return replace(ranking, choices=replace(ranking.choices, **choices))

    share = 1 - (len(earlier["docs_lengths"]) / SMALL_LOG) ** 2 if earlier else 0
    found: dict[str, Any] = {"linear": fit_linear(earlier, ranking)} if earlier else {}
    found["blend"] = fit_blend(held_out, having(**found), trained, share).weights
    validation = Validation.of(held_out, ranking := having(**found))
    chosen = choose_ranker(held_out, ranking, validation, trained)[0]
    if earlier:
        if chosen == "logged":  # the simple orders learn nothing, so all lists may judge them
            chosen = choose_ranker(earlier, ranking, Validation.of(earlier, ranking), False)[0]
        found["linear"] = fit_linear(batches.join([earlier, held_out]), ranking)
    if chosen in signals.RIVALS and trained:  # the blend holds such orders, so one must beat it clearly
        worth = validation.estimator.worth
        lead, error = validation.gain(ranking.signal(held_out, chosen) + worth, validation.estimator.scores + worth)
        chosen = chosen if lead > LEAST_CLEAR * error else "personal"
    return found | {"ranker": chosen}
