"""Lists to rank, and the part of history that each may see."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from slatewise.features.ranking.attributes import DOC, IS_PAST, NAME, NONE, NUMBER, VALUE, entries_of, level
from slatewise.features.ranking.history import HISTORY_LISTS, HISTORY_SEARCHES, History, Timeline
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import (
    Array,
    Arrays,
    Ragged,
    indices,
    lazy,
    mix,
    offsets_of,
    or_zero,
    pairs_among,
    spans,
)
from slatewise.infra.search_columns import REQUEST_COLUMNS, SearchColumn
from slatewise.infra.text import key_rows, keys_of, query_terms, signatures

COUNTED_TERMS = 6
_COLUMN = "columns."
_NO_KEY, _ONE_EMPTY_ROW = np.zeros(1, np.int64), np.zeros(2, np.int64)
_BLANK: dict[str, Array | Ragged] = {  # one request's column, where it is not given
    "id": _NO_KEY,
    "sort": _NO_KEY,
    "ids": Ragged(_NO_KEY[:0], _ONE_EMPTY_ROW),
    "attributes": Ragged(NONE, _ONE_EMPTY_ROW),
}
_WINDOWS = np.array([[HISTORY_SEARCHES], [HISTORY_LISTS]])


def encode_column(column: SearchColumn, values: Sequence[Any]) -> Array | Ragged:
    """Return a search column as features read it: ids as keys, with 0 for none, and numbers with NaN for none."""
    if len(values) == 1 and not values[0] and column.kind in _BLANK and values[0] != 0:
        return _BLANK[column.kind]
    if column.kind == "ids":
        return key_rows(map(str, each or ()) for each in values)
    if column.kind == "attributes":  # each value is a list of (name, doc_id, value)
        return entries_of(values)
    if column.kind in ("id", "sort"):
        return keys_of("" if each is None else str(each) for each in values)
    return np.array(values, np.float64) if column.kind == "number" else np.array(list(map(bool, values)), bool)


@dataclass(frozen=True, kw_only=True)
class Requests:
    """Lists to rank, with one item of each array for each list."""

    user: Array  # as in the history
    time: Array
    cutoff: Array  # nothing from this instant on may be seen: `time`, or earlier for a slate made in advance
    query: Array
    terms: Ragged
    signature: Array
    docs: Ragged  # in the engine's order
    columns: Mapping[str, Array | Ragged]  # those of `REQUEST_COLUMNS`, as `encode_column` gives them

    @classmethod
    def of(
        cls,
        queries: Sequence[str],
        results: Iterable[Iterable[str]],
        time: Array,
        cutoff: Array | None = None,
        columns: Mapping[str, Sequence[Any]] | None = None,
    ) -> Requests:
        """Make one user's requests from query keys and document ids."""
        given, nulls = columns or {}, [None] * len(queries)
        return cls(
            user=np.zeros(len(queries), np.int64),
            time=time,
            cutoff=time if cutoff is None else cutoff,
            query=keys_of(queries),
            terms=query_terms(queries),
            signature=signatures(queries),
            docs=key_rows(results),
            columns={each.name: encode_column(each, given.get(each.name, nulls)) for each in REQUEST_COLUMNS},
        )

    @classmethod
    def single(cls, query: str, results: Iterable[str], time: int, **columns: Any) -> Requests:
        return cls.of([query], [results], np.array([time]), columns={name: [value] for name, value in columns.items()})

    @classmethod
    def joined(cls, parts: Sequence[Requests]) -> Requests:
        """Put single requests end to end, each as that of a user of its own."""
        if len(parts) == 1:
            return parts[0]
        flat: list[dict[str, Any]] = [part._flat() for part in parts]
        join: Any = {Ragged: Ragged.joined, np.ndarray: np.concatenate}
        found = {name: join[type(values)]([each[name] for each in flat]) for name, values in flat[0].items()}
        return cls._from_flat(found | {"user": np.arange(len(parts))})

    def __len__(self) -> int:
        return len(self.time)

    @lazy
    def counted_terms(self) -> tuple[Ragged, Ragged]:
        """Each request's terms that have counters, and for each candidate the indices of its request's among them."""
        typed = self.terms.head(COUNTED_TERMS)
        return typed, typed.at(self.docs.owner)

    @property
    def market(self) -> Array:
        return cast(Array, self.columns["market"])

    @property
    def attributes(self) -> Ragged:
        """Each request's entries, as `attributes.entries` gives them."""
        return cast(Ragged, self.columns["attributes"])

    @property
    def pinned(self) -> Array:
        """Whether each candidate holds its place."""
        given = cast(Ragged, self.columns["pinned"])
        if not len(given.values):
            return np.zeros(len(self.docs.values), bool)
        return pairs_among(given, self.docs.values, self.docs.owner) >= 0

    def _flat(self) -> dict[str, Array | Ragged]:
        own = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "columns"}
        return own | {_COLUMN + name: values for name, values in self.columns.items()}

    @classmethod
    def _from_flat(cls, flat: dict[str, Any]) -> Requests:
        columns = {name.removeprefix(_COLUMN): flat.pop(name) for name in list(flat) if name.startswith(_COLUMN)}
        return cls(**flat, columns=columns)

    def take(self, rows: Array) -> Requests:
        return self._from_flat({k: v.take(rows) if isinstance(v, Ragged) else v[rows] for k, v in self._flat().items()})

    def dump(self) -> Arrays:
        parts = (v.dump(k) if isinstance(v, Ragged) else {k: v} for k, v in self._flat().items())
        return {name: values for part in parts for name, values in part.items()}

    @classmethod
    def load(cls, arrays: Arrays) -> Requests:
        ragged = {name: Ragged.load(arrays, name) for name in arrays if f"{name}_lengths" in arrays}
        return cls._from_flat({k: v for k, v in arrays.items() if k.removesuffix("_lengths") not in ragged} | ragged)


class HistoryIndex:
    """A history with the catalogue rows of its clicks, from which features make their timelines."""

    def __init__(self, history: History, catalogue: Catalogue) -> None:
        self.history, self.catalogue = history, catalogue
        self.click_rows = catalogue.rows(history.click_doc)

    def of_searches(self, keys: Ragged) -> Timeline:
        """Return a timeline of these keys, given as one row for each search."""
        h = self.history
        return Timeline(h, h.user[keys.owner], keys.values, h.search_ticks[keys.owner])

    def of_clicks(self, keys: Ragged) -> Timeline:
        """Return a timeline of these keys, given as one row for each click."""
        h = self.history
        return Timeline(h, h.click_user[keys.owner], keys.values, h.click_ticks[keys.owner])

    @lazy
    def clicks(self) -> Timeline:
        """A timeline of all of each user's clicks, under key 0."""
        h = self.history
        return Timeline(h, h.click_user, np.zeros(len(h.click_doc), np.int64), h.click_ticks)


class RequestContext:
    """Requests with the history that each may see. Arrays are per request, or per candidate where named so."""

    def __init__(self, indexed: HistoryIndex, requests: Requests) -> None:
        self.indexed, self.requests = indexed, requests
        self.history = history = indexed.history
        self.catalogue = indexed.catalogue
        self.docs = requests.docs
        self.asked = requests.docs.owner  # each candidate's request
        self.size = len(self.asked)
        self.candidate_rows = self.catalogue.rows(requests.docs.values)
        self.first, self.stop = history.searches_before(requests.user, requests.cutoff)
        self.session_start = history.session_start(requests.user, requests.time, requests.cutoff)
        self.now = history.tick(requests.cutoff)
        oldest = np.maximum(self.first, self.stop - _WINDOWS)
        history_start, lists_start = np.where(self.stop > self.first, history.tick(history.times[oldest]), self.now)
        session = np.maximum(history.tick(self.session_start), lists_start)
        # For each request: the ticks at which a window of its history starts, its session starts, and both end.
        self.whole_history = np.array([history_start, session, self.now])
        self.latest_lists = np.array([lists_start, session, self.now])
        self._latest_clicks: dict[int, tuple[Array, Array, Array]] = {}

    def counts(self, timeline: Timeline, request: Array, key: Array, window: Array) -> Array:
        """Return running counts of a key's events at the window's start, at the session's, and at the cutoff."""
        return timeline.before(self.requests.user[request], key, window.take(request, axis=1))

    @lazy
    def click_counts(self) -> Array:
        user = self.requests.user
        return self.indexed.clicks.before(user, np.zeros(len(user), np.int64), self.whole_history)

    def latest_clicks(self, most: int) -> tuple[Array, Array, Array]:
        """Return the user's latest `most` clicks before each request, as (request, click, how many clicks ago)."""
        if most not in self._latest_clicks:
            start, stop = self.click_counts[0], self.click_counts[2]
            request, at = spans(np.maximum(start, stop - most), stop)
            self._latest_clicks[most] = request, self.indexed.clicks.order[at], (stop - 1)[request] - at
        return self._latest_clicks[most]

    def shared_terms(self, request: Array, search: Array) -> Array:
        """Count the words that each request's query shares with an earlier search's."""
        theirs, ours = self.history.terms.take(search), self.query_terms
        same = (ours.take(request[theirs.owner], axis=0) == theirs.values[:, None]).nonzero()[0]
        return np.bincount(theirs.owner[same], minlength=len(request))

    @lazy
    def query_terms(self) -> Array:
        """Each request's terms, padded with 0, which is no term's key."""
        return self.requests.terms.padded(self.requests.terms.longest)

    @lazy
    def candidate_entries(self) -> tuple[Array, Array]:
        """The entries that are about a candidate, as (candidate, entry)."""
        entries = self.requests.attributes
        if not len(entries.values):
            return entries.owner, entries.values
        candidate = pairs_among(self.docs, entries.values[:, DOC], entries.owner)
        kept = (candidate >= 0) & (entries.values[:, DOC] != 0)
        return candidate[kept], entries.values[kept]

    @lazy
    def _past(self) -> tuple[Array, Array]:
        candidate, entries = self.candidate_entries
        return candidate[past := entries[:, IS_PAST] > 0], entries[past]

    @lazy
    def candidate_numbers(self) -> Array:
        """Each candidate's numeric attributes from the catalogue, as they were at the request's time."""
        space, numbers, (candidate, past) = (
            self.catalogue.space,
            self.catalogue.numbers.take(self.candidate_rows, axis=0),
            self._past,
        )
        for column in indices(np.isin(space.number_keys, past[:, NAME])) if len(past) else ():
            at = past[:, NAME] == space.number_keys[column]
            was = level(past[at, NUMBER].view(np.float64), space.number_quantiles[column])
            numbers[candidate[at], column] = or_zero(was)
        return numbers

    @lazy
    def candidate_traits(self) -> Ragged:
        """Each candidate's categories from the catalogue, as they were at the request's time."""
        traits, (candidate, past) = self.catalogue.traits.take(self.candidate_rows), self._past
        if not len(past) or not len(traits.values):
            return traits
        names = self.catalogue.trait_names.take(self.candidate_rows).values
        kept = ~np.isin(mix(names, traits.owner), mix(past[:, NAME], candidate))
        were = (past[:, VALUE] != 0) & np.isin(past[:, NAME], self.catalogue.category_names)
        owner = np.append(traits.owner[kept], candidate[were])
        values = np.append(traits.values[kept], past[were, VALUE])[np.argsort(owner, kind="stable")]
        return Ragged(values, offsets_of(np.bincount(owner, minlength=self.size)))

    @lazy
    def candidate_vectors(self) -> Array:
        return self.catalogue.vectors.take(self.candidate_rows, axis=0)

    @lazy
    def query_vectors(self) -> Array:
        return self.catalogue.space.embed(self.requests.terms)
