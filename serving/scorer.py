"""Serves the folder that `slatewise export scorer` wrote. Needs ONNX Runtime, and FAISS for entities."""

from __future__ import annotations

import json
import mmap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load

from slatewise.features.entities.meanings import Meanings
from slatewise.features.entities.recall import Recall
from slatewise.features.entities.statistics import Entities, EntityStatistics
from slatewise.features.ranking.click_stats import Snapshot, lookups
from slatewise.features.ranking.featurizer import Featurizer
from slatewise.features.ranking.history import History
from slatewise.features.ranking.items import Items
from slatewise.features.ranking.requests import Requests
from slatewise.features.ranking.vector_space import Catalogue, VectorSpace
from slatewise.features.ranking.views import CART
from slatewise.features.sentence_encoder import SentenceEncoder
from slatewise.infra.arrays import Array, Arrays, Ragged
from slatewise.infra.logged_values import chosen_sort
from slatewise.infra.search_columns import REQUEST_COLUMNS
from slatewise.infra.text import plain
from slatewise.serving import arguments, explain
from slatewise.serving.panels import Panels
from slatewise.serving.ranking import Network, Ranking, RankingChoices
from slatewise.serving.rules import Rules

FACTS = "scorer.json"  # an export removes it first and writes it last
Logged = Mapping[str, Any]
Counts = Callable[[Array], Array]  # the totals of each counter, by its key
_COLUMNS = {column.name for column in REQUEST_COLUMNS if column.kind != "attributes"}


class Ranked(NamedTuple):
    doc_ids: list[str]  # best first
    scores: list[float]  # strictly falling; a difference is about the log of a ratio of clicks, or of the objective


def as_given(results: Sequence[Any]) -> Ranked:
    return Ranked(list(results), (0 - np.log1p(np.arange(len(results)))).tolist())


class Asked(NamedTuple):
    """One request, as `arguments` reads it."""

    results: list[Any]  # as they were given
    request: Requests
    history: History


def onnx_network(model: Path | bytes) -> Network:
    """Load a model as a function of NumPy arrays that runs on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options)
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
    wanted, output = {given.name: types[given.type] for given in session.get_inputs()}, [session.get_outputs()[0].name]

    def run(arrays: Arrays) -> Array:
        inputs: Arrays = {name: arrays[name].astype(kind, copy=False) for name, kind in wanted.items()}
        return np.asarray(session.run(output, inputs)[0])

    return run


def _mapped(file: Path) -> mmap.mmap:
    with file.open("rb") as opened:
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)


class Scorer:
    """Reranks results and recommends entities, one request at a time, from an exported release."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.facts = json.loads((self.folder / FACTS).read_text())
        self.release: str = self.facts["release"]
        # What a request may have beside its query, results and time.
        self.columns: list[str] = sorted({*_COLUMNS, *self.facts["context"], *self.facts["result_attributes"]})
        self.zone: str = self.facts["timezone"]
        graded = enumerate((self.facts["cart_actions"], self.facts["purchase_actions"]), CART)
        self.grades = {plain(name): grade for grade, names in graded for name in names}
        # Each file is read when it is first needed, by when a later export may have taken its name.
        self._files = files = {name: _mapped(self.folder / name) for name in self.facts["files"]}
        # It does not refer to `self`, so a scorer is freed as soon as it is dropped.
        self._network = cache(lambda name: onnx_network(files[f"{name}.onnx"][:]))

    def __reduce__(self) -> tuple[type[Scorer], tuple[Path]]:
        return Scorer, (self.folder,)

    def _arrays(self, name: str) -> Arrays:
        return load(self._files[f"{name}.safetensors"][:])

    @cached_property
    def _ranking(self) -> tuple[Ranking, Ranking, Snapshot]:
        """The stages for last night's counts of clicks, those for today's as well, and last night's counts."""
        catalogue = Catalogue(VectorSpace.load(self._arrays("space")), self._arrays("catalogue"))
        choices, rules = RankingChoices.load(self.facts["recipe"]), Rules.load(self._arrays("rules"))
        items = Items.load(self._arrays("items")) if choices.ranks_by_items else None
        ranking = Ranking(choices, catalogue, self._network, rules, (lambda: items) if items else None)
        return ranking, ranking.knowing_today(), Snapshot(self._arrays("click_stats"))

    def _history(self, user: Arrays, searches: Sequence[Logged], views: Sequence[Logged], now: int) -> History:
        """Return the user's state, followed by what they have done since. The state may be of any release."""
        history, until, by_time = History.load(user) if user else None, self.facts["until"], itemgetter("time")
        if history is not None and not searches and not views:
            return history
        if history is not None and user["release"].tobytes().decode() != self.release:
            times = (history.time, history.click_time, history.views.time)
            until = int(user["until"][0]) if "until" in user else 1 + max(each.max(initial=0) for each in times)
        searches, views = sorted(searches, key=by_time), sorted(views, key=by_time)
        since = History.of(*([each for each in events if until <= each["time"] < now] for events in (searches, views)))
        if history is None:
            return since
        earlier = (each for each in searches if each["time"] < until)
        late = [{**each, "clicks": [click for click in each["clicks"] if click["time"] >= until]} for each in earlier]
        if late := [each for each in late if each["clicks"]]:
            history = history.with_clicks(History.of(late))
        return history.followed_by(since)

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

    def asked(
        self,
        query: Any,
        results: Any,
        now: int,
        state: bytes | None,
        searches: Sequence[Logged],
        views: Sequence[Logged],
        columns: Logged,
    ) -> Asked:
        """Read a request. `searches` and `views` are as `arguments.search` and `arguments.view` give them."""
        results, user = arguments.listed(results, "results"), load(bytes(state)) if state else {}
        request = self._request(query, list(map(arguments.identifier, results)), now, dict(columns), user)
        return Asked(results, request, self._history(user, searches, views, now))

    def _given(
        self,
        query: str,
        results: Sequence[str],
        time: datetime | str | float,
        state: bytes | None = None,
        session: Sequence[Logged] = (),
        views: Sequence[Logged] = (),
        context: Logged | None = None,
        **columns: Any,
    ) -> Asked:
        now = arguments.instant(time, self.zone)
        searches = [arguments.search(each, self.zone, self.facts["result_attributes"]) for each in session or ()]
        viewed = [arguments.view(each, self.zone, self.grades) for each in views or ()]
        return self.asked(query, results, now, state, searches, viewed, {**(context or {}), **columns})

    def _featurized(self, asked: Sequence[Asked], today: Counts | None) -> tuple[Ranking, Requests, Arrays]:
        requests = Requests.joined([each.request for each in asked])
        history = History.joined([each.history for each in asked], range(len(asked)))
        (of_night, of_today, snapshot), keys = self._ranking, lookups(requests)[0]
        ranking, totals = (of_today, snapshot.of(keys) + today(keys)) if today else (of_night, snapshot.of(keys))
        return ranking, requests, Featurizer(history, ranking.catalogue)(requests, totals, ranking.choices.features)

    def _has_order(self, asked: Asked) -> bool:
        return len(asked.results) > 1 and "recipe" in self.facts

    def answers(self, asked: Sequence[Asked], today: Counts | None = None) -> list[Ranked]:
        """Order each request's results. Several cost little more than one. `today` has the clicks since the release."""
        found = {}
        if wanted := [at for at, each in enumerate(asked) if self._has_order(each)]:
            ranking, requests, lists = self._featurized([asked[at] for at in wanted], today)
            scores = ranking.served(requests, lists, ranking.slate(lists, ranking.personal(lists))).scores
            for row, at in enumerate(wanted):
                order = (-(own := requests.docs.having(scores)[row])).argsort()
                found[at] = Ranked([asked[at].results[place] for place in order.tolist()], own[order].tolist())
        return [found.get(at) or as_given(each.results) for at, each in enumerate(asked)]

    def reasons(self, asked: Asked, today: Counts | None = None) -> list[dict[str, Any]]:
        """Order one request's results, and say why each moved."""
        if not self._has_order(asked):
            return explain.unexplained(asked.results)
        return explain.explained(*self._featurized([asked], today), asked.results)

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
        return self.answers([self._given(query, results, time, state, session, views, context, **columns)])[0]

    def explain(self, *request: Any, **columns: Any) -> list[dict[str, Any]]:
        """Return each result, best first, with where it `was` and its `reasons`. It takes what `ranked` takes."""
        return self.reasons(self._given(*request, **columns))

    def rerank(self, *request: Any, **columns: Any) -> list[str]:
        """Return `results` reordered, best first. It takes what `ranked` takes."""
        return self.ranked(*request, **columns).doc_ids

    @cached_property
    def _panels(self) -> Panels:
        import faiss

        statistics = EntityStatistics.load(Entities.load(self._arrays("entities")), self._arrays("knowledge"))
        index, facts = (
            faiss.deserialize_index(np.frombuffer(self._files["entities.faiss"], np.uint8)),
            self.facts["panel"],
        )
        ranker = self._network("panel") if facts["ranked"] else None
        meanings = None
        if statistics.encodings:
            meanings = Meanings.load(
                SentenceEncoder(self._arrays("encoder")), statistics, self._files.get("meanings.faiss")
            )
        return Panels(
            Recall(statistics, meanings),
            index,
            facts["buckets"],
            self._network("matcher"),
            ranker,
            self.release,
            facts["size"],
            facts["explore"],
            facts["features"],
            facts["rule_weight"],
        )

    def recommended(self, query: str, top: int = 10) -> tuple[list[str], list[float]]:
        """Return the ids of the entities for this query, best first, and their scores."""
        if "panel" not in self.facts:
            return [], []
        (items,), ids = self._panels([arguments.query(query)], top), self._panels.recall.statistics.entities.ids
        return [ids[item.entity] for item in items], [item.score for item in items]

    def recommend(self, query: str, top: int = 10) -> list[str]:
        """Return the ids of the entities for this query, best first."""
        return self.recommended(query, top)[0]
