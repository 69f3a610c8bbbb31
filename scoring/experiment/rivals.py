"""What Seq2Slate is compared with, and the inputs that it shares with the strongest of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import lightgbm
import numpy as np

from features.kernel.arrays import Array, Arrays, Ragged, stacked
from models import trees
from scoring.experiment.lists import Shown

HEAD = 20
ABOVE_FEATURES = 14
Orderer = Callable[[Sequence[Shown]], list[Array]]


def above(shown: Shown, order: Array | None = None) -> Array:
    """For the head of a list: the base score and rank, and the distances to the items above."""
    order = np.arange(min(HEAD, len(shown.base))) if order is None else order
    distance, base, size = shown.distance[np.ix_(order, order)], shown.base[order], len(order)
    earlier = np.tri(size, k=-1, dtype=bool)
    similar, appeal = earlier & (distance < 1), 1 / (1 + np.exp(-base))
    to_top = np.where(earlier[:, :3], distance[:, :3], 2) if size >= 3 else np.full((size, 3), 2)
    columns = [
        base,
        base - base.max(),
        np.log1p(np.arange(size)),
        np.full(size, np.log(len(shown.base))),
        np.log1p(similar.sum(axis=1)),
        np.log1p(similar @ appeal),
    ]
    return np.column_stack(
        [*columns, np.where(earlier, distance, 2).min(axis=1), distance.mean(axis=1), to_top, to_top < 1]
    ).astype(np.float32)


def with_tail(shown: Shown, head: Array) -> Array:
    return np.concatenate([head, np.arange(len(head), len(shown.base))])


def mmr(diversity: float) -> Orderer:
    def order(shown: Shown) -> Array:
        size = min(HEAD, len(shown.base))
        scores, nearest, placed = shown.base[:size].copy(), np.zeros(size), []
        for _ in range(size):
            placed.append(int((scores - diversity * nearest).argmax()))
            scores[placed[-1]] = -np.inf
            nearest = np.maximum(nearest, 2 - shown.distance[placed[-1], :size])
        return with_tail(shown, np.array(placed))

    return lambda lists: list(map(order, lists))


def lambda_mart_above(train: Arrays, valid: Arrays, seed: int) -> Orderer:
    """Trained on the clicks, from Seq2Slate's rows; validation says whether the raw features help it."""

    def trained(width: int) -> lightgbm.Booster:
        fit, check = (
            trees.Lists(rows["features"][:, :width], rows["clicks"].astype(int), rows["clicks_lengths"])
            for rows in (train, valid)
        )
        return trees.lambda_mart(fit, check, [0, 1], seed, 300, 0.05)

    booster = max(
        map(trained, (ABOVE_FEATURES, train["features"].shape[1])),
        key=lambda each: each.best_score["valid_0"]["ndcg@10"],
    )

    def order(lists: Sequence[Shown]) -> list[Array]:
        rows = stacked([row(shown) for shown in lists])
        scores = Ragged.load(rows, "clicks").having(
            np.asarray(booster.predict(rows["features"][:, : booster.num_feature()]))
        )
        return [with_tail(shown, np.argsort(-scores[at], kind="stable")) for at, shown in enumerate(lists)]

    return order


def row(shown: Shown, clicks: Array | None = None, order: Array | None = None) -> Arrays:
    """The head of one list as arrays. With `order` it is shuffled, and nothing tells its base order."""
    size = min(HEAD, len(shown.base))
    place = np.arange(size) if order is None else order
    blind = (
        shown if order is None else Shown(shown.features, 0 * shown.base, shown.relevant, shown.distance, shown.looked)
    )
    return {
        "features": np.hstack([above(blind, place), shown.features[place]]).astype(np.float16),
        "distance": np.pad(shown.distance[np.ix_(place, place)], ((0, 0), (0, HEAD - size))).astype(np.float16),
        "place": place.astype(np.int16),
        "clicks": np.zeros(size, bool) if clicks is None else clicks[place],
        "clicks_lengths": np.array([size], np.int32),
    }
