"""Boosted trees: LambdaMART, which is a baseline and half of the personal ranker's blend, and Poisson regression."""

from __future__ import annotations

from typing import NamedTuple

import lightgbm
import numpy as np

LEAST_LIKELIHOOD = 4  # that trees must add on held-out rows, in logarithms, to be believed
_REPEATABLE = {"deterministic": True, "force_row_wise": True, "verbose": -1}


class Lists(NamedTuple):
    features: np.ndarray  # (candidates, features)
    labels: np.ndarray  # whole numbers from 0
    lengths: np.ndarray
    offsets: np.ndarray | None = None  # added to the scores while training, such as the log propensity


def lambda_mart(
    train: Lists, validation: Lists | None, gains: list[float], seed: int, rounds: int = 200, rate: float = 0.08
) -> lightgbm.Booster:
    """Train LambdaMART, stopping early on `validation` if there is one. Smaller data gets smaller trees."""
    options = {
        "objective": "lambdarank",
        "label_gain": gains,
        "eval_at": [10],
        "learning_rate": rate,
        "num_leaves": int(np.clip(np.sqrt(len(train.lengths)) / 6, 8, 63)),
        "min_data_in_leaf": int(np.clip(len(train.labels) / 500, 10, 100)),
        "feature_fraction": 0.5,
        "lambda_l2": 10,
        "max_bin": 63,
        "seed": seed,
        **_REPEATABLE,
    }
    training, *check = (
        lightgbm.Dataset(
            d.features.astype(np.float32, copy=False), d.labels, group=d.lengths, init_score=d.offsets, params=options
        )
        for d in (train, validation)
        if d
    )
    stop = [lightgbm.early_stopping(40, verbose=False) for _ in check]
    return lightgbm.train(
        options, training, rounds, [each.set_reference(training) for each in check], callbacks=[*stop]
    )


def poisson(features: np.ndarray, counts: np.ndarray, exposure: np.ndarray, folds: np.ndarray, seed: int) -> str | None:
    """Fit small trees to the log of counts over exposure, up to a constant. `folds` numbers each row's fold from 0.

    Return them as LightGBM text, or None if cross-validation finds them no better than the constant.
    """
    options = {
        "objective": "poisson",
        "learning_rate": 0.1,
        "num_leaves": 4 if counts.sum() < 2000 else 8,
        "min_data_in_leaf": 40,
        "feature_fraction": 0.5,
        "lambda_l2": 10,
        "max_bin": 63,
        "seed": seed,
        **_REPEATABLE,
    }
    offset = np.log(exposure * counts.sum() / exposure.sum())
    rows = lightgbm.Dataset(features.astype(np.float32), counts, init_score=offset, params=options, free_raw_data=False)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    if len(splits) < 2:
        return None
    curve = lightgbm.cv(options, rows, 400, splits, callbacks=[lightgbm.early_stopping(25, verbose=False)])
    losses = np.array(curve["valid poisson-mean"])
    if (losses[0] - losses[-1]) * len(counts) < LEAST_LIKELIHOOD:
        return None
    return lightgbm.train(options, rows, len(losses)).model_to_string()
