"""LambdaMART: the strongest baseline, and half of the personal ranker's blend."""

from __future__ import annotations

from typing import NamedTuple

import lightgbm
import numpy as np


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
        "deterministic": True,
        "force_row_wise": True,
        "verbose": -1,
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
