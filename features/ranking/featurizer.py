"""From requests to the arrays that rankers read."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from slatewise.features.ranking import click_stats
from slatewise.features.ranking.history import History
from slatewise.features.ranking.matching import Matching
from slatewise.features.ranking.refinding import Refinding
from slatewise.features.ranking.requests import Memory, Requests, View
from slatewise.features.ranking.steps import steps
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, Ragged
from slatewise.infra.text import signatures

Extra = Callable[["Featurizer", View], Arrays]


class Featurizer:
    """Indexes one batch of users' history, then describes any requests of theirs."""

    def __init__(self, history: History, catalogue: Catalogue, extra: Extra | None = None) -> None:
        self.memory = Memory(history, catalogue)
        self.refinding = Refinding(self.memory)
        self._matching = Matching(self.memory)
        self._extra = extra

    def columns(self, view: View, totals: Array) -> Arrays:
        place = view.docs.place
        return {
            "position": np.log1p(place),
            "height": 1 / (1 + place),
            "list_length": np.log(view.docs.lengths[view.asked]),
            **self.refinding(view),
            **self._matching(view),
            **click_stats.features(view.requests, totals),
            **(self._extra(self, view) if self._extra else {}),
        }

    def __call__(self, requests: Requests, totals: Array) -> Arrays:
        """`totals` answers `crowd.lookups(requests)`."""
        view, space = View(self.memory, requests), self.memory.catalogue.space
        columns = self.columns(view, totals)
        features = np.empty((len(columns), view.size), np.float32)
        for row, values in zip(features, columns.values(), strict=True):
            row[:] = values
        return {
            "features": features.T.astype(np.float16, order="C"),
            **view.docs.having(view.candidate_rows.astype(np.int32)).dump("docs"),
            "ids": space.embedded(view.docs.values).astype(np.int32),
            **requests.terms.having(space.words(requests.terms.values).astype(np.int32)).dump("words"),
            **steps(view),
        }


def feature_names(catalogue: Catalogue, extra: Extra | None = None) -> list[str]:
    """The columns of `features`, found by describing one blank request."""
    one = np.zeros(1, np.int64)
    requests = Requests(one, one, one, one, Ragged.of([[]]), signatures([""]), Ragged.of([[0]]))
    featurizer = Featurizer(History.of([]), catalogue, extra)
    totals = np.zeros((len(click_stats.lookups(requests)[0]), click_stats.TOTALS), np.float32)
    return list(featurizer.columns(View(featurizer.memory, requests), totals))
