"""Turns featurized lists into scores, whatever runs the networks: Torch in Spark, or ONNX when serving."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from slatewise.features.ranking import batches, overlap
from slatewise.features.ranking.items import Items
from slatewise.features.ranking.requests import Requests
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, Ragged, dots, lazy
from slatewise.infra.clock import HOUR
from slatewise.serving import signals
from slatewise.serving.click_model import ClickModel
from slatewise.serving.rules import Arranged, Rules

Network = Callable[[Arrays], Array]
TREES = ("trees", "conversion", "value")  # the models that are not networks
# The signals of the next-item model, and those of the item graph. Validation keeps or drops each pair whole.
SEQUENCE, HOPS = ("sequence", "popularity"), ("one_hop", "two_hops")
COLD = 0.75  # a cold list has under this share of results that have been shown before
NEW_IMPRESSIONS = 30  # a result that the catalogue lacks is new until it has been shown this often


def network_scores(lists: Arrays, catalogue: Catalogue, network: Network) -> Array:
    docs = Ragged.load(lists, "docs")
    scores = np.empty(len(docs.values), np.float32)
    for rows in batches.groups(docs.lengths):
        is_all = len(rows) == len(docs)
        inputs = batches.inputs(lists if is_all else batches.take(lists, rows), catalogue)
        scores[slice(None) if is_all else docs.at(rows).values] = network(inputs)[inputs["mask"]]
    return scores


def heads(lists: Arrays, scores: Array, size: int) -> tuple[Arrays, Ragged]:
    """Return the top `size` of each list in the order of `scores`, and where in the flat arrays each item stood."""
    docs = Ragged.load(lists, "docs")
    at = docs.having(np.lexsort((-scores, docs.owner))).head(size)
    kept: Arrays = {name: lists[name][at.values] for name in ("labels", "slots") if name in lists}
    features = np.array([scores[at.values], docs.place[at.values]], np.float32).T
    return {**at.having(docs.values[at.values]).dump("docs"), **kept, "features": features}, at


def slate_scores(lists: Arrays, scores: Array, catalogue: Catalogue, slate: Network, size: int) -> Array:
    """Return the same scores, reassigned within each list's head so that they follow the slate's order."""
    scores = falling(Ragged.load(lists, "docs"), scores)
    top, at = heads(lists, scores, size)
    inputs = batches.slate_inputs(top, catalogue, size)
    placed = at.values[(at.offsets[:-1, None] + slate(inputs))[inputs["mask"]]]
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
    of_text: dict[str, float] = field(default_factory=dict)  # each feature's weight in the signal `text`
    text_share: float = 0  # what that signal takes from the blend on a cold list
    vectors: str = "ranker"  # the model whose vectors are published: that, or `sequence`
    blend_without_items: dict[str, float] = field(default_factory=dict)  # as fitted without `SEQUENCE` and `HOPS`
    slate_head: int = 0  # 0 where the slate stage passes its input through
    objective: str = "clicks"  # or `purchases` or `revenue`
    sales: list[str] = field(
        default_factory=list
    )  # the models, of `conversion` and `value`, that have learned anything
    purchase_rate: float = 0  # of clicks, and the mean value of a purchase: what those models are relative to
    purchase_value: float = 0
    arrived: list[float] = field(default_factory=list)  # the share of purchases that come within each hour of a search
    holds_new: bool = False  # whether a result that it knows nothing of is kept near its place
    linear: list[float] = field(default_factory=list)  # each feature's weight in the signal of that name
    of_server: dict[str, Any] = field(default_factory=dict)  # the choices that differ where today's clicks are known

    @property
    def ranks_by_items(self) -> bool:
        """Whether any blend needs the next-item model or the item graph."""
        return any(name in (*SEQUENCE, *HOPS) for name in (*self.blend, *self.of_server.get("blend", ())))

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
    """The ranking stages of one release: the personal ranker, then Seq2Slate, then the rules."""

    choices: RankingChoices
    catalogue: Catalogue
    networks: Callable[[str], Network]  # `ranker`, `sequence`, `slate`, or one of `TREES`
    rules: Rules = Rules()
    items: Callable[[], Items] | None = None

    def knowing_today(self) -> Ranking:
        """Return the stages as they were chosen for counts of clicks that are up to the moment."""
        return replace(self, choices=replace(self.choices, **self.choices.of_server))

    def feature(self, lists: Arrays, name: str) -> Array:
        return lists["features"][:, self._columns[name]].astype(np.float64)

    @lazy
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.choices.features)}

    def signal(self, lists: Arrays, name: str) -> Array:
        """Return one of the scores that a blend is made of, or a simple rival's."""
        model = self.choices.click_model
        if name == "network":
            return network_scores(lists, self.catalogue, self.networks("ranker"))
        if name in TREES:
            return self.networks(name)({"features": lists["features"]}).ravel()
        if name == "text":
            weights = self.choices.of_text
            return lists["features"][:, [self._columns[each] for each in weights]] @ np.array([*weights.values()])
        if name == "popularity":
            return self.feature(lists, "doc_firsts")
        if self.items and name == "sequence":
            return self.items().affinity(lists, self.networks(name))
        if name == "linear":
            return dots(lists["features"].astype(np.float32), np.array(self.choices.linear, np.float32))
        if name == "propensity":
            return np.log(model.propensity).take(Ragged.load(lists, "docs").place, mode="clip")
        if name == "logged":
            return -self.feature(lists, "position")
        return signals.RIVALS[name](lists, lambda feature: self.feature(lists, feature), model.propensity)

    def signals(self, lists: Arrays, names: Sequence[str]) -> list[Array]:
        """Return these signals, of which both kinds of hop come from one walk."""
        walked = dict(zip(HOPS, self.items().hops(lists), strict=True)) if self.items and {*HOPS} & {*names} else {}
        return [walked[name] if name in walked else self.signal(lists, name) for name in names]

    def blend(self, lists: Arrays) -> Array:
        """Return the personal ranker's score: each candidate's log appeal, up to a constant for each list."""
        weights = {name: weight for name, weight in self.choices.blend.items() if weight}
        parts = zip(weights.values(), self.signals(lists, list(weights)), strict=True)
        scores = sum((weight * signal for weight, signal in parts), np.zeros(len(lists["docs"])))
        if self.choices.text_share and (cold := self.cold(lists)).any():
            scores += self.choices.text_share * cold * (self.signal(lists, "text") - scores)
        return scores

    def cold(self, lists: Arrays) -> Array:
        """Flag the candidates of each list about which clicks say little: its user, query and most results are new."""
        docs, first = Ragged.load(lists, "docs"), lists["interactions"][:, 0]
        under_query, under_any = (docs.sum(self.feature(lists, name) > 0) for name in ("pair_shown", "doc_shown"))
        has_words = lists["words_lengths"] > 0
        return np.asarray(has_words & (first == 0) & (under_query == 0) & (under_any < COLD * docs.lengths))[docs.owner]

    def sales(self, lists: Arrays) -> Array:
        """Return the log of what a click on each candidate is expected to sell, up to a constant."""
        return self._of_sales(lists, "conversion") + (
            self.choices.objective == "revenue" and self._of_sales(lists, "value")
        )

    def _of_sales(self, lists: Arrays, name: str) -> Array:
        return self.signal(lists, name) if name in self.choices.sales else np.zeros(len(lists["docs"]))

    def awaited(self, lists: Arrays, ages: Array) -> tuple[Array, Array]:
        """Return the purchases and revenue still to come from a click on each candidate, `ages` after its list."""
        choices, owner = self.choices, Ragged.load(lists, "docs").owner
        late = 1 - np.take(choices.arrived or [1], ages // HOUR, mode="clip")[owner]
        purchases = choices.purchase_rate * np.exp(self._of_sales(lists, "conversion")) * late
        return purchases, purchases * choices.purchase_value * np.exp(self._of_sales(lists, "value"))

    def worth(self, lists: Arrays) -> Array:
        """Return the log of what a click on each candidate is worth to the objective, up to a constant."""
        return np.zeros(len(lists["docs"])) if self.choices.objective == "clicks" else self.sales(lists)

    def personal(self, lists: Arrays, blend: Array | None = None) -> Array:
        """Return the scores of the order that validation chose. `blend` saves computing it again."""
        if (ranker := self.choices.ranker) == "personal":
            return (self.blend(lists) if blend is None else blend) + self.worth(lists)
        scores = signals.logged(lists) if ranker == "logged" else self.signal(lists, ranker) + self.worth(lists)
        if "network" not in self.choices.blend or "shuffled" not in self.choices.features:
            return scores
        # That choice was against the engine's order, which a shuffled list does not have.
        shuffled = self.feature(lists, "shuffled") > 0
        return np.where(shuffled, self.blend(lists) + self.worth(lists), scores) if shuffled.any() else scores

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

    def _new(self, lists: Arrays) -> Array | None:
        """Flag the candidates that the release knows nothing of."""
        has_catalogue = len(self.catalogue.vectors) > 1
        if not self.choices.holds_new or (not has_catalogue and self.catalogue.space.attributes.results):
            return None
        shown = np.expm1(self.feature(lists, "doc_shown")).round()
        return np.asarray((lists["docs"] == 0) & (shown < (NEW_IMPRESSIONS if has_catalogue else 1)))

    def served(self, requests: Requests, lists: Arrays, scores: Array) -> Arranged:
        """Return the order to serve: that of these scores, as far as pins, rules and limits allow."""
        return self.rules.arrange(requests, falling(requests.docs, scores), self._new(lists))
