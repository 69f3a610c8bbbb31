"""Features from content: the document against the query, and against the user's past."""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking import meaning
from slatewise.features.ranking.history import HISTORY_RESULTS
from slatewise.features.ranking.requests import HistoryIndex, RequestContext
from slatewise.infra.arrays import (
    Arrays,
    Ragged,
    dots,
    indices,
    largest,
    offsets_of,
    totals,
    unit,
)
from slatewise.infra.text import QUERY_TERMS, bits_set

PROFILE_CLICKS = 32
_OF_TRAITS = ("traits_clicked", "traits_clicked_in_session", "traits_click_rate", "traits_lift", "traits_best_lift")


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
        of_text = _sub_words(context) | _bodies(context) | meaning.features(context)
        return self._terms(context) | self._traits(context) | of_text | _profile_features(context)

    def _terms(self, context: RequestContext) -> Arrays:
        space, query = context.catalogue.space, context.requests.terms
        at, size, asked = context.catalogue.terms.at(context.candidate_rows), context.size, context.asked
        terms, idf = at.having(context.catalogue.terms.values[at.values]), context.catalogue.term_idf.values[at.values]
        request = asked[terms.owner]
        # Each match: a document's term, and the place of the same term in the query.
        hit, query_place = (context.query_terms.take(request, axis=0) == terms.values[:, None]).nonzero()
        owner, hit_idf, hit_request, unmatched = terms.owner[hit], idf[hit], request[hit], np.ones(len(idf), np.float32)
        doc_place, unmatched[hit] = hit - terms.offsets[owner], 0
        in_order = doc_place > 0
        in_order[:1] = False
        in_order[1:] &= (hit[1:] - hit[:-1] == 1) & (query_place[1:] - query_place[:-1] == 1)
        # A word that few of the list's documents match tells them apart, however common elsewhere.
        word = hit_request * QUERY_TERMS + query_place
        list_idf = np.log((context.docs.lengths[hit_request] + 1) / np.bincount(word)[word])
        query_length, doc_length = query.lengths[asked], terms.lengths
        ends = doc_place == doc_length[owner] - 1, query_place == query_length[owner] - 1
        match_weight, in_list, in_order, first_of_doc, first_of_query, last_of_doc, last_of_query = totals(
            owner, [hit_idf, list_idf, in_order, doc_place == 0, query_place == 0, *ends], size
        )
        query_weight, weight = query.sum(space.idf[space.words(query.values)])[asked], terms.sum(idf) + 1e-3
        matches, strength = np.bincount(owner, minlength=size), match_weight / (query_weight + 1e-3)
        doc_missed, query_missed, has_match = doc_length - matches, query_length - matches, matches > 0
        grid, place = context.docs.having(strength).padded(context.docs.longest + 1), context.docs.place
        below = np.maximum.accumulate(grid[:, ::-1], axis=1)[asked, -2 - place]
        above = np.maximum.accumulate(grid, axis=1)[asked, place - 1] * (place > 0)
        all_matched = (matches == query_length) & has_match
        features = {
            # The engine had reasons of its own to put a document above a better match.
            "better_match_below": below - strength,
            "better_match_above": above - strength,
            "doc_terms_missed": np.minimum(doc_missed, 4),
            "one_doc_term_missed": (doc_missed == 1) & has_match,
            "query_all_matched": all_matched,
            "one_word_doc": doc_length == 1,
            "match_in_list_weight": in_list,
            "most_telling_match": largest(owner, list_idf, size),
            "unmatched_weight": np.log1p(np.maximum(weight - match_weight, 0)),
            "rarest_unmatched": largest(terms.owner, idf * unmatched, size),
            "last_doc_term_matched": last_of_doc,
            "query_length": np.log1p(query_length),
            "query_weight": np.log1p(query_weight),
            "doc_length": np.log1p(doc_length),
            "doc_weight": np.log1p(weight),
            "terms_matched": matches,
            "terms_in_order": in_order,
            "match_weight": np.log1p(match_weight),
            "query_covered": strength,
            "doc_covered": match_weight / weight,
            "query_terms_missed": np.log1p(query_missed),
            "exact_match": all_matched & (matches == doc_length),
            "first_doc_term_matched": first_of_doc,
            "first_query_term_matched": first_of_query,
            "last_query_term_matched": last_of_query,
            "rarest_match": largest(owner, hit_idf, size),
        }
        user, window = context.requests.user[request], context.whole_history.take(request, axis=1)
        for name, timeline in (("typed", self.typed), ("clicked", self.clicked_terms)):
            start, session, stop = timeline.before(user, terms.values, window)
            known = indices(stop > start)
            known_idf, other, stop = idf[known], unmatched[known], stop[known]
            ever, lately = known_idf * np.log1p(stop - start[known]), known_idf * (stop > session[known])
            sums = totals(terms.owner[known], [ever, lately, ever * other, lately * other], size)
            shares, others = sums[:2] / weight, np.log1p(sums[2:])
            features |= {
                f"{name}_terms": shares[0],
                f"{name}_other_terms": others[0],
                f"{name}_session_terms": shares[1],
                f"{name}_session_other_terms": others[1],
            }
        return features

    def _traits(self, context: RequestContext) -> Arrays:
        if not len((traits := context.candidate_traits).values):
            return dict.fromkeys(_OF_TRAITS, np.zeros(context.size))
        request = context.asked[traits.owner]
        user, window = context.requests.user[request], context.latest_lists.take(request, axis=1)
        start, session, stop = self.clicked_traits.before(user, traits.values, window)
        first_seen, last_seen = self.seen_traits.before(user, traits.values, window[::2])
        clicked, seen = stop - start, last_seen - first_seen
        usual = ((np.bincount(request, clicked) + 0.1) / (np.bincount(request, seen) + 1))[request]
        lift = np.log((clicked / usual + 2) / (seen + 2))
        sums = totals(traits.owner, [np.log1p(clicked), np.log1p(stop - session), lift, clicked, seen], context.size)
        means = sums[:2] / np.maximum(traits.lengths, 1)
        return {
            "traits_clicked": means[0],
            "traits_clicked_in_session": means[1],
            "traits_click_rate": (sums[3] + 0.1) / (sums[4] + 1) * (traits.lengths > 0),
            "traits_lift": sums[2],
            "traits_best_lift": largest(traits.owner, lift, context.size),
        }


def _bodies(context: RequestContext) -> Arrays:
    if not (bodies := context.catalogue.bodies):
        return {}
    space, query = context.catalogue.space, context.requests.terms
    at, idf = query.at(context.asked), space.idf[space.words(query.values)]
    return bodies.features(context.candidate_rows, at.having(query.values[at.values]), idf[at.values])


def _sub_words(context: RequestContext) -> Arrays:
    query, document = context.requests.signature, context.catalogue.signatures.take(context.candidate_rows, axis=0)
    both = bits_set(query.take(context.asked, axis=0) & document)
    found = {
        "query_trigrams_covered": both / np.maximum(bits_set(query), 1)[context.asked],
        "doc_trigrams_covered": both / np.maximum(bits_set(document), 1),
    }
    if (heads := context.catalogue.head_signatures) is not None:
        head = heads.take(context.candidate_rows, axis=0)
        found["head_trigrams_covered"] = bits_set(query.take(context.asked, axis=0) & head) / np.maximum(
            bits_set(head), 1
        )
    return found


def _profile_features(context: RequestContext) -> Arrays:
    """Compare each candidate with the query's vector, and with means of the user's recently clicked documents."""
    history, catalogue, count = context.history, context.catalogue, len(context.requests)
    request, click, ago = context.latest_clicks(PROFILE_CLICKS)
    latest, search = Ragged(click, offsets_of(np.bincount(request, minlength=count))), history.click_search[click]
    in_session = 0.7**ago * (history.click_time[click] >= context.session_start[request])
    weights = np.array([np.ones(len(ago)), in_session, context.shared_terms(request, search)], np.float32)
    rows = latest.having(context.indexed.click_rows[click]).padded(latest.longest)
    weights = latest.having(weights.T).padded(latest.longest).transpose(0, 2, 1)
    profiles = unit(weights @ catalogue.vectors.take(rows, axis=0))
    probes = np.concatenate([context.query_vectors[:, None], profiles], axis=1)
    cosines = (dots(probes[:, at].take(context.asked, axis=0), context.candidate_vectors) for at in range(4))
    features = dict(zip(("query_cosine", "taste_cosine", "intent_cosine", "topic_cosine"), cosines, strict=True))
    if not catalogue.numbers.shape[1]:
        return features
    usual = (weights[:, :1] @ catalogue.numbers.take(rows, axis=0))[:, 0] / (latest.lengths[:, None] + 1)
    for column, values in enumerate(context.candidate_numbers.T):
        if known_from := catalogue.space.attributes.known_from.get(str(column)):
            known = context.requests.time >= known_from
            values, usual[:, column] = values * known[context.asked], usual[:, column] * known
        features[f"number_{column}"] = values
        features[f"number_{column}_fit"] = values * (own := usual[:, column][context.asked])
        features[f"number_{column}_gap"] = np.abs(values - own)
    return features
