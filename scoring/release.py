"""The trained models of `models/<release>/`, loaded once in each process."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from slatewise.features.artefacts import Artefacts, Slots
from slatewise.features.entities.batches import EntityBatches
from slatewise.features.entities.recall import Recall
from slatewise.features.lexicon import Texts
from slatewise.infra.arrays import Array, Arrays
from slatewise.infra.frames import lasting
from slatewise.infra.settings import Panel, Settings
from slatewise.infra.store import Place
from slatewise.serving.panels import Panels
from slatewise.serving.ranking import Network, Ranking, Recipe

if TYPE_CHECKING:
    from slatewise.features.entities.statistics import Knowledge

RECIPE, INDEX = "recipe.json", "entities.faiss"
NETWORKS = ("ranker", "slate", "matcher", "panel")


@dataclass(frozen=True)
class Model:
    """A handle that travels to executors."""

    files: Artefacts
    judged: bool = False  # as it was before its last step, in which it learned from the held-out rows
    shared: bool = False  # without the queries that few people typed
    panel: Panel = Panel()
    device: str = "auto"  # as `train.device`

    @classmethod
    def at(cls, place: Place, **options: Any) -> Model:
        return cls(Artefacts(place), **options)

    @classmethod
    def of(cls, place: Place, settings: Settings, **options: Any) -> Model:
        return cls.at(place, **{"panel": settings.panel, "device": settings.train.device} | options)

    def __call__(self) -> Loaded:
        return _loaded.get(self.files.place, self, lambda: Loaded(self))

    def weights(self, name: str) -> Place:
        return self.files.place / ("judged/" * self.judged + name + ("" if "." in name else ".safetensors"))

    def not_finite(self) -> list[str]:
        """The networks that hold a NaN or an infinity."""
        stored = (name for name in NETWORKS if self.weights(name).exists())
        return [
            name
            for name in stored
            if not all(np.isfinite(each).all() for each in self.weights(name).read_arrays().values())
        ]


_loaded: Slots[Loaded] = Slots()


def runner(module: Any, method: Any = None) -> Network:
    """Arrays in, an array out, on whatever device the module is."""
    import torch

    from slatewise.models.base import device_of, tensors

    def run(arrays: Arrays) -> Array:
        with torch.inference_mode():
            return np.asarray((method or module)(tensors(arrays, device_of(module))).cpu().numpy())

    return run


def tree_runner(file: Place, threads: int = 1) -> Network:
    import lightgbm

    booster = lightgbm.Booster(model_str=file.read().decode())
    return lambda arrays: np.asarray(booster.predict(arrays["features"].astype(np.float32), num_threads=threads))


class Loaded:
    def __init__(self, model: Model) -> None:
        self.model, self.files = model, model.files()
        self._modules: dict[str, Any] = {}
        self._vectors: Arrays = {}
        self._trees: dict[str, Network] = {}

    @cached_property
    def shipped(self) -> Loaded:
        """The same release after its last step."""
        return Loaded(replace(self.model, judged=False))

    def module(self, name: str) -> Any:
        from slatewise.infra.devices import scoring_device
        from slatewise.models import files

        if name not in self._modules:
            network = files.load(self.model.weights(name).read())
            self._modules[name] = lasting(network.to(scoring_device(self.model.device)))
        return self._modules[name]

    def trees(self, name: str) -> Network:
        if name not in self._trees:
            self._trees[name] = lasting(tree_runner(self.files.place / f"{name}.txt"))
        return self._trees[name]

    def network(self, name: str) -> Network:
        return self.trees(name) if name == "trees" else runner(self.module(name))

    @cached_property
    def _recipe(self) -> Recipe:
        return Recipe(**(self.files.place / RECIPE).read_json())

    @property
    def ranking(self) -> Ranking:
        """Not kept, since it refers back to this."""
        return Ranking(self._recipe, self.files.catalogue, self.network)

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
        """By exact search, for a matcher that has no index."""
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
    def knowledge(self) -> Knowledge:
        known = self.files.knowledge
        known = known.where(known.pairs["part"] < 3) if self.model.judged else known
        return known.shared() if self.model.shared else known

    def panels_from(self, recall: Recall, ranked: bool = True) -> Panels:
        matcher, options = self.module("matcher"), self.model.panel
        ranker = runner(self.module("panel")) if ranked and self.model.weights("panel").exists() else None
        return Panels(
            recall,
            self.index,
            matcher.config.buckets,
            runner(matcher),
            ranker,
            self.files.place.name,
            options.size,
            options.explore,
        )

    @cached_property
    def panels(self) -> Panels:
        return lasting(self.panels_from(Recall(self.knowledge)))
