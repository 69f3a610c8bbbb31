"""Turns featurized lists into scores, whatever runs the networks: Torch in Spark, or ONNX when serving."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from slatewise.features.ranking import batches
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, Ragged, spans

Network = Callable[[Arrays], Array]


def logged(lists: Arrays) -> Array:
    """Return scores that keep the engine's order."""
    return -np.log1p(Ragged.load(lists, "docs").place)


def borda(lists: Arrays, preference: Array) -> Array:
    """Merge an order with the logged one; the new order wins ties."""
    docs = Ragged.load(lists, "docs")
    return -np.log1p(docs.ranks(-1.001 * docs.ranks(preference) - docs.place))


def pclick(lists: Arrays, names: list[str]) -> Array:
    """Return P-Click's scores: the engine's order merged with the user's clicks under this query."""
    return borda(lists, lists["features"][:, names.index("own_query_doc_clicks_share")])


def network_scores(lists: Arrays, catalogue: Catalogue, network: Network) -> Array:
    docs = Ragged.load(lists, "docs")
    scores = np.empty(len(docs.values), np.float32)
    for rows in batches.groups(docs.lengths):
        inputs = batches.inputs(batches.take(lists, rows), catalogue)
        scores[spans(docs.offsets[rows], docs.offsets[rows + 1])[1]] = network(inputs)[inputs["mask"]]
    return scores


def heads(lists: Arrays, scores: Array, size: int) -> tuple[Arrays, Ragged]:
    """Return the top `size` of each list in the order of `scores`, and where in the flat arrays each item stood."""
    docs = Ragged.load(lists, "docs")
    at = docs.having(np.lexsort((-scores, docs.owner))).head(size)
    kept: Arrays = {name: lists[name][at.values] for name in ("labels", "shown_at") if name in lists}
    features = np.stack([scores[at.values], docs.place[at.values]], axis=1).astype(np.float32)
    return {**at.having(docs.values[at.values]).dump("docs"), **kept, "features": features}, at


def slate_scores(lists: Arrays, scores: Array, catalogue: Catalogue, slate: Network, size: int) -> Array:
    """Return the same scores, reassigned within each list's head so that they follow the slate's order."""
    scores = falling(Ragged.load(lists, "docs"), scores)
    top, at = heads(lists, scores, size)
    inputs = batches.slate_inputs(top, catalogue, size)
    placed = np.take_along_axis(at.padded(size), slate(inputs), axis=1)[inputs["mask"]]
    scores[placed] = scores[at.values]
    return scores


def falling(rows: Ragged, scores: Array) -> Array:
    """Return scores in the same order with no ties. Of equal scores, the earlier wins."""
    return scores.astype(np.float64) - 1e-5 * rows.ranks(scores)


@dataclass(frozen=True)
class RankingChoices:
    """The choices that validation made for a release's ranking."""

    features: list[str]
    ranker: str = "logged"  # or `pclick`, or `personal`
    trees: float = 0  # the trees' weight beside the network
    propensity: tuple[float, ...] = (1,)  # of each position
    prior: float = 0  # how much of the log propensity goes back into the score
    position_weight: float = 1  # of ln(position), against a dot product of the published vectors
    slate_head: int = 0  # 0 where the slate stage passes its input through

    def dump(self) -> dict[str, Any]:
        return {"seen" if name == "propensity" else name: value for name, value in asdict(self).items()}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> RankingChoices:
        return cls(**{"propensity" if name == "seen" else name: value for name, value in stored.items()})


@dataclass(frozen=True)
class Ranking:
    """The ranking stages of one release: the personal ranker, then Seq2Slate."""

    choices: RankingChoices
    catalogue: Catalogue
    networks: Callable[[str], Network]  # `ranker`, `trees` or `slate`

    def blend(self, lists: Arrays) -> Array:
        """Return the network's scores plus the trees' and the log propensity, each by its chosen weight."""
        choices = self.choices
        scores = network_scores(lists, self.catalogue, self.networks("ranker"))
        if choices.trees:
            scores += choices.trees * self.networks("trees")({"features": lists["features"]}).ravel()
        return scores + choices.prior * np.log(choices.propensity).take(Ragged.load(lists, "docs").place, mode="clip")

    def personal(self, lists: Arrays) -> Array:
        if self.choices.ranker == "personal":
            return self.blend(lists)
        return pclick(lists, self.choices.features) if self.choices.ranker == "pclick" else logged(lists)

    def slate(self, lists: Arrays, personal: Array) -> Array:
        size = self.choices.slate_head
        return slate_scores(lists, personal, self.catalogue, self.networks("slate"), size) if size else personal


def apply_slate(results: list[str], slate: list[str] | None) -> list[str]:
    """Reorder the results that are in the slate within the places that they hold, and leave the others in theirs."""
    rank = {doc: at for at, doc in enumerate(slate or ())}
    ordered = iter(sorted((doc for doc in results if doc in rank), key=rank.__getitem__))
    return [next(ordered) if doc in rank else doc for doc in results]
