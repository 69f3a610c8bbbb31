"""The trained models of `models/<release>/`, loaded once in each process."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from slatewise.features.artefacts import Artefacts, ReleaseCache
from slatewise.features.entities.batches import EntityBatches
from slatewise.features.entities.recall import Recall
from slatewise.features.lexicon import Texts
from slatewise.features.ranking.items import Items
from slatewise.features.ranking.sltb import Sltb
from slatewise.infra.arrays import Array, Arrays
from slatewise.infra.frames import exempt_from_gc
from slatewise.infra.settings import Panel, Settings
from slatewise.infra.store import Place
from slatewise.scoring import format_2
from slatewise.serving.panels import Panels
from slatewise.serving.ranking import TREES, Network, Ranking, RankingChoices
from slatewise.serving.rules import Rules

if TYPE_CHECKING:
    from slatewise.features.entities.statistics import EntityStatistics

RANKING_CHOICES, RULES, INDEX = "recipe.json", "rules.safetensors", "entities.faiss"
SHARED_CLICK_STATS, BOOSTS = "shared_crowd", "boosts.safetensors"
TOPICS, WIDE_FEATURES = "compare/topics.safetensors", "compare/features.json"
ITEMS = "items.safetensors"
NETWORKS = ("ranker", "sequence", "slate", "matcher", "panel", "boosts")


@dataclass(frozen=True)
class Model:
    """A small handle on a release's trained models that travels to executors. Calling it loads them."""

    files: Artefacts
    judged: bool = False  # the weights from before the last step of training, which learns from the held-out rows
    shared: bool = False  # without the queries that few people typed
    panel: Panel = Panel()
    device: str = "auto"  # as `train.device`

    @classmethod
    def at(cls, place: Place, **options: Any) -> Model:
        return cls(Artefacts(place), **options)

    @classmethod
    def of(cls, place: Place, settings: Settings, **options: Any) -> Model:
        return cls.at(place, **{"panel": settings.panel, "device": settings.train.device} | options)

    def __call__(self) -> LoadedRelease:
        return _loaded.get(self.files.place, self, lambda: LoadedRelease(self))

    def weights(self, name: str) -> Place:
        """Return the file with this name, from `judged/` if this handle is for the weights before the last step."""
        return self.files.place / ("judged/" * self.judged + name + ("" if "." in name else ".safetensors"))

    def not_finite(self) -> list[str]:
        """Return the networks whose shipped weights hold a NaN or an infinity."""
        shipped = replace(self, judged=False)
        stored = (name for name in NETWORKS if shipped.weights(name).exists())
        return [
            name
            for name in stored
            if not all(np.isfinite(each).all() for each in shipped.weights(name).read_arrays().values())
        ]


_loaded: ReleaseCache[LoadedRelease] = ReleaseCache()


def runner(module: Any, method: Any = None) -> Network:
    """Wrap a module, or one of its methods, as a function of NumPy arrays that runs on the module's device."""
    import torch

    from slatewise.models.base import device_of, tensors

    def run(arrays: Arrays) -> Array:
        with torch.inference_mode():
            return np.asarray((method or module)(tensors(arrays, device_of(module))).cpu().numpy())

    return run


def tree_runner(file: Place, threads: int = 1) -> Network:
    import lightgbm

    booster = lightgbm.Booster(model_str=file.read().decode())
    predict = partial(booster.predict, raw_score=True, num_threads=threads)
    return lambda arrays: np.asarray(predict(arrays["features"].astype(np.float32)))


class LoadedRelease:
    """A release's networks, trees and index, each loaded on first use."""

    def __init__(self, model: Model) -> None:
        self.model, self.files = model, model.files()
        self._modules: dict[str, Any] = {}
        self._vectors: Arrays = {}
        self._trees: dict[str, Network] = {}

    @cached_property
    def shipped(self) -> LoadedRelease:
        """The same release with its final weights, from after the last step of training."""
        return LoadedRelease(replace(self.model, judged=False))

    def module(self, name: str) -> Any:
        from slatewise.infra.devices import scoring_device
        from slatewise.models import files

        if name not in self._modules:
            network = files.load(self.model.weights(name).read())
            self._modules[name] = exempt_from_gc(network.to(scoring_device(self.model.device)))
        return self._modules[name]

    def trees(self, name: str) -> Network:
        if name not in self._trees:
            self._trees[name] = exempt_from_gc(tree_runner(self.files.place / f"{name}.txt"))
        return self._trees[name]

    def network(self, name: str) -> Network:
        return self.trees(name) if name in TREES else runner(self.module(name))

    @cached_property
    def _choices(self) -> RankingChoices:
        return RankingChoices.load((self.files.place / RANKING_CHOICES).read_json())

    @cached_property
    def rules(self) -> Rules:
        file = self.files.place / RULES
        return Rules.load(file.read_arrays()) if file.exists() else Rules()

    @property
    def ranking(self) -> Ranking:
        """The release's ranking stages. They are not cached, since they refer back to this object."""
        return Ranking(self._choices, self.files.catalogue, self.network, self.rules, lambda: self.items)

    @cached_property
    def items(self) -> Items:
        return Items.load(self.model.weights(ITEMS).read_arrays())

    @cached_property
    def boosts(self) -> Any:
        """The model of the boosts, or None. It has no last step, so there is one for both sets of weights."""
        from slatewise.models import files

        file = self.files.place / BOOSTS
        return files.load(file.read()) if file.exists() else None

    @cached_property
    def sltb(self) -> Sltb:
        return Sltb((self.files.place / TOPICS).read_arrays()["topics"])

    @cached_property
    def wide_features(self) -> list[str]:
        """The features that the tree baselines were trained on."""
        return list(
            (self.files.place / WIDE_FEATURES).read_json() or [*self._choices.features, *format_2.SLTB_FEATURES]
        )

    def entity_vectors(self, name: str) -> Array:
        matcher, entities = self.module(name), self.files.entities
        inputs, embed = (EntityBatches(entities, matcher.config.buckets), runner(matcher, matcher.embed_entities))
        return np.vstack(
            [
                embed(inputs.entities(rows))
                for rows in np.array_split(np.arange(len(entities)), len(entities) // 8192 + 1)
            ]
        )

    def nearest(self, name: str, texts: Texts, count: int) -> Array:
        """Return each text's nearest entities by exact search, for a matcher that has no index."""
        import faiss

        if name not in self._vectors:
            self._vectors[name] = self.entity_vectors(name)
        queries = self.network(name)(texts.encoder_inputs(self.module(name).config.buckets))
        return np.asarray(faiss.knn(queries, self._vectors[name], count, faiss.METRIC_INNER_PRODUCT)[1])

    @cached_property
    def index(self) -> Any:
        import faiss

        return faiss.deserialize_index(np.frombuffer(self.model.weights(INDEX).read(), np.uint8))

    @cached_property
    def visiting_order(self) -> Array:
        from slatewise.scoring import vector_index

        return vector_index.visiting_order(self.index)

    @cached_property
    def statistics(self) -> EntityStatistics:
        statistics = self.files.statistics
        statistics = statistics.where(statistics.pairs["part"] < 3) if self.model.judged else statistics
        return statistics.shared() if self.model.shared else statistics

    def panels_from(self, recall: Recall) -> Panels:
        """Return the panels that this release makes from what `recall` finds: by its ranker, or else by rule."""
        if not self.model.weights("panel").exists():
            return self.unranked_panels(recall)
        ranker = self.module("panel")
        return replace(
            self.unranked_panels(recall, ranker.config.names or format_2.PANEL_FEATURES),
            ranker=runner(ranker),
            rule_weight=ranker.config.rule_weight,
        )

    def unranked_panels(self, recall: Recall, features: list[str] | None = None) -> Panels:
        matcher, options = self.module("matcher"), self.model.panel
        return Panels(
            recall,
            self.index,
            matcher.config.buckets,
            runner(matcher),
            None,
            self.files.place.name,
            options.size,
            options.explore,
            features,
        )

    @cached_property
    def panels(self) -> Panels:
        return exempt_from_gc(self.panels_from(Recall(self.statistics, self.files.meanings)))
