"""Graded lists, the base ranker's order for them, and simulated clicks."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import fsspec
import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_svmlight_file

from slatewise.infra.arrays import Array, Ragged, offsets_of
from slatewise.infra.errors import BadInput
from slatewise.models import trees

FOLDS = 4
BATCH_BYTES = 64 << 20
ETA = {"plain": 0.3, "diverse": 0.0, "similar": 0.3}


@dataclass(frozen=True)
class Graded:
    """The documents of one LETOR file, with their grades grouped by query."""

    features: Array
    grades: Ragged

    def as_lists(self, rows: Array | None = None) -> trees.Lists:
        if rows is None:
            return trees.Lists(self.features, self.grades.values, self.grades.lengths)
        at = self.grades.having(np.arange(len(self.features))).take(rows)
        return trees.Lists(self.features[at.values], self.grades.values[at.values], at.lengths)


def _widened(features: Array, width: int) -> Array:
    return np.pad(features, ((0, 0), (0, width - features.shape[1]))) if features.shape[1] < width else features


def _read(path: str) -> tuple[Array, Ragged]:
    """Read a LETOR file in batches, since a parsed line takes three times the memory that it does as a dense row."""
    batches = []
    try:
        with fsspec.open(path, compression="infer") as file:
            while lines := file.readlines(BATCH_BYTES):
                sparse, *rest = load_svmlight_file(
                    io.BytesIO(b"".join(lines)), dtype=np.float32, zero_based=True, query_id=True
                )
                batches.append((sparse.toarray(), *rest))
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} cannot be read as LETOR lines, `grade qid:1 1:0.5 …`: {error}") from None
    grades, query = (np.concatenate([np.zeros(0, int), *(batch[at] for batch in batches)]) for at in (1, 2))
    if not len(grades) or len(query) != len(grades):
        raise BadInput(f"{path} is empty, or has lines with no qid.")
    width, order = max(batch[0].shape[1] for batch in batches), np.argsort(query, kind="stable")
    return np.vstack([_widened(batch[0], width) for batch in batches])[order], Ragged(
        np.maximum(grades[order], 0).astype(np.int32), offsets_of(np.unique(query, return_counts=True)[1])
    )


def read(paths: Sequence[str]) -> list[Graded]:
    """Read LETOR files to one width, with each feature scaled to the first file's range to weigh alike in distances."""
    sets = [_read(path) for path in paths]
    width = max(features.shape[1] for features, _ in sets)
    graded = [Graded(_widened(features, width), grades) for features, grades in sets]
    low, spread = graded[0].features.min(axis=0), np.ptp(graded[0].features, axis=0)
    for each in graded:
        np.divide(
            np.subtract(each.features, low, out=each.features), np.where(spread > 0, spread, 1), out=each.features
        )
    return graded


def base_scores(train: Graded, validation: Graded, test: Graded, seed: int) -> list[Array]:
    """Score each set by LambdaMART on the grades. A training list's scores come from trees that did not see it."""
    gains = [2.0**grade - 1 for grade in range(1 + max(each.grades.values.max() for each in (train, validation)))]
    whole = trees.lambda_mart(train.as_lists(), validation.as_lists(), gains, seed, 300, 0.05)
    fold, scores = (np.random.default_rng(seed).permutation(len(train.grades)) % FOLDS, np.zeros(len(train.features)))
    for each in np.unique(fold):
        rest, held = np.flatnonzero(fold != each), (fold == each)[train.grades.owner]
        booster = trees.lambda_mart(
            train.as_lists(rest if len(rest) else None), None, gains, seed, whole.best_iteration, 0.05
        )
        scores[held] = booster.predict(train.features[held])
    return [
        np.asarray(values) / (scores.std() or 1)
        for values in (scores, whole.predict(validation.features), whole.predict(test.features))
    ]


@dataclass(frozen=True)
class Shown:
    """One list in the base ranker's order."""

    features: Array
    base: Array
    relevant: Array
    distance: Array  # between every two, as a multiple of the median pair's
    looked: Array  # one uniform draw for each position

    def clicks(self, kind: str, order: Array | None = None) -> Array:
        """Simulate the clicks by position, with the list in this order. `relevant` and `looked` may hold many draws."""
        order = np.arange(len(self.base)) if order is None else order
        examined = self.looked < np.arange(1.0, len(order) + 1) ** -ETA[kind]
        relevant, clicked, near = self.relevant[..., order], np.zeros_like(examined), np.zeros_like(examined)
        if kind == "plain":
            return examined & relevant
        for at in np.flatnonzero(np.atleast_2d(examined & (relevant | (kind == "similar"))).any(axis=0)):
            wanted = relevant[..., at] & ~near[..., at] if kind == "diverse" else relevant[..., at] | near[..., at]
            clicked[..., at] = examined[..., at] & wanted
            near |= clicked[..., at, None] & (self.distance[order[at], order] < 1)
        return clicked


def shown(graded: Graded, base: Array, grade: int, random: np.random.Generator, least: int = 0) -> Iterator[Shown]:
    """Yield the lists that have something to click; then, until there are `least`, samples of their documents."""
    useful = np.flatnonzero((graded.grades.sum(graded.grades.values >= grade) > 0) & (graded.grades.lengths > 1))
    for number, row in enumerate(np.resize(random.permutation(useful), max(len(useful), least * bool(len(useful))))):
        at = np.arange(*graded.grades.offsets[row : row + 2])
        if number >= len(useful):
            at = random.permutation(at)[: max(random.integers(len(at) // 2, len(at) + 1), min(len(at), 4))]
        at = at[np.argsort(-base[at], kind="stable")]
        pairs = pdist(graded.features[at])
        distance = squareform(pairs / max(np.median(pairs), 1e-9)).astype(np.float32)
        yield Shown(graded.features[at], base[at], graded.grades.values[at] >= grade, distance, random.random(len(at)))
