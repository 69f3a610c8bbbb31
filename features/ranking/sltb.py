"""The further features that two published baselines need: SLTB and PTM."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from slatewise.features.ranking.featurizer import Featurizer
from slatewise.features.ranking.refinding import DECAY
from slatewise.features.ranking.requests import RequestContext
from slatewise.infra.arrays import Array, Arrays, total, unit

TOPIC_CLICKS = 64


def _views(context: RequestContext, request: Array, click: Array) -> Arrays:
    """Return each earlier click's weight under each of SLTB's 24 views: by period, decay and relation of queries."""
    history, requests = context.history, context.requests
    search = history.click_search[click]
    in_session = history.click_time[click] >= context.session_start[request]
    shared = context.shared_terms(request, search)
    same = history.query[search] == requests.query[request]
    periods = {"session": in_session, "earlier": ~in_session, "both": np.ones_like(in_session)}
    decays = {"uniform": np.ones(len(click)), "decayed": DECAY ** (context.stop[request] - 1 - search)}
    queries = {
        "all": np.ones_like(in_session),
        "same": same,
        "general": ~same & (shared > 0) & (shared == history.terms.lengths[search]),
        "specific": ~same & (shared > 0) & (shared == requests.terms.lengths[request]),
    }
    return {f"{p}_{d}_{q}": periods[p] * decays[d] * queries[q] for p, d, q in product(periods, decays, queries)}


@dataclass(frozen=True)
class Sltb:
    """Computes SLTB's click and topic features and PTM's score, as a featurizer's `extra`."""

    topics: Array  # (catalogue rows, topics), from LDA; zero for a document with no text

    def __call__(self, featurizer: Featurizer, context: RequestContext) -> Arrays:
        candidate, click = featurizer.refinding.own_clicks(context)
        features = {
            f"sltb_clicks_{name}": np.log1p(total(candidate, weight, context.size))
            for name, weight in _views(context, context.asked[candidate], click).items()
        }
        request, click, ago = context.latest_clicks(TOPIC_CLICKS)
        views = _views(context, request, click)
        clicked = np.zeros((len(context.requests), TOPIC_CLICKS), np.int64)
        weights = np.zeros((len(context.requests), len(views), TOPIC_CLICKS), np.float32)
        clicked[request, ago], weights[request, :, ago] = (
            context.indexed.click_rows[click],
            np.stack(list(views.values()), 1),
        )
        profiles, topics = weights @ self.topics[clicked], self.topics[context.candidate_rows]
        for name, profile in zip(views, np.moveaxis(unit(profiles), 1, 0), strict=True):
            features[f"sltb_topics_{name}"] = np.einsum("ij,ij->i", profile[context.asked], unit(topics))
        # PTM: how much likelier the document's topics are under this user than under everyone.
        usual = self.topics.sum(axis=0) / max(self.topics.sum(), 1e-9) + 1e-9
        own = profiles[:, list(views).index("both_uniform_all")] + usual
        lift = own / own.sum(axis=1, keepdims=True) / usual
        return features | {"ptm": np.einsum("ij,ij->i", lift[context.asked] - 1, topics)}
