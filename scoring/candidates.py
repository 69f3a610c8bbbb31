"""The input of every ranker: a batch of requests under one release."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from slatewise.features.ranking.spark.request_batches import RequestBatch
from slatewise.infra.arrays import Array, Arrays, Ragged
from slatewise.scoring.release import LoadedRelease
from slatewise.serving import ranking
from slatewise.serving.rules import Arranged, Rules


def as_lists(rows: Ragged, values: Array | pa.Array) -> pa.ListArray:
    """Return one value for each candidate as an Arrow list for each request."""
    return pa.ListArray.from_arrays(rows.offsets.astype(np.int32), values)


class Candidates:
    """A batch of requests under one release. The features and scores that rankers share are computed once."""

    def __init__(
        self, release: LoadedRelease, batch: RequestBatch, rules: Rules | None = None, knows_today: bool = False
    ) -> None:
        """`rules` take the place of the release's own. `knows_today` says that the counts are up to the moment."""
        self.release, self.batch, self.docs = release, batch, batch.requests.docs
        self.rules = rules or release.rules
        self.ranking = release.ranking.knowing_today() if knows_today else release.ranking

    @cached_property
    def lists(self) -> Arrays:
        """The lists with the features that this release was trained on, in its order."""
        return self.batch.lists(self.release.files.catalogue, self.ranking.choices.features)

    @cached_property
    def wide(self) -> Array:
        """The features of the baselines, with a column for each of the release's `wide_features`."""
        return self.batch.lists(self.release.files.catalogue, self.release.wide_features, self.release.sltb)["features"]

    @cached_property
    def personal_scores(self) -> Array:
        stages = self.ranking
        return stages.personal(self.lists, self.blend if stages.choices.ranker == "personal" else None)

    @cached_property
    def blend(self) -> Array:
        return self.ranking.blend(self.lists)

    def served(self, scores: Array, as_slates: bool = False) -> Arranged:
        rules = self.rules.for_slates() if as_slates else self.rules
        return replace(self.ranking, rules=rules).served(self.batch.requests, self.lists, scores)

    def feature(self, name: str) -> Array:
        return self.ranking.feature(self.lists, name)

    def scored_by(self, network: ranking.Network) -> Array:
        return ranking.network_scores(self.lists, self.release.files.catalogue, network)

    def as_shipped(self) -> Candidates:
        """Return the same candidates under the weights that the release has after its last step of training."""
        shipped = Candidates(self.release.shipped, self.batch)
        shipped.lists = self.lists
        return shipped

    def ordered(self, scores: Array) -> dict[str, pa.ListArray]:
        """Return the columns `doc_ids` and `scores`, with each list's best candidate first."""
        order = np.lexsort((-scores, self.docs.owner))
        ids = self.batch.request_rows["results"].combine_chunks().flatten()
        return {"doc_ids": as_lists(self.docs, ids.take(order)), "scores": as_lists(self.docs, scores[order])}
