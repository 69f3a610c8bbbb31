"""Candidate entities for a query from every source, with the features that their ranker reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import csr_matrix

from slatewise.features.entities.linking import Linker
from slatewise.features.entities.meanings import FEATURES as MEANING_FEATURES
from slatewise.features.entities.meanings import MeaningRecall, Meanings
from slatewise.features.entities.spelling import Speller
from slatewise.features.entities.statistics import (
    CLICK,
    DOCUMENT,
    PAIR_COLUMNS,
    PANEL,
    QUERY,
    RESULT,
    Entities,
    EntityStatistics,
)
from slatewise.features.lexicon import Index, Texts, row_sums, scale_rows, top_of_rows
from slatewise.features.selection import selected
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, largest, offsets_of
from slatewise.infra.text import keys_of

# The values of a panel's `source` column, and the signals behind each. An entity that several find gets the first.
SOURCES = {
    "clicks": ("own_clicks", "own_recent"),
    "link": ("alias", "linked"),
    "words": (
        "same_words",
        "name_words",
        "name_cover",
        "led_words",
        "led_share",
        "like_words",
        "like_words_lately",
        "about",
        "full_text",
    ),
    "prefix": ("name_prefixes", "led_prefixes"),
    "spelling": ("name_grams", "like_grams", "like_grams_lately", "led_grams"),
    "results": ("own_results", "result_words", "like_results"),
    "meaning": ("meaning", "like_meaning"),
    "session": ("own_followers",),
    "graph": ("graph",),
    "vector": ("vector",),
    "popular": ("popular",),
}
_SPELLING = list(SOURCES).index("spelling")
PER_SIGNAL = 8
SIMILAR_QUERIES = 12
NEAR_SPELLING, NEAR_MEANING = 0.3, 0.25
PER_FULL_TEXT = 16


@dataclass(frozen=True)
class Recalled:
    """The candidate entities of a batch of queries. Arrays are per candidate unless noted."""

    entities: Ragged
    features: Array  # (candidates, features)
    names: list[str]  # of those features
    evidence: Array  # a score by rule, for logs too small to train a ranker on
    source: Array  # index into SOURCES
    understood: Array  # per query: whether anything is known of its words
    meant_only: Array  # per query: whether only the encoder knows anything of it
    clicks: Array  # in the panel for this query
    exposure: Array  # impressions in that panel, weighted by the slot's propensity


def _at(matrix: csr_matrix, rows: Array, columns: Array) -> Array:
    return np.asarray(matrix[rows, columns]).ravel() if len(rows) else np.zeros(0, np.float32)


def _indicator(columns: Ragged, width: int, values: Array | None = None) -> csr_matrix:
    values = np.ones(len(columns.values)) if values is None else values
    return csr_matrix((values.astype(np.float32), columns.values, columns.offsets), (len(columns), width))


def _one_each(columns: Array, width: int) -> csr_matrix:
    """Return a matrix with a 1 in each row's given column, and an empty row where that column is -1."""
    return _indicator(Ragged(columns[columns >= 0], offsets_of(columns >= 0)), width)


def _best_alias(scores: csr_matrix, entity: Array, width: int) -> csr_matrix:
    best = top_of_rows(scores, 64).tocoo()
    cells, cell = np.unique(best.row.astype(np.int64) * width + entity[best.col], return_inverse=True)
    return csr_matrix((largest(cell, best.data, len(cells)), np.divmod(cells, width)), (scores.shape[0], width))


class Recall:
    """Finds candidate entities for queries in the entity statistics, and computes their features."""

    def __init__(self, statistics: EntityStatistics, meanings: Meanings | None = None) -> None:
        self.statistics, entities = statistics, statistics.entities
        self.meaning = MeaningRecall(meanings, statistics) if meanings else None
        self.size = size = len(entities)
        past, aliases = Texts(statistics.queries), entities.aliases
        self.clicks, users, recent = (
            statistics.matrix(name, CLICK, DOCUMENT) for name in ("weight", "users", "recent")
        )
        self.own = {
            "own_clicks": scale_rows(self.clicks, 1 / (row_sums(self.clicks) + 0.5)),
            "own_users": users.log1p(),
            "own_recent": scale_rows(recent, 1 / (row_sums(recent) + 1e-20)),
            "own_results": statistics.matrix("weight", RESULT),
            "own_followers": statistics.matrix("users", QUERY).log1p(),
        }
        self.panel_clicks, self.exposure = (statistics.matrix("weight", CLICK), statistics.matrix("weight", PANEL))
        self.priors = self._priors(users, recent)
        popularity = self.priors["popularity"] + 3 * self.priors["trend"] + 1e-3 * self.priors["degree"]
        self.popular = np.argsort(-popularity, kind="stable")
        self.speller = Speller(past, aliases)
        self.past = IdMap(keys_of(query or " " for query in statistics.queries))

        prior, led = 1 + 0.2 * self.priors["popularity"], users.sqrt()
        named, alias_prior = _one_each(entities.alias_entity, size), prior[entities.alias_entity]
        self.indexes = {
            "alias": ("whole", Index(_as_terms(aliases.whole), "share", 64, named.sign(), prior)),
            "same_words": ("whole", Index(_as_terms(past.whole), "share", 64, users)),
            "name_words": ("words", Index(aliases.words, "bm25", 500, named, prior)),
            "name_prefixes": ("stems", Index(aliases.prefixes, "bm25", 200, named, prior)),
            "about": ("words", Index(entities.about.words, "bm25", 200, None, prior)),
            "led_words": ("words", Index(past.words, "bm25", 500, led, prior)),
            "led_share": ("words", Index(past.words, "share", 200, led)),
            "led_prefixes": ("stems", Index(past.prefixes, "share", 100, led)),
            "led_grams": ("grams", Index(past.grams, "share", 40, led)),
            "result_words": ("words", Index(past.words, "bm25", 500, self.own["own_results"], prior)),
        }
        self.alias_indexes = {
            "name_cover": ("words", Index(aliases.words, "cover", 300, None, alias_prior)),
            "name_grams": ("grams", Index(aliases.grams, "cosine", 150, None, alias_prior)),
        }
        query_prior = 1 + np.log1p(row_sums(users))
        self.like = {
            kind: Index(getattr(past, kind), "cosine", most, None, query_prior)
            for kind, most in (("words", 300), ("grams", 150))
        }
        self.led_to = scale_rows(users, 1 / (row_sums(users) + 1))
        self.led_to_lately = scale_rows(self.own["own_recent"], 1 - 1 / (row_sums(users) + 1))

        # P(entity | alias), from the clicks of queries that are that alias.
        typed = self.past(keys_of(text or "  " for text in aliases.joined(" ")))
        preference = _at(_one_each(typed - 1, len(past)) @ self.clicks, np.arange(len(typed)), entities.alias_entity)
        self.linker = Linker(entities, preference + 1e-3 * alias_prior)
        near = statistics.neighbours
        closeness = np.broadcast_to(1 / (1.0 + np.arange(near.shape[1])), near.shape)
        self.graph = _indicator(
            Ragged(near[near >= 0], offsets_of((near >= 0).sum(axis=1))), size, closeness[near >= 0]
        )

    def _priors(self, users: csr_matrix, recent: csr_matrix) -> Arrays:
        entities = self.statistics.entities
        people, lately = row_sums(users.T), row_sums(recent.T)
        concept = np.unique(keys_of((concepts or [""])[0] for concepts in entities.concepts), return_inverse=True)[1]
        clicked = np.bincount(concept, people > 0)
        return {
            "popularity": np.log1p(people),
            "trend": np.log1p(lately * people.sum() / (lately.sum() + 1e-20)),
            "queries": np.log1p(row_sums(users.sign().T)),
            "in_results": np.log1p(row_sums(self.own["own_results"].T)),
            "degree": np.log1p(self.statistics.degree),
            "names": np.log1p([len(names) for names in entities.names]),
            "name_length": np.log1p([len((names or [""])[0].split()) for names in entities.names]),
            "tags": np.log1p([len(tags) for tags in entities.tags]),
            "concept_clicked": np.log((clicked + 2 * np.mean(people > 0) + 1e-3) / (np.bincount(concept) + 2))[concept],
        }

    def past_queries(self, queries: Sequence[str]) -> csr_matrix:
        """Return a (queries, past queries) matrix with a 1 where the two are the same query."""
        return _one_each(self.past(keys_of(query or " " for query in queries)) - 1, len(self.statistics.queries))

    def signals(self, queries: Sequence[str], texts: Texts) -> tuple[dict[str, csr_matrix], Arrays]:
        """Return each signal's scores (queries, entities), and the features of the queries themselves."""

        @cache
        def terms(kind: str) -> Ragged:
            return _as_terms(texts.whole) if kind == "whole" else getattr(texts, kind)

        past, alias_entity = self.past_queries(queries), self.statistics.entities.alias_entity
        scores = {name: past @ matrix for name, matrix in self.own.items()}
        scores |= {name: index.search(terms(kind)) for name, (kind, index) in self.indexes.items()}
        scores["alias"] = scores["alias"].sign()
        for name, (kind, index) in self.alias_indexes.items():
            scores[name] = _best_alias(index.search(terms(kind)), alias_entity, self.size)
        query_features = {
            "query_clicks": np.log1p(row_sums(past @ self.clicks)),
            "query_words": np.log1p(texts.words.lengths),
        }
        for kind, index in self.like.items():
            similar = top_of_rows(index.search(terms(kind)), SIMILAR_QUERIES)
            query_features[f"likest_{kind}"] = _row_best(similar)
            scores[f"like_{kind}"] = similar.power(4) @ self.led_to
            scores[f"like_{kind}_lately"] = similar.power(4) @ self.led_to_lately
            if kind == "words":
                scores["like_results"] = similar.power(3) @ self.own["own_results"]
        scores["linked"] = _indicator(self.linker(texts), self.size)
        scores["graph"] = scores["linked"] @ self.graph
        return scores, query_features

    def __call__(
        self, queries: Sequence[str], texts: Texts, nearest: Array, least: int, names: Sequence[str] | None = None
    ) -> Recalled:
        """Return `least` or more candidates for each query, with the features in `names`, or by default all.

        `nearest` (queries, k) holds the vector index's results, with -1 for none.
        """
        corrected = self.speller(texts)
        scores, query_features = self.signals(queries, corrected)
        count, most = len(queries), max(PER_SIGNAL, least)
        if self.meaning:
            # A slip is corrected for the encoder too. Otherwise it gets the query whole, with its stop words.
            slipped = zip(queries, corrected.joined(" "), corrected.whole != texts.whole, strict=True)
            vectors = self.meaning.encode([right if is_wrong else query for query, right, is_wrong in slipped])
            query_features["likest_meaning"] = _row_best(like := self.meaning.like(vectors))
            scores["like_meaning"] = like.power(8) @ self.led_to
        found = {
            name: top_of_rows(matrix, most if name in ("own_clicks", "led_words", "name_words") else PER_SIGNAL).tocoo()
            for name, matrix in scores.items()
            if name != "own_users"
        }
        cells = {name: top.row.astype(np.int64) * self.size + top.col for name, top in found.items()}
        first = np.arange(count)[:, None] * self.size
        cells |= {"vector": (first + nearest)[nearest >= 0], "popular": (first + self.popular[:least]).ravel()}
        if self.meaning:
            cells["meaning"] = (first + (meant := self.meaning.nearest(vectors)))[meant >= 0]
        # A ranker is given no candidates of a kind that it has not been trained on.
        if full_text := self.statistics.entities.full_text if not names or "bm25" in names else None:
            top = top_of_rows(full_text.search(corrected), PER_FULL_TEXT).tocoo()
            cells["full_text"] = top.row.astype(np.int64) * self.size + top.col
        listed = [(at, cells[name]) for at, signals in enumerate(SOURCES.values()) for name in signals if name in cells]
        unique, where = np.unique(np.concatenate([part for _, part in listed]), return_index=True)
        source = np.repeat([at for at, _ in listed], [len(part) for _, part in listed])[where]
        query, entity = np.divmod(unique, self.size)
        source[(corrected.whole != texts.whole)[query] & (source < _SPELLING)] = _SPELLING

        entities = Ragged(entity, offsets_of(np.bincount(query, minlength=count)))
        features = {name: values[entity] for name, values in self.priors.items()}
        features |= full_text.features(corrected, entities) if full_text else {}
        features |= self.meaning.features(vectors, entities) if self.meaning else {}
        features |= {name: values[query] for name, values in query_features.items()}
        best = {}
        for name, matrix in scores.items():
            values, best[name] = _at(matrix, query, entity), _row_best(matrix)
            features |= {name: np.sqrt(values), f"{name}_of_best": np.square(values / (best[name][query] + 1e-9))}
        past = self.past_queries(queries)
        clicks, exposure = (_at(past @ matrix, query, entity) for matrix in (self.panel_clicks, self.exposure))
        features["panel_click_rate"] = np.where(exposure > 0, np.sqrt(clicks / (exposure + 5)), 0)
        exact = [name for kind in ("clicks", "words", "prefix", "results") for name in SOURCES[kind]]
        understood = (sum(best[name] for name in exact if name in best) > 0) | (
            np.maximum(best["name_grams"], query_features["likest_grams"]) > NEAR_SPELLING
        )
        bm25, meaning = (features.get(name, np.zeros(len(entity))) for name in ("bm25", "meaning"))
        understood |= largest(query, bm25 > 0, count)
        meant_only = largest(query, meaning > NEAR_MEANING, count) & ~understood
        table = np.stack(selected(features, names), axis=1).astype(np.float16)
        matched = sum(
            features[name] for name in ("alias", "name_words", "name_prefixes", "name_grams", "led_words", "like_grams")
        )
        click_rate = np.where(
            exposure > 0,
            features["panel_click_rate"],
            features["own_clicks"] / (1 + row_sums(past @ self.exposure))[query],
        )
        evidence = (
            100 * click_rate + matched + 0.3 * features["about"] + 0.05 * (features["popularity"] + features["degree"])
        )
        return Recalled(
            entities,
            table,
            list(names or features),
            evidence + 2 * bm25 + 3 * meaning,
            source,
            (understood | meant_only) & (texts.words.lengths > 0),
            meant_only,
            clicks,
            exposure,
        )


def feature_names(meanings: Meanings | None = None) -> list[str]:
    """Return the names of the features of a recalled entity, found by recalling for one blank query."""
    entities = Entities(["a"], [["a"]], [[]], [[]], [""])
    pairs = {name: np.zeros(1, np.int64) for name in PAIR_COLUMNS}
    statistics = EntityStatistics(entities, ["a"], np.ones(1, bool), pairs, np.full((1, 1), -1), np.zeros(1))
    blank = Recall(statistics)(["a"], Texts(["a"]), np.full((1, 1), -1), 1).names
    return [*blank, *(MEANING_FEATURES if meanings else ())]


def _as_terms(keys: Array) -> Ragged:
    """Return each key as a row of one term, and key 0 as an empty row."""
    return Ragged(keys[keys != 0], offsets_of(keys != 0))


def _row_best(matrix: csr_matrix) -> Array:
    best, filled = np.zeros(matrix.shape[0], np.float32), np.diff(matrix.indptr) > 0
    best[filled] = np.maximum.reduceat(matrix.data, matrix.indptr[:-1][filled])
    return best
