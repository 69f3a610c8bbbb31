"""Turns requests into the arrays that rankers read."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from slatewise.features.ranking import attribute_features, click_stats
from slatewise.features.ranking.history import History
from slatewise.features.ranking.interactions import Interactions
from slatewise.features.ranking.matching import Matching
from slatewise.features.ranking.refinding import Refinding
from slatewise.features.ranking.requests import HistoryIndex, RequestContext, Requests
from slatewise.features.ranking.steps import steps
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.features.ranking.viewing import Viewing
from slatewise.features.selection import selected
from slatewise.infra.arrays import Array, Arrays

Extra = Callable[["Featurizer", RequestContext], Arrays]


class Featurizer:
    """Indexes the history of one batch of users, then featurizes any requests of theirs."""

    def __init__(self, history: History, catalogue: Catalogue, extra: Extra | None = None) -> None:
        self.indexed = HistoryIndex(history, catalogue)
        self.refinding = Refinding(self.indexed)
        self._matching = Matching(self.indexed)
        self._logged = catalogue.space.attributes
        self._viewing = Viewing(self.indexed) if self._logged.has_views else None
        self._extra = extra

    def _of_site(self, context: RequestContext, totals: Array, own: Arrays) -> Arrays:
        """Return the features of what only some sites log. `own` are those of `Refinding`."""
        found, requests = {}, context.requests
        if self._logged.has_pins:
            found["pinned"] = requests.pinned
        if self._logged.has_purchases:
            found |= click_stats.purchase_features(requests, totals)
        if self._viewing:
            found |= self._viewing(context, own, self._logged.view_actions) | click_stats.view_features(
                requests, totals
            )
        return found | attribute_features.features(context, found.get("touch_recency", own["own_click_recency"]))

    def columns(self, context: RequestContext, totals: Array) -> Arrays:
        """Return every ranking feature by name, with one value for each candidate."""
        shuffled = np.asarray(context.requests.columns["shuffled"])[context.asked]
        place = np.where(shuffled, (context.docs.lengths[context.asked] - 1) / 2, context.docs.place)
        return {
            "shuffled": shuffled,
            "position": np.log1p(place),
            "height": 1 / (1 + place),
            "list_length": np.log(context.docs.lengths[context.asked]),
            **(own := self.refinding(context)),
            **self._matching(context),
            **click_stats.features(context.requests, totals),
            **self._of_site(context, totals, own),
            **(self._extra(self, context) if self._extra else {}),
        }

    def __call__(self, requests: Requests, totals: Array, names: Sequence[str] | None = None) -> Arrays:
        """Return the lists with these features, in this order. `totals` answers `click_stats.lookups(requests)`."""
        context, space = RequestContext(self.indexed, requests), self.indexed.catalogue.space
        columns = selected(self.columns(context, totals), names)
        features = np.concatenate(columns, dtype=np.float32).reshape(len(columns), context.size)
        return {
            "features": features.T.astype(np.float16, order="C"),
            **context.docs.having(context.candidate_rows.astype(np.int32)).dump("docs"),
            "ids": space.embedded(context.docs.values).astype(np.int32),
            **requests.terms.having(space.words(requests.terms.values).astype(np.int32)).dump("words"),
            **steps(context),
            "keys": context.docs.values,
            "interactions": Interactions.before(context).latest(),
        }


def feature_names(catalogue: Catalogue, extra: Extra | None = None) -> list[str]:
    """Return the names of the ranking features, found by featurizing one blank request."""
    requests = Requests.single("", [""], 0)
    featurizer = Featurizer(History.of([]), catalogue, extra)
    totals = np.zeros((len(click_stats.lookups(requests)[0]), click_stats.TOTALS), np.float32)
    return list(featurizer.columns(RequestContext(featurizer.indexed, requests), totals))
