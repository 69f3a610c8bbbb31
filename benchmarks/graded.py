"""A simulated log like a hardware shop's: many rare queries, graded products, and no personal taste."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from slatewise.infra.clock import DAY

RESULTS, FIRST_DAY = 8, 20_454


@dataclass(frozen=True)
class GradedLog:
    """With `cascade`, people read down the list and may stop after a click, which no position-based model describes."""

    searches: int
    days: int
    seed: int
    cascade: bool = False

    @cached_property
    def grades(self) -> np.ndarray:
        """The grade of each query's products, from 0 to 1."""
        return np.random.default_rng([self.seed, 0]).beta(2, 1.2, (self.searches // 8, RESULTS))

    def click_chances(self, queries: np.ndarray, orders: np.ndarray) -> np.ndarray:
        appeal = 0.02 + 0.5 * self.grades[queries[:, None], orders] ** 3
        if not self.cascade:
            return appeal / np.arange(1, RESULTS + 1)
        return appeal * np.cumprod(
            np.pad(0.8 * (1 - 0.6 * appeal[:, :-1]), ((0, 0), (1, 0)), constant_values=1), axis=1
        )

    def rows(self) -> pd.DataFrame:
        """Return the log in the `searches` format. The engine sees grades dimly, and its order varies a little."""
        random, count = np.random.default_rng([self.seed, 1]), len(self.grades)
        queries = (count * random.random(self.searches) ** 3).astype(int)
        scores = (self.grades + random.normal(0, 0.5, self.grades.shape))[queries]
        orders = np.argsort(-scores - random.normal(0, 0.15, scores.shape), axis=1)
        if self.cascade:
            clicked = random.random(orders.shape) < 0.02 + 0.5 * self.grades[queries[:, None], orders] ** 3
            stops = (random.random(orders.shape) > 0.8) | (clicked & (random.random(orders.shape) < 0.6))
            clicked &= stops.cumsum(axis=1) == stops
        else:
            clicked = random.random(orders.shape) < self.click_chances(queries, orders)
        docs = np.char.add("d", (RESULTS * queries[:, None] + orders).astype(str))
        return pd.DataFrame(
            {
                "user_id": np.char.add("u", random.integers(self.searches, size=self.searches).astype(str)),
                "time": FIRST_DAY * DAY + np.arange(self.searches) * (self.days * DAY // self.searches),
                "query": np.char.add("q", queries.astype(str)),
                "results": docs.tolist(),
                "clicks": [row[chosen].tolist() for row, chosen in zip(docs, clicked, strict=True)],
            }
        )

    def true_clicks(self, docs: np.ndarray) -> float:
        """Return the clicks that these lists of product numbers would get."""
        return float(self.click_chances(docs[:, 0] // RESULTS, docs % RESULTS).sum())
