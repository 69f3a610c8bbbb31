"""Chooses on validation what a release ranks by: the blend, a simple rival, or the engine's own order."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slatewise.evaluation.counterfactual import Estimator
from slatewise.features.ranking import batches
from slatewise.infra.arrays import Array, Arrays, Ragged
from slatewise.serving import signals
from slatewise.serving.ranking import Ranking
from slatewise.training.click_model import conditional_logit

LEAST_CLEAR = 2  # standard errors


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


def fit_blend(lists: Arrays, ranking: Ranking, trained: bool) -> tuple[dict[str, float], Array]:
    """Return the weight of each signal in the personal ranker's score, and that score."""
    docs, model = Ragged.load(lists, "docs"), ranking.choices.click_model
    names = [*("network", "trees") * trained, "logged", "corrected_click_rate", "own_clicks"]
    parts = np.column_stack([ranking.signal(lists, name) for name in names])
    prior = np.array([{"network": 0.7, "trees": 0.3}.get(name, 0) for name in names])
    offset = np.log(model.of_slots(lists["slots"]))
    weights, _ = conditional_logit(docs, parts, offset, batches.GAINS[lists["labels"]], prior)
    return dict(zip(names, weights.tolist(), strict=True)), parts @ weights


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
