"""How often the gate refuses a release that is as good as the live one, and passes one that loses 3% of clicks.

python -m benchmarks.gate [--searches 50000] [--samples 200]

A night on a million searches tests on 50,000. Each release orders the simulated shop's lists by true appeal plus noise
of its own. The log is made of the live release's lists, with no control arm, and each sample draws its clicks anew.
"""

from __future__ import annotations

import click
import numpy as np
from scipy.optimize import brentq

from slatewise.evaluation import gate
from slatewise.evaluation.counterfactual import REPORTING_FLOOR, Estimator
from slatewise.evaluation.figures import GROUPS, resampled
from slatewise.evaluation.results import Evaluation, Paths, RankingResult
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Ragged
from slatewise.serving.click_model import ClickModel
from slatewise.simulator.shop import RESULTS, Shop

LIVE_NOISE, SHARED = 0.8, 0.7  # in log appeal; and the correlation of two releases' noise


def refusals(searches: int, samples: int, loss: float) -> float:
    """Return the share of samples in which the gate refuses a release that truly loses this share of clicks."""
    shop, random = Shop(1_000_000, without=frozenset({"near-copies"})), np.random.default_rng(0)
    visits = shop.visits(np.arange(shop.searches - searches, shop.searches))
    appeal = shop.click_chances(visits, shop.engine(visits)) / shop.propensity
    docs = Ragged(np.zeros(appeal.size, np.int32), np.arange(searches + 1) * RESULTS)
    appeal, group = appeal.ravel(), visits.user % GROUPS

    def releases() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the live release's ranks, the candidate's, and the candidate's scores."""
        common, own = random.standard_normal((2, len(appeal)))
        live, noise = docs.ranks(np.log(appeal) + LIVE_NOISE * common), SHARED * common + (1 - SHARED**2) ** 0.5 * own

        def miss(size: float) -> float:
            ours = docs.ranks(np.log(appeal) + size * noise)
            return appeal @ shop.propensity[ours] / (appeal @ shop.propensity[live]) - 1 + loss

        scores = np.log(appeal) + brentq(miss, 0, 5, xtol=1e-3) * noise
        return live, docs.ranks(scores), scores

    paths, refused = {path: releases() for path in ("tables", "scorer")}, 0
    for _ in range(samples):
        # The estimate of position bias is off by its own amount in each sample.
        model, gains = ClickModel(tuple(shop.propensity ** random.normal(1, 0.05)), slope_error=0.03).steeper(), {}
        for path, (live, ours, scores) in paths.items():
            clicked = random.random(len(appeal)) < appeal * shop.propensity[live]
            estimator = Estimator(model, Catalogue.blank(), docs, live, clicked, scores / 2)
            new, old = (np.bincount(group, estimator.merit(ranks, REPORTING_FLOOR)) for ranks in (ours, live))
            gains[path] = resampled(new - old, np.bincount(group, docs.sum(clicked) > 0), old)
        # A loss is planted in one path, and the other must not be needed to find it.
        judged = Paths(**gains) if not loss else Paths(tables=gains["tables"])
        refused += bool(gate.objections(Evaluation(ranking=RankingResult(against_live_release=judged))))
    return refused / samples


@click.command(help=__doc__)
@click.option("--searches", default=50_000)
@click.option("--samples", default=200)
def main(searches: int, samples: int) -> None:
    print(f"refuses an equal release: {refusals(searches, samples, 0):.1%}")
    print(f"passes one that loses 3% of clicks: {1 - refusals(searches, samples, 0.03):.1%}")


if __name__ == "__main__":
    main()
