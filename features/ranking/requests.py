"""Lists to rank, and the part of history that each may see."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from slatewise.features.ranking.attributes import DOC, IS_PAST, NAME, NUMBER, VALUE, entries_of, level
from slatewise.features.ranking.history import HISTORY_LISTS, HISTORY_SEARCHES, History, Timeline
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Arrays, Ragged, mix, offsets_of, pairs_among, spans
from slatewise.infra.search_columns import REQUEST_COLUMNS, SearchColumn
from slatewise.infra.text import key_rows, keys_of, query_terms, signatures

_COLUMN = "columns."


def encode_column(column: SearchColumn, values: Sequence[Any]) -> Array | Ragged:
    """Return a search column as features read it: ids as keys, with 0 for none, and numbers with NaN for none."""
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

    def __len__(self) -> int:
        return len(self.time)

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
        own = {name: values for name, values in vars(self).items() if name != "columns"}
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
        return Timeline(h, h.user[keys.owner], keys.values, h.time[keys.owner])

    def of_clicks(self, keys: Ragged) -> Timeline:
        """Return a timeline of these keys, given as one row for each click."""
        h = self.history
        return Timeline(h, h.click_user[keys.owner], keys.values, h.click_time[keys.owner])

    @cached_property
    def clicks(self) -> Timeline:
        """A timeline of all of each user's clicks, under key 0."""
        h = self.history
        return Timeline(h, h.click_user, np.zeros_like(h.click_doc), h.click_time)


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
        self.history_start = self._since(HISTORY_SEARCHES)
        self.lists_start = self._since(HISTORY_LISTS)
        self.session = np.maximum(history.tick(self.session_start), self.lists_start)

    def _since(self, searches: int) -> Array:
        """Return the tick of the oldest among each request's last `searches` searches."""
        oldest = np.append(self.history.time, 0)[np.maximum(self.first, self.stop - searches)]
        return np.where(self.stop > self.first, self.history.tick(oldest), self.now)

    def counts(self, timeline: Timeline, request: Array, key: Array, since: Array) -> list[Array]:
        """Return running counts of a key's events at `since`, at the session's start, and at the cutoff."""
        ticks = (since[request], self.session[request], self.now[request])
        return timeline.before(self.requests.user[request], key, *ticks)

    @cached_property
    def click_counts(self) -> list[Array]:
        every = np.arange(len(self.requests))
        return self.counts(self.indexed.clicks, every, np.zeros_like(every), self.history_start)

    def latest_clicks(self, most: int) -> tuple[Array, Array, Array]:
        """Return the user's latest `most` clicks before each request, as (request, click, how many clicks ago)."""
        start, _, stop = self.click_counts
        request, at = spans(np.maximum(start, stop - most), stop)
        return request, self.indexed.clicks.order[at], stop[request] - 1 - at

    def shared_terms(self, request: Array, search: Array) -> Array:
        """Count the words that each request's query shares with an earlier search's."""
        ours = self.requests.terms.take(request)
        theirs = self.history.terms.take(search[ours.owner])
        same = theirs.values == ours.values[theirs.owner]
        return np.bincount(ours.owner[theirs.owner[same]], minlength=len(request))

    @cached_property
    def candidate_entries(self) -> tuple[Array, Array]:
        """The entries that are about a candidate, as (candidate, entry)."""
        entries = self.requests.attributes
        if not len(entries.values):
            return entries.owner, entries.values
        candidate = pairs_among(self.docs, entries.values[:, DOC], entries.owner)
        kept = (candidate >= 0) & (entries.values[:, DOC] != 0)
        return candidate[kept], entries.values[kept]

    @cached_property
    def _past(self) -> tuple[Array, Array]:
        candidate, entries = self.candidate_entries
        return candidate[past := entries[:, IS_PAST] > 0], entries[past]

    @cached_property
    def candidate_numbers(self) -> Array:
        """Each candidate's numeric attributes from the catalogue, as they were at the request's time."""
        space, numbers, (candidate, past) = (
            self.catalogue.space,
            self.catalogue.numbers[self.candidate_rows],
            self._past,
        )
        for column in np.flatnonzero(np.isin(space.number_keys, past[:, NAME])) if len(past) else ():
            at = past[:, NAME] == space.number_keys[column]
            was = level(past[at, NUMBER].view(np.float64), space.number_quantiles[column])
            numbers[candidate[at], column] = np.nan_to_num(was)
        return numbers

    @cached_property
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

    @cached_property
    def candidate_vectors(self) -> Array:
        return self.catalogue.vectors[self.candidate_rows]

    @cached_property
    def query_vectors(self) -> Array:
        return self.catalogue.space.embed(self.requests.terms)
