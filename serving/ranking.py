"""Turns featurized lists into scores, whatever runs the networks: Torch in Spark, or ONNX when serving."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from slatewise.features.ranking import batches, overlap
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, Ragged, spans
from slatewise.serving import signals
from slatewise.serving.click_model import ClickModel

Network = Callable[[Arrays], Array]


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
    kept: Arrays = {name: lists[name][at.values] for name in ("labels", "slots") if name in lists}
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
    ranker: str = "logged"  # or `personal`, or one of `signals.RIVALS`
    blend: dict[str, float] = field(default_factory=dict)  # the weight of each signal in the personal ranker's score
    click_model: ClickModel = field(default_factory=ClickModel)
    position_weight: float = 1  # of ln(position), against a dot product of the published vectors
    slate_head: int = 0  # 0 where the slate stage passes its input through

    def dump(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def load(cls, stored: dict[str, Any]) -> RankingChoices:
        stored = dict(stored)
        if "seen" in stored:  # lake format 2
            stored["blend"] = {"network": 1, "trees": stored.pop("trees"), "propensity": stored.pop("prior")}
            stored["click_model"] = {"propensity": stored.pop("seen")}
        model: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.pop("click_model").items()}
        return cls(**stored, click_model=ClickModel(**model))


@dataclass(frozen=True)
class Ranking:
    """The ranking stages of one release: the personal ranker, then Seq2Slate."""

    choices: RankingChoices
    catalogue: Catalogue
    networks: Callable[[str], Network]  # `ranker`, `trees` or `slate`

    def feature(self, lists: Arrays, name: str) -> Array:
        return lists["features"][:, self.choices.features.index(name)].astype(np.float64)

    def signal(self, lists: Arrays, name: str) -> Array:
        """Return one of the scores that a blend is made of, or a simple rival's."""
        docs, model = Ragged.load(lists, "docs"), self.choices.click_model
        if name == "network":
            return network_scores(lists, self.catalogue, self.networks("ranker"))
        if name == "trees":
            return self.networks("trees")({"features": lists["features"]}).ravel()
        if name == "propensity":
            return np.log(model.propensity).take(docs.place, mode="clip")
        if name == "logged":
            return -self.feature(lists, "position")
        return signals.RIVALS[name](lists, lambda feature: self.feature(lists, feature), model.propensity)

    def blend(self, lists: Arrays) -> Array:
        """Return the personal ranker's score: each candidate's log appeal, up to a constant for each list."""
        parts = (weight * self.signal(lists, name) for name, weight in self.choices.blend.items() if weight)
        return sum(parts, np.zeros(len(lists["docs"])))

    def personal(self, lists: Arrays) -> Array:
        """Return the scores of the order that validation chose."""
        if self.choices.ranker == "logged":
            return signals.logged(lists)
        return self.blend(lists) if self.choices.ranker == "personal" else self.signal(lists, self.choices.ranker)

    def where_shown(self, lists: Arrays, scores: Array | None = None) -> Array:
        """Return the log chance of a click on each candidate where it stands, by these scores or else by the blend."""
        docs, model = Ragged.load(lists, "docs"), self.choices.click_model
        slots = docs.place.clip(0, batches.NOT_SHOWN - 1)
        if scores is not None:
            return scores + np.log(model.of_slots(slots))
        overlaps = overlap.others(docs, self.catalogue) if model.interaction else None
        examined = model.examination(docs, docs.place, slots, overlaps)
        return model.log_appeal(self.blend(lists), overlaps) + np.log(examined)

    def slate(self, lists: Arrays, personal: Array) -> Array:
        size = self.choices.slate_head
        return slate_scores(lists, personal, self.catalogue, self.networks("slate"), size) if size else personal


def apply_slate(results: list[str], slate: list[str] | None) -> list[str]:
    """Reorder the results that are in the slate within the places that they hold, and leave the others in theirs."""
    rank = {doc: at for at, doc in enumerate(slate or ())}
    ordered = iter(sorted((doc for doc in results if doc in rank), key=rank.__getitem__))
    return [next(ordered) if doc in rank else doc for doc in results]
