"""Serves the folder that `slatewise export scorer` wrote. Needs ONNX Runtime, and FAISS for entities."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load, load_file

from slatewise.features.entities.recall import Recall
from slatewise.features.entities.statistics import Entities, EntityStatistics
from slatewise.features.ranking.click_stats import Snapshot
from slatewise.features.ranking.featurizer import Featurizer
from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import Requests
from slatewise.features.ranking.vector_space import Catalogue, VectorSpace
from slatewise.features.ranking.views import CART
from slatewise.infra.arrays import Array, Arrays, Ragged
from slatewise.infra.logged_values import chosen_sort
from slatewise.infra.search_columns import REQUEST_COLUMNS
from slatewise.infra.text import plain
from slatewise.serving import arguments
from slatewise.serving.panels import Panels
from slatewise.serving.ranking import Network, Ranking, RankingChoices
from slatewise.serving.rules import Rules

Logged = Mapping[str, Any]
_COLUMNS = {column.name for column in REQUEST_COLUMNS if column.kind != "attributes"}


class Ranked(NamedTuple):
    doc_ids: list[str]  # best first
    scores: list[float]  # strictly falling; a difference is about the log of a ratio of clicks, or of the objective


def onnx_network(file: Path) -> Network:
    """Load a model as a function of NumPy arrays that runs on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(file, options)
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
    wanted = {given.name: types[given.type] for given in session.get_inputs()}

    def run(arrays: Arrays) -> Array:
        inputs: Arrays = {name: arrays[name].astype(kind, copy=False) for name, kind in wanted.items()}
        return np.asarray(session.run(None, inputs)[0])

    return run


class Scorer:
    """Reranks results and recommends entities, one request at a time, from an exported release."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.facts = json.loads((self.folder / "scorer.json").read_text())
        self.release: str = self.facts["release"]
        # What a request may have beside its query, results and time.
        self.columns: list[str] = sorted({*_COLUMNS, *self.facts["context"], *self.facts["result_attributes"]})
        self._zone: str = self.facts.get("timezone", "UTC")
        graded = enumerate((self.facts["cart_actions"], self.facts["purchase_actions"]), CART)
        self._view = partial(arguments.view, grades={plain(name): grade for grade, names in graded for name in names})
        self._search = partial(arguments.search, of_results=self.facts["result_attributes"])
        self._networks: dict[str, Network] = {}

    def _arrays(self, name: str) -> Arrays:
        return load_file(self.folder / f"{name}.safetensors")

    def _network(self, name: str) -> Network:
        if name not in self._networks:
            self._networks[name] = onnx_network(self.folder / f"{name}.onnx")
        return self._networks[name]

    @cached_property
    def _ranking(self) -> tuple[Ranking, Snapshot]:
        catalogue = Catalogue(VectorSpace.load(self._arrays("space")), self._arrays("catalogue"))
        choices, rules = RankingChoices.load(self.facts["recipe"]), Rules.load(self._arrays("rules"))
        return Ranking(choices, catalogue, self._network, rules), Snapshot(self._arrays("click_stats"))

    def _history(self, user: Arrays, session: Sequence[Logged], views: Sequence[Logged], now: int) -> History:
        """Return the user's state, followed by what they have done since the release."""
        until, by_time = self.facts["until"], itemgetter("time")
        searches = sorted((self._search(each, self._zone) for each in session or ()), key=by_time)
        viewed = sorted((self._view(each, self._zone) for each in views or ()), key=by_time)
        since = History.of(*([each for each in events if until <= each["time"] < now] for events in (searches, viewed)))
        if not user:
            return since
        history, earlier = History.load(user), (each for each in searches if each["time"] < until)
        late = [each | {"clicks": [click for click in each["clicks"] if click["time"] >= until]} for each in earlier]
        if late := [each for each in late if each["clicks"]]:
            history = history.with_clicks(History.of(late))
        return history.followed_by(since)

    def _state(self, state: bytes | None) -> Arrays:
        arrays = load(bytes(state)) if state else {}
        if arrays and (release := arrays["release"].tobytes().decode()) != self.release:
            raise ValueError(
                f"This profile is from release {release}, and this scorer from {self.release}. Export again."
            )
        return arrays

    def _request(self, query: str, docs: list[str], now: int, given: dict[str, Any], user: Arrays) -> Requests:
        context, of_results = self.facts["context"], self.facts["result_attributes"]
        own = {name: given.pop(name) for name in [*given] if name in (*context, *of_results) and name not in _COLUMNS}
        if unknown := given.keys() - _COLUMNS:
            raise TypeError(f"A request has no column {min(unknown)}.")
        own |= {name: given[name] for name in given.keys() & {*context}}
        given["market"], given["pinned"] = (
            arguments.market(given.get("market")),
            arguments.pinned(given.get("pinned"), docs),
        )
        given["sort"] = chosen_sort(given.get("sort"), self.facts["default_sorts"])
        given["attributes"] = list(arguments.attributes(own, of_results, docs))
        request = Requests.single(arguments.query(query), docs, now, **given)
        if "attributes" not in user:
            return request
        entries = Ragged.of([range(len(both := np.vstack([request.attributes.values, user["attributes"]])))])
        return replace(request, columns={**request.columns, "attributes": entries.having(both)})

    def ranked(
        self,
        query: str,
        results: Sequence[str],
        time: datetime | str | float,
        state: bytes | None = None,
        session: Sequence[Logged] = (),
        views: Sequence[Logged] = (),
        context: Logged | None = None,
        **columns: Any,
    ) -> Ranked:
        """Return `results` reordered, best first, with their scores.

        A time is a `datetime`, ISO 8601 or an epoch number; with no zone, it is the site's.
        `state` is the user's from `user_profiles`. `session` holds their latest searches, at least since the release:
        `time`, `query`, `results`, any result attributes, and `clicks` with `doc_id`, `time` and optionally
        `dwell_seconds` and `grade`.
        `views` holds their views since then: `time`, `doc_id` and optionally `action`.
        `columns` are any further columns of a request to `slatewise rerank`, such as `market`, `sort`, `pinned`, its
        context and its result attributes. `context` takes the same, for a name that is also one of these arguments.
        """
        now, results = arguments.instant(time, self._zone), arguments.listed(results, "results")
        docs, user = list(map(arguments.identifier, results)), self._state(state)
        request = self._request(query, docs, now, {**(context or {}), **columns}, user)
        history = self._history(user, session, views, now)
        if len(results) < 2 or "recipe" not in self.facts:
            return Ranked(list(results), (0 - np.log1p(np.arange(len(results)))).tolist())
        ranking, click_stats = self._ranking
        lists = Featurizer(history, ranking.catalogue)(request, click_stats(request), ranking.choices.features)
        scores = ranking.served(request, lists, ranking.slate(lists, ranking.personal(lists))).scores
        order = np.argsort(-scores)
        return Ranked([results[at] for at in order], scores[order].tolist())

    def rerank(self, *request: Any, **columns: Any) -> list[str]:
        """Return `results` reordered, best first. It takes what `ranked` takes."""
        return self.ranked(*request, **columns).doc_ids

    @cached_property
    def _panels(self) -> Panels:
        import faiss

        statistics = EntityStatistics.load(Entities.load(self._arrays("entities")), self._arrays("knowledge"))
        index, facts = faiss.read_index(str(self.folder / "entities.faiss")), self.facts["panel"]
        ranker = self._network("panel") if facts["ranked"] else None
        return Panels(
            Recall(statistics),
            index,
            facts["buckets"],
            self._network("matcher"),
            ranker,
            self.release,
            facts["size"],
            facts["explore"],
            facts["features"],
        )

    def recommend(self, query: str, top: int = 10) -> list[str]:
        """Return the ids of the entities for this query, best first."""
        if "panel" not in self.facts:
            return []
        return [
            self._panels.recall.statistics.entities.ids[item.entity]
            for item in self._panels([arguments.query(query)], top)[0]
        ]
