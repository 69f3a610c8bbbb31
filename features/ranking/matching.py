"""Features from content: the document against the query, and against the user's past."""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking.history import HISTORY_RESULTS, Timeline
from slatewise.features.ranking.requests import HistoryIndex, RequestContext
from slatewise.infra.arrays import Arrays, Ragged, largest, total, unit
from slatewise.infra.text import QUERY_TERMS, bits_set

PROFILE_CLICKS = 32


class Matching:
    """Computes the features that match a candidate's words, attributes and vector to the query and the history."""

    def __init__(self, indexed: HistoryIndex) -> None:
        history, catalogue = indexed.history, indexed.catalogue
        self.typed = indexed.of_searches(history.terms)
        self.clicked_terms = indexed.of_clicks(catalogue.terms.take(indexed.click_rows))
        self.clicked_traits = indexed.of_clicks(catalogue.traits.take(indexed.click_rows))
        shown = history.shown.head(HISTORY_RESULTS if len(catalogue.traits.values) else 0)
        traits = catalogue.traits.take(catalogue.rows(shown.values))
        self.seen_traits = indexed.of_searches(Ragged(traits.values, traits.offsets[shown.offsets]))

    def __call__(self, context: RequestContext) -> Arrays:
        return self._terms(context) | self._traits(context) | _sub_words(context) | _profile_features(context)

    def _terms(self, context: RequestContext) -> Arrays:
        space, query = context.catalogue.space, context.requests.terms
        terms = context.catalogue.terms.take(context.candidate_rows)
        idf = context.catalogue.term_idf.take(context.candidate_rows).values
        request = context.asked[terms.owner]
        query_place = np.full(len(idf), -1)
        for place, column in enumerate(query.padded(int(query.lengths.max(initial=0))).T):
            query_place[column[request] == terms.values] = place
        matched = query_place >= 0
        query_idf = space.idf[space.words(query.values)]
        query_weight = query.sum(query_idf)[context.asked]
        weight, match_weight = terms.sum(idf) + 1e-3, terms.sum(idf * matched)
        matches, query_length = terms.sum(matched), query.lengths[context.asked]
        hit = np.flatnonzero(matched)
        in_order = matched & (query_place == np.roll(query_place, 1) + 1) & (query_place > 0)
        # A word that few of the list's documents match tells them apart, however common elsewhere.
        word = request[hit] * QUERY_TERMS + query_place[hit]
        list_idf = np.log((context.docs.lengths[request[hit]] + 1) / np.bincount(word)[word])
        unmatched = np.flatnonzero(~matched)
        strength = context.docs.having(match_weight / (query_weight + 1e-3))
        grid = strength.padded(int(context.docs.lengths.max(initial=1)) + 1)
        below = np.maximum.accumulate(grid[:, ::-1], axis=1)[:, ::-1][context.asked, context.docs.place + 1]
        above = np.maximum.accumulate(np.roll(grid, 1, axis=1), axis=1)[context.asked, context.docs.place]
        features = {
            # The engine had reasons of its own to put a document above a better match.
            "better_match_below": below - strength.values,
            "better_match_above": above - strength.values,
            "doc_terms_missed": np.minimum(terms.lengths - matches, 4),
            "one_doc_term_missed": (terms.lengths - matches == 1) & (matches > 0),
            "query_all_matched": (matches == query_length) & (matches > 0),
            "one_word_doc": terms.lengths == 1,
            "match_in_list_weight": total(terms.owner[hit], list_idf, context.size),
            "most_telling_match": largest(terms.owner[hit], list_idf, context.size),
            "unmatched_weight": np.log1p(np.maximum(weight - match_weight, 0)),
            "rarest_unmatched": largest(terms.owner[unmatched], idf[unmatched], context.size),
            "last_doc_term_matched": terms.sum(matched & (terms.place == terms.lengths[terms.owner] - 1)),
            "query_length": np.log1p(query_length),
            "query_weight": np.log1p(query_weight),
            "doc_length": np.log1p(terms.lengths),
            "doc_weight": np.log1p(weight),
            "terms_matched": matches,
            "terms_in_order": terms.sum(in_order & (terms.place > 0)),
            "match_weight": np.log1p(match_weight),
            "query_covered": match_weight / (query_weight + 1e-3),
            "doc_covered": match_weight / weight,
            "query_terms_missed": np.log1p(query_length - matches),
            "exact_match": (matches == query_length) & (matches == terms.lengths) & (matches > 0),
            "first_doc_term_matched": terms.sum(matched & (terms.place == 0)),
            "first_query_term_matched": terms.sum(query_place == 0),
            "last_query_term_matched": terms.sum(matched & (query_place == query.lengths[request] - 1)),
            "rarest_match": largest(terms.owner[hit], idf[hit], context.size),
        }
        for name, timeline in (("typed", self.typed), ("clicked", self.clicked_terms)):
            start, session, stop = context.counts(timeline, request, terms.values, context.history_start)
            known = np.flatnonzero(stop > start)
            owner, other = terms.owner[known], ~matched[known]
            ever = idf[known] * np.log1p((stop - start)[known])
            lately = idf[known] * (stop > session)[known]
            features |= {
                f"{name}_terms": total(owner, ever, context.size) / weight,
                f"{name}_other_terms": np.log1p(total(owner, ever * other, context.size)),
                f"{name}_session_terms": total(owner, lately, context.size) / weight,
                f"{name}_session_other_terms": np.log1p(total(owner, lately * other, context.size)),
            }
        return features

    def _traits(self, context: RequestContext) -> Arrays:
        traits = context.candidate_traits
        request = context.asked[traits.owner]

        def count(timeline: Timeline) -> list[np.ndarray]:
            start, session, stop = context.counts(timeline, request, traits.values, context.lists_start)
            return [stop - start, stop - session]

        (clicked, lately), (seen, _) = count(self.clicked_traits), count(self.seen_traits)
        rate = ((traits.sum(clicked) + 0.1) / (traits.sum(seen) + 1))[traits.owner]
        usual = (np.bincount(request, clicked) + 0.1)[request] / (np.bincount(request, seen) + 1)[request]
        lift = np.log((clicked + 2 * usual) / ((seen + 2) * usual))
        length = np.maximum(traits.lengths, 1)
        return {
            "traits_clicked": traits.sum(np.log1p(clicked)) / length,
            "traits_clicked_in_session": traits.sum(np.log1p(lately)) / length,
            "traits_click_rate": traits.sum(rate) / length,
            "traits_lift": traits.sum(lift),
            "traits_best_lift": largest(traits.owner, lift, context.size),
        }


def _sub_words(context: RequestContext) -> Arrays:
    query, document = context.requests.signature, context.catalogue.signatures[context.candidate_rows]
    both = bits_set(query[context.asked] & document)
    return {
        "query_trigrams_covered": both / np.maximum(bits_set(query), 1)[context.asked],
        "doc_trigrams_covered": both / np.maximum(bits_set(document), 1),
    }


def _profile_features(context: RequestContext) -> Arrays:
    """Compare each candidate with the query's vector, and with means of the user's recently clicked documents."""
    history, catalogue, count = context.history, context.catalogue, len(context.requests)
    request, click, ago = context.latest_clicks(PROFILE_CLICKS)
    rows = np.zeros((count, int(ago.max(initial=0)) + 1), np.int64)
    rows[request, ago] = context.indexed.click_rows[click]
    weights = np.zeros((count, 3, rows.shape[1]), np.float32)
    weights[request, 0, ago] = 1
    weights[request, 1, ago] = 0.7**ago * (history.click_time[click] >= context.session_start[request])
    weights[request, 2, ago] = context.shared_terms(request, history.click_search[click])
    profiles = unit(weights @ catalogue.vectors[rows])
    probes = {
        "query": context.query_vectors,
        "taste": profiles[:, 0],
        "intent": profiles[:, 1],
        "topic": profiles[:, 2],
    }
    features = {
        f"{name}_cosine": np.einsum("ij,ij->i", probe[context.asked], context.candidate_vectors)
        for name, probe in probes.items()
    }
    clicks = weights[:, 0].sum(axis=1, keepdims=True)
    usual = (weights[:, :1] @ catalogue.numbers[rows])[:, 0] / (clicks + 1)
    for column, values in enumerate(context.candidate_numbers.T):
        if known_from := catalogue.space.attributes.known_from.get(str(column)):
            known = context.requests.time >= known_from
            values, usual[:, column] = values * known[context.asked], usual[:, column] * known
        features[f"number_{column}"] = values
        features[f"number_{column}_fit"] = values * usual[context.asked, column]
        features[f"number_{column}_gap"] = np.abs(values - usual[context.asked, column])
    return features
