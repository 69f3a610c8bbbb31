"""Every ranker behind one interface: a piece of work in, one score for each candidate out."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from slatewise.features.ranking.featurizer import feature_names
from slatewise.features.ranking.sltb import Sltb
from slatewise.features.ranking.spark.request_batches import Piece
from slatewise.infra.arrays import Array, Arrays, Ragged
from slatewise.scoring.release import Model, runner
from slatewise.serving import ranking

NETWORKS = ("features", "hrnn_short", "hrnn_long", "hrnn", "hrnn_qa")
COMPARED = ("ptm", "sltb", "sltb_ptm", *NETWORKS)  # trained by `evaluate --compare`
RANKERS = ("logged", "pclick", *COMPARED, "personal", "slate")
TOPICS = "compare/topics.safetensors"


@lru_cache(maxsize=1)
def sltb_of(model: Model) -> tuple[Sltb, list[str]]:
    extra = Sltb((model.files.place / TOPICS).read_arrays()["topics"])
    return extra, feature_names(model.files().catalogue, extra)


def tree_columns(name: str, names: list[str]) -> list[int]:
    """SLTB gets its own features and every counter, recency and term match that our ranker has."""
    return [at for at, feature in enumerate(names) if name == "sltb_ptm" or feature != "ptm"]


class Scores:
    """One piece under one release. Work that rankers share is done once."""

    def __init__(self, model: Model, piece: Piece) -> None:
        self.model, self.loaded, self.piece = model, model(), piece

    @cached_property
    def lists(self) -> Arrays:
        return self.piece.lists(self.loaded.files.catalogue)

    def as_shipped(self) -> Scores:
        """The same piece under the weights that the release has after its last step."""
        shipped = Scores(self.model, self.piece)
        shipped.loaded, shipped.lists = self.loaded.shipped, self.lists
        return shipped

    @cached_property
    def _wide(self) -> Array:
        return self.piece.lists(self.loaded.files.catalogue, sltb_of(self.model)[0])["features"]

    @cached_property
    def _personal(self) -> Array:
        return self.loaded.ranking.personal(self.lists)

    def _feature(self, name: str) -> Array:
        return self.lists["features"][:, self.loaded.ranking.recipe.features.index(name)].astype(np.float64)

    def _network(self, network: ranking.Network) -> Array:
        return ranking.network_scores(self.lists, self.loaded.files.catalogue, network)

    def _dot(self) -> Array:
        ranker, weight = self.loaded.module("ranker"), self.loaded.ranking.recipe.position_weight
        return self._network(runner(ranker, ranker.affinity)) + weight * ranking.logged(self.lists)

    def __call__(self, name: str) -> Array:
        """No two scores of a list are equal; ties go to the engine's order."""
        loaded = self.loaded
        simple: dict[str, Callable[[], Array]] = {
            "logged": lambda: ranking.logged(self.lists),
            "pclick": lambda: ranking.pclick(self.lists, loaded.ranking.recipe.features),
            "popularity": lambda: 100 * self._feature("pair_clicks") + self._feature("doc_clicks"),
            "ptm": lambda: ranking.borda(self.lists, self._wide[:, sltb_of(self.model)[1].index("ptm")]),
            "dot": self._dot,
            "network": lambda: self._network(loaded.network("ranker")),
            "personal": lambda: self._personal,
            "slate": lambda: loaded.ranking.slate(self.lists, self._personal),
        }
        if name in simple:
            scores = simple[name]()
        elif name in NETWORKS:
            scores = self._network(loaded.network(f"compare/{name}"))
        else:
            scores = loaded.trees(f"compare/{name}")(
                {"features": self._wide[:, tree_columns(name, sltb_of(self.model)[1])]}
            )
        return ranking.falling(self.piece.requests.docs, scores)


def as_lists(rows: Ragged, values: Array | pa.Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(rows.offsets.astype(np.int32), values)


def ordered(piece: Piece, scores: Array) -> dict[str, pa.ListArray]:
    """The columns `doc_ids` and `scores`, best first."""
    docs = piece.requests.docs
    order = np.lexsort((-scores, docs.owner))
    ids = piece.request_rows["results"].combine_chunks().flatten()
    return {"doc_ids": as_lists(docs, ids.take(order)), "scores": as_lists(docs, scores[order])}
