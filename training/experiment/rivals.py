"""The baselines that Seq2Slate is compared with, and the inputs that it shares with the strongest of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import lightgbm
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from slatewise.infra.arrays import Array, Arrays, Ragged, stacked
from slatewise.models import trees
from slatewise.training.experiment.lists import Shown

HEAD = 20
DRAWS = 500
ABOVE_FEATURES = 18
# The columns of `above` that are made with the simulator's own threshold of similarity, or with its click model.
AIDS = [4, 5, *range(11, ABOVE_FEATURES)]
Orderer = Callable[[Sequence[Shown]], list[Array]]


def _unlike_any_taken(chance: Array, similar: Array) -> Array:
    """Return each item's chance that nothing similar above it was taken, if a fresh item is taken with `chance`."""
    fresh = np.ones_like(chance)
    for at in range(chance.shape[1] - 1):
        fresh[:, at + 1 :] *= 1 - (chance[:, at] * fresh[:, at])[:, None] * similar[at + 1 :, at]
    return fresh


def above(shown: Shown, order: Array | None = None) -> Array:
    """Return features for the head of a list: the base score and rank, and the distances to the items above."""
    order = np.arange(min(HEAD, len(shown.base))) if order is None else order
    distance, base, size = shown.distance[np.ix_(order, order)], shown.base[order], len(order)
    earlier = np.tri(size, k=-1, dtype=bool)
    similar, appeal = earlier & (distance < 1), expit(base)
    to_top = np.where(earlier[:, :3], distance[:, :3], 2) if size >= 3 else np.full((size, 3), 2)
    columns = [
        base,
        base - base.max(),
        np.log1p(np.arange(size)),
        np.full(size, np.log(len(shown.base))),
        np.log1p(similar.sum(axis=1)),
        np.log1p(similar @ appeal),
    ]
    # Each item's chance of being the first of its kind to appeal, for a sparing reader and for an eager one.
    chance = expit(0.8 * base + np.array([[-1.2], [-0.2]]))
    fresh = _unlike_any_taken(chance, similar)
    columns += [np.where(earlier, distance, 2).min(axis=1), distance.mean(axis=1), to_top, to_top < 1]
    return np.column_stack([*columns, np.log(fresh.T + 0.02), np.log((fresh * chance).T + 0.005) + 2]).astype(
        np.float32
    )


def with_tail(shown: Shown, head: Array) -> Array:
    """Return the order `head`, followed by the rest of the list in the base order."""
    return np.concatenate([head, np.arange(len(head), len(shown.base))])


def mmr(diversity: float) -> Orderer:
    """Return a ranker by maximal marginal relevance, with this weight on diversity."""

    def order(shown: Shown) -> Array:
        size = min(HEAD, len(shown.base))
        scores, nearest, placed = shown.base[:size].copy(), np.zeros(size), []
        for _ in range(size):
            placed.append(int((scores - diversity * nearest).argmax()))
            scores[placed[-1]] = -np.inf
            nearest = np.maximum(nearest, 2 - shown.distance[placed[-1], :size])
        return with_tail(shown, np.array(placed))

    return lambda lists: list(map(order, lists))


def lambda_mart_above(train: Arrays, validation: Arrays, seed: int) -> Orderer:
    """Train LambdaMART on the clicks, from Seq2Slate's rows. Validation says whether the raw features help it."""

    def trained(width: int) -> lightgbm.Booster:
        train_lists, validation_lists = (
            trees.Lists(rows["features"][:, :width], rows["clicks"].astype(int), rows["clicks_lengths"])
            for rows in (train, validation)
        )
        return trees.lambda_mart(train_lists, validation_lists, [0, 1], seed, 300, 0.05)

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


def informed(train: Iterable[Shown], kind: str, seed: int) -> Orderer:
    """Return an oracle that knows the true training grades and the click model, to show how much there is to gain.

    It draws each item's relevance from a model of the grades, simulates the clicks, and sorts by their mean worth.
    """

    def evidence(shown: Shown) -> Array:
        base, size = shown.base, len(shown.base)
        columns = [base, base - base.max(), base - base.mean(), np.log1p(np.arange(size)), np.full(size, np.log(size))]
        return np.column_stack([*columns, shown.distance.mean(axis=1), shown.features])

    rows = [(evidence(each), each.relevant, np.full(len(each.base), 10 / len(each.base))) for each in train]
    features, relevant, weights = map(np.concatenate, zip(*rows, strict=True))
    features, relevant = np.vstack([features, features[:1]]), np.append(relevant, ~relevant[0])  # both classes
    model = LogisticRegression(C=0.3, max_iter=300).fit(features, relevant, np.append(weights, 0.01))

    def order(shown: Shown) -> Array:
        random, size = np.random.default_rng(seed), len(shown.base)
        odds = 1.1 * model.decision_function(evidence(shown)) + 0.8 * random.standard_normal((DRAWS, 1))
        drawn = replace(shown, relevant=random.random((DRAWS, size)) < expit(odds), looked=random.random((DRAWS, size)))
        clicks, ideal = drawn.clicks(kind), np.append(1, np.cumsum(1 / np.log2(np.arange(2, size + 2))))
        return np.argsort(-(clicks / ideal[np.minimum(clicks.sum(axis=1), 10), None]).mean(axis=0), kind="stable")

    return lambda lists: list(map(order, lists))


def row(shown: Shown, clicks: Array | None = None, order: Array | None = None) -> Arrays:
    """Return the head of one list as arrays. With `order` it is shuffled, and nothing reveals its base order."""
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
