"""Trains the models of what a click sells: its chance of becoming a purchase, and that purchase's value.

Clicks are plentiful and purchases are not, so a result's worth is its appeal, from the ranker, times these.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from slatewise.features.ranking.batches import PURCHASED
from slatewise.features.ranking.purchases import WINDOW
from slatewise.infra.arrays import Array, Arrays, mix, stacked
from slatewise.infra.clock import HOUR, SECOND
from slatewise.infra.errors import BadInput
from slatewise.infra.stream import Stream
from slatewise.models import trees
from slatewise.serving.ranking import RankingChoices
from slatewise.training.trainer import Trainer

LEAST_PURCHASES, LEAST_IF_ASKED = 200, 20
MOST_CLICKS, FOLDS = 300_000, 4
LEAST_ARRIVED = 0.02


def arrived(delays: Array, ages: Array) -> Array:
    """Return the share of purchases that have come by the end of each hour after their search.

    A purchase is logged only if its delay is within its search's age, which Lynden-Bell's estimator allows for.
    """
    hours = WINDOW // HOUR + 1
    delay, age = (np.clip(each // HOUR, 0, hours - 1).astype(int) for each in (delays, ages))
    at_delay, at_age = np.bincount(delay, minlength=hours), np.bincount(np.maximum(age, delay), minlength=hours)
    could_have = np.cumsum(at_delay) - np.cumsum(at_age) + at_age
    earlier = 1 - at_delay / np.maximum(could_have, 1)
    return np.append(np.cumprod(earlier[:0:-1])[::-1], 1)


def _clicks(rows: Stream) -> Arrays:
    """Return the clicked results of about `MOST_CLICKS` of these lists, each search's once."""

    def clicked(packs: list[Arrays]) -> Arrays:
        lists = stacked([{name: pack[name] for name in (*names, "times", "docs_lengths")} for pack in packs])
        at = lists["labels"] > 0
        return {name: lists[name][at] for name in names} | {
            "times": np.repeat(lists["times"], lists["docs_lengths"])[at]
        }

    names, parts, share = ("features", "labels", "values", "delays", "docs"), [], MOST_CLICKS / max(len(rows), 1)
    for at, part in enumerate(rows.batches(1000, clicked)):
        parts += [part] * (int(share * at) < int(share * (at + 1)))
    found = stacked(parts)
    # A search may be there twice, the second time as a slate would know it.
    place = np.arange(len(found["times"])) * (found["docs"] == 0)
    once = np.unique(mix(mix(found["times"], found["docs"]), place), return_index=True)[1]
    return {name: values[once] for name, values in found.items()}


def with_objective(trainer: Trainer, choices: RankingChoices, rows: Stream) -> RankingChoices:
    """Train and store the models of sales, and return the choices with those models and the objective."""
    asked, notes = trainer.settings.objective, trainer.plan.notes
    if not trainer.model().files().space.attributes.has_purchases or not len(rows):
        return choices
    clicks = _clicks(rows)
    bought, ages = clicks["labels"] == PURCHASED, trainer.plan.until - clicks["times"]
    valued, folds = clicks["values"] > 0, (mix(clicks["times"], 1) >> 32) % FOLDS
    if asked == "revenue" and bought.any() and not valued.any():
        raise BadInput('objective = "revenue", but no purchase has a `value`. Name its column, or choose purchases.')
    if bought.sum() < (LEAST_IF_ASKED if asked in ("purchases", "revenue") else LEAST_PURCHASES):
        if asked != "clicks":
            notes["objective"] = f"Clicks, since {bought.sum():,} purchases are too few to learn from."
        return choices

    curve = arrived(SECOND * clicks["delays"][bought], ages[bought])
    exposure = np.maximum(curve.take((ages // HOUR).astype(int), mode="clip"), LEAST_ARRIVED)
    fitted = {"conversion": trees.poisson(clicks["features"], 1.0 * bought, exposure, folds, trainer.settings.seed)}
    if valued.any():
        values = np.minimum(clicks["values"][valued], np.quantile(clicks["values"][valued], 0.99))
        fitted["value"] = trees.poisson(
            clicks["features"][valued],
            values / values.mean(),
            np.ones(len(values)),
            folds[valued],
            trainer.settings.seed,
        )
    models = {name: text for name, text in fitted.items() if text}
    for name, text in models.items():
        (trainer.folder / f"{name}.txt").write(text.encode())
    objective = "purchases" if asked == "auto" else asked
    if objective != "clicks":
        notes["objective"] = f"{objective.capitalize()}, learned from {bought.sum():,} purchases."
        notes["objective"] += " Every click seems to sell alike, so it ranks as for clicks." * (
            not {"conversion", asked == "revenue" and "value"} & {*models}
        )
        if (late := 1 - curve[24]) > 0.05:
            notes["objective"] += f" {late:.0%} of them came over a day after the search."
    return replace(
        choices,
        objective=objective,
        sales=list(models),
        purchase_rate=float(bought.sum() / exposure.sum()),
        purchase_value=float(clicks["values"][bought].mean()),
        arrived=curve.round(2).tolist(),
    )
