"""Serves the folder that `slatewise export scorer` wrote. Needs ONNX Runtime, and FAISS for entities."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, load_file

from slatewise.features.entities.recall import Recall
from slatewise.features.entities.statistics import Entities, EntityStatistics
from slatewise.features.ranking.click_stats import Snapshot
from slatewise.features.ranking.featurizer import Featurizer
from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import Requests
from slatewise.features.ranking.vector_space import Catalogue, VectorSpace
from slatewise.infra.arrays import Array, Arrays
from slatewise.infra.search_columns import REQUEST_COLUMNS
from slatewise.serving import arguments
from slatewise.serving.panels import Panels
from slatewise.serving.ranking import Network, Ranking, RankingChoices


class Scorer:
    """Reranks results and recommends entities, one request at a time, from an exported release."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.facts = json.loads((self.folder / "scorer.json").read_text())
        self.release: str = self.facts["release"]
        self._zone: str = self.facts.get("timezone", "UTC")
        self._networks: dict[str, Network] = {}

    def _arrays(self, name: str) -> Arrays:
        return load_file(self.folder / f"{name}.safetensors")

    def _network(self, name: str) -> Network:
        import onnxruntime

        if name not in self._networks:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 3
            session = onnxruntime.InferenceSession(self.folder / f"{name}.onnx", options)
            types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
            wanted = {given.name: types[given.type] for given in session.get_inputs()}

            def run(arrays: Arrays) -> Array:
                return np.asarray(
                    session.run(None, {name: arrays[name].astype(kind, copy=False) for name, kind in wanted.items()})[0]
                )

            self._networks[name] = run
        return self._networks[name]

    @cached_property
    def _ranking(self) -> tuple[Ranking, Snapshot]:
        catalogue = Catalogue(VectorSpace.load(self._arrays("space")), self._arrays("catalogue"))
        return Ranking(RankingChoices.load(self.facts["recipe"]), catalogue, self._network), Snapshot(
            self._arrays("click_stats")
        )

    def _history(self, state: bytes | None, session: Sequence[Mapping[str, Any]], now: int) -> History:
        searches = (arguments.search(each, self._zone) for each in session or ())
        today = History.of(
            sorted((each for each in searches if self.facts["until"] <= each["time"] < now), key=itemgetter("time"))
        )
        if not state:
            return today
        arrays = load(bytes(state))
        if (release := arrays["release"].tobytes().decode()) != self.release:
            raise ValueError(
                f"This profile is from release {release}, and this scorer from {self.release}. Export again."
            )
        return History.load(arrays).followed_by(today)

    def rerank(
        self,
        query: str,
        results: Sequence[str],
        time: datetime | str | float,
        state: bytes | None = None,
        session: Sequence[Mapping[str, Any]] = (),
        **columns: Any,
    ) -> list[str]:
        """Return `results` reordered, best first.

        A time is a `datetime`, ISO 8601 or an epoch number; with no zone, it is the site's.
        `state` is the user's from `user_profiles`. `session` holds their searches since the release:
        `time`, `query`, `results`, and `clicks` with `doc_id`, `time` and optionally `dwell_seconds` and `grade`.
        `columns` are any further columns that a request to `slatewise rerank` may have.
        """
        if unknown := columns.keys() - {column.name for column in REQUEST_COLUMNS}:
            raise TypeError(f"A request has no column {min(unknown)}.")
        now, results = arguments.instant(time, self._zone), arguments.listed(results, "results")
        history = self._history(state, session, now)
        if len(results) < 2 or "recipe" not in self.facts:
            return list(results)
        ranking, click_stats = self._ranking
        request = Requests.single(arguments.query(query), map(arguments.identifier, results), now, **columns)
        lists = Featurizer(history, ranking.catalogue)(request, click_stats(request), ranking.choices.features)
        return [results[at] for at in np.argsort(-ranking.slate(lists, ranking.personal(lists)), kind="stable")]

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
