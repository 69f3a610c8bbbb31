"""A user's interactions: the documents that they clicked or viewed, in order, whether or not a list showed them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import RequestContext
from slatewise.infra.arrays import Array, Ragged, offsets_of, spans, starts

LATEST = 32  # interactions that the next-item model reads


class Interactions(NamedTuple):
    """One row of documents for each user or request, oldest first. A document is not repeated twice running."""

    docs: Ragged
    time: Array

    @classmethod
    def _of(cls, owner: Array, time: Array, doc: Array, rows: int) -> Interactions:
        order = np.lexsort((doc, time, owner))
        order = order[starts(owner[order]) | starts(doc[order])]
        return cls(Ragged(doc[order], offsets_of(np.bincount(owner[order], minlength=rows))), time[order])

    @classmethod
    def of_users(cls, history: History) -> Interactions:
        views = history.views
        user = np.append(history.click_user, views.user)
        time, doc = np.append(history.click_time, views.time), np.append(history.click_doc, views.doc)
        return cls._of(user, time, doc, int(user.max(initial=-1)) + 1)

    @classmethod
    def before(cls, context: RequestContext) -> Interactions:
        """Return the latest interactions that each request may see."""
        history, requests, views = context.history, context.requests, context.history.views
        request, click, _ = context.latest_clicks(LATEST)
        time, doc = history.click_time[click], history.click_doc[click]
        if len(views):
            stop = history.view_stamps.searchsorted(history.stamp(requests.user, requests.cutoff))
            viewer, view = spans(np.maximum(views.user.searchsorted(requests.user), stop - LATEST), stop)
            request, time = np.concatenate([request, viewer]), np.concatenate([time, views.time[view]])
            doc = np.concatenate([doc, views.doc[view]])
        return cls._of(request, time, doc, len(requests))

    def latest(self, since: Array | None = None) -> Array:
        """Return the keys (rows, `LATEST`) of each row's last documents, from its time in `since`, padded with 0."""
        docs = self.docs if since is None else self.docs.where(self.time >= since[self.docs.owner])
        if len(docs.values) > LATEST:
            docs = docs.where(docs.place >= docs.lengths[docs.owner] - LATEST)
        return docs.padded(LATEST)
