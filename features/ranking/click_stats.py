"""Click statistics over all users: what is counted, what a list looks up, and the features made of that.

A counter has a key and four totals: times shown, clicks expected from position alone, clicks, and
first clicks (a user's first on that document, so that one person's habit is not taken for popularity).
A document also has a counter of what followed: views, carts, purchases, and the logarithms of their values.
Each market has counters of its own.
"""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from slatewise.features.ranking.history import History, Timeline
from slatewise.features.ranking.requests import COUNTED_TERMS, Requests
from slatewise.features.ranking.views import CART, PURCHASE
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, largest, mix
from slatewise.infra.arrays import totals as totals_of
from slatewise.infra.clock import DAY, NEVER

TOTALS = 4
SHOWN, EXPECTED, CLICKS, FIRSTS = range(TOTALS)
VIEWS, CARTS, PURCHASES, LOG_VALUES = range(TOTALS)
LOG_VALUE_SCALE = 4  # so that the logarithm of a value up to eight million fits in a byte
COUNTED_RESULTS = 50
TERM_RESULTS = 5
FIRST_AGAIN = 90 * DAY
_QUERY, _DOC, _PAIR, _TERM, _FOLLOWED = 1, 2, 3, 4, 5
_OF_QUERY, _OF_DOC = np.array([_QUERY, _PAIR]), np.array([_DOC, _FOLLOWED])


def _doc_keys(query: Array, doc: Array) -> list[Array]:
    return [mix(doc, _DOC), mix(mix(query, _PAIR), doc)]


def _term_keys(terms: Ragged, doc: Array) -> Array:
    return mix(mix(terms.values, _TERM), doc[terms.owner])


def _followed(history: History, since: int) -> tuple[Array, Array, Array]:
    """Return the key, time and increment of each cart, purchase, and user's first view of a document that day."""
    h, views, clicks = history, history.views, np.flatnonzero(history.click_grade >= CART)
    user, doc, time, grade, value, market = (
        np.append(of_views, of_clicks[clicks])
        for of_views, of_clicks in zip(
            (views.user, views.doc, views.time, views.grade, views.value, views.market),
            (h.click_user, h.click_doc, h.click_time, h.click_grade, h.click_value, h.market[h.click_search]),
            strict=True,
        )
    )
    add = np.zeros((len(doc), TOTALS), np.uint8)
    add[np.unique(mix(mix(views.doc, views.user), views.time // DAY), return_index=True)[1], VIEWS] = 64
    add[:, CARTS], add[:, PURCHASES] = 64 * (grade == CART), 64 * (grade == PURCHASE)
    add[:, LOG_VALUES] = (64 / LOG_VALUE_SCALE * np.log1p(np.fmax(value, 0))).round().clip(max=255) * (
        grade == PURCHASE
    )
    kept = np.flatnonzero((time >= since) & add.any(axis=1))
    return (mix(doc, _FOLLOWED) ^ h.market_at(user, time, market))[kept], time[kept], add[kept]


def events(history: History, since: int = -NEVER, first: Array | None = None) -> Arrays:
    """Return the `key`, `time` and `add` of each increment that a history makes to a counter from `since` on.

    `first` flags each click that is its user's first on that document, where the history is too short to tell.
    """
    searches = np.flatnonzero(history.time >= since)
    time, query = history.time[searches], history.query[searches]
    shown, typed = history.shown.take(searches).head(COUNTED_RESULTS), history.terms.head(COUNTED_TERMS)
    top = np.flatnonzero(shown.place < TERM_RESULTS)
    top_terms = typed.take(searches[shown.owner[top]])
    # Sixty-fourths add up exactly, so totals do not depend on the order of adding.
    shown_counts = np.zeros((len(shown.values), TOTALS), np.uint8)
    shown_counts[:, SHOWN], shown_counts[:, EXPECTED] = 64, 32 // (1 + shown.place)

    clicks = np.flatnonzero(history.click_time >= since)
    doc, click_time = history.click_doc[clicks], history.click_time[clicks]
    led_from, terms = history.query[history.click_search[clicks]], typed.take(history.click_search[clicks])
    if first is None:
        own, times = Timeline(history, history.click_user, history.click_doc, history.click_ticks), history.click_time
        ticks = history.tick(np.array([times - FIRST_AGAIN, times]))
        first = np.equal(*own.before(history.click_user, history.click_doc, ticks))
    clicked = np.zeros((len(clicks), TOTALS), np.uint8)
    clicked[:, CLICKS], clicked[:, FIRSTS] = 64, 64 * first[clicks]
    market, click_market = history.market[searches], history.market[history.click_search[clicks]]
    parts = [
        (mix(query, _QUERY) ^ market, time, 64 * np.eye(TOTALS, dtype=np.uint8)[SHOWN]),
        *(
            (keys ^ market[shown.owner], time[shown.owner], shown_counts)
            for keys in _doc_keys(query[shown.owner], shown.values)
        ),
        *((keys ^ click_market, click_time, clicked) for keys in (mix(led_from, _QUERY), *_doc_keys(led_from, doc))),
        *(
            (keys ^ click_market[terms.owner], click_time[terms.owner], clicked.take(terms.owner, axis=0))
            for keys in (_term_keys(terms, doc), mix(terms.values, _TERM))
        ),
        (
            _term_keys(top_terms, shown.values[top]) ^ market[shown.owner[top]][top_terms.owner],
            time[shown.owner[top]][top_terms.owner],
            shown_counts.take(top[top_terms.owner], axis=0),
        ),
        _followed(history, since),
    ]
    return {
        "key": np.concatenate([keys for keys, _, _ in parts]),
        "time": np.concatenate([time for _, time, _ in parts]),
        "add": np.concatenate([np.broadcast_to(add, (len(keys), TOTALS)) for keys, _, add in parts]),
    }


def lookups(requests: Requests) -> tuple[Array, Array]:
    """Return the counters that `features` needs, in its order, as (key, request)."""
    docs, typed, terms = requests.docs, *requests.counted_terms
    query, by_word = mix(requests.query[:, None], _OF_QUERY), mix(typed.values, _TERM)
    doc = mix(docs.values[:, None], _OF_DOC)
    paired = mix(
        np.concatenate([query[:, 1][docs.owner], by_word[terms.values]]),
        np.concatenate([docs.values, docs.values[terms.owner]]),
    )
    keys = [query[:, 0], doc[:, 0], paired[: len(doc)], by_word, paired[len(doc) :], doc[:, 1]]
    owners = [np.arange(len(requests)), docs.owner, docs.owner, typed.owner, docs.owner[terms.owner], docs.owner]
    key, request = np.concatenate(keys), np.concatenate(owners)
    return key ^ requests.market[request], request


def add_up(key: Array, add: Array) -> Arrays:
    """Sum the increments into one row for each key, in order of key."""
    order = np.argsort(key)
    first = np.flatnonzero(np.diff(key[order], prepend=key[order[:1]] - 1))
    return {"key": key[order[first]], "add": np.add.reduceat(add.take(order, axis=0), first, dtype=np.int64)}


def _split(requests: Requests, totals: Array) -> list[Array]:
    """Split the answers to `lookups` by queries, documents, pairs, words, words with documents, and what followed."""
    size, words = len(requests.docs.values), len(requests.counted_terms[0].values)
    ends = [0, *accumulate([len(requests), size, size, words]), len(totals) - size, len(totals)]
    return [totals[start:stop] for start, stop in pairwise(ends)]


def by_term(requests: Requests, totals: Array) -> tuple[Ragged, Array, Array]:
    """Return each candidate's query terms, and each of those terms' totals: its own, and with the candidate."""
    (typed, at), (*_, word, term, _) = requests.counted_terms, _split(requests, totals)
    return at.having(typed.values[at.values]), word.take(at.values, axis=0), term


def hiding_rare_queries(requests: Requests, totals: Array, least: Array) -> Array:
    """Return the totals as if a request's query had never been searched, where it has under `least` searches."""
    query, _, pair, word, term, _ = _split(requests, totals := totals.copy())
    rare, docs, typed = query[:, SHOWN] < least, requests.docs, requests.terms.head(COUNTED_TERMS)
    word -= (query * rare[:, None])[typed.owner]
    term -= (pair * rare[docs.owner, None])[typed.take(docs.owner).owner]
    query[rare], pair[rare[docs.owner]] = 0, 0
    return np.maximum(totals, 0)


def features(requests: Requests, totals: Array) -> Arrays:
    """Return the click features of each candidate. `totals` has a row for each key of `lookups(requests)`."""
    docs, size = requests.docs, len(requests.docs.values)
    (query, doc, pair, *_), (terms, word, term) = _split(requests, totals), by_term(requests, totals)
    pair_clicks, pair_firsts, term_clicks, term_expected = (
        pair[:, CLICKS],
        pair[:, FIRSTS],
        term[:, FIRSTS],
        term[:, EXPECTED],
    )
    listed, listed_firsts = totals_of(docs.owner, [pair_clicks, pair_firsts], len(docs))
    clicks = np.maximum(np.maximum(query[:, CLICKS], listed), 1)
    share, elsewhere = pair_clicks / clicks[docs.owner], np.maximum(query[:, CLICKS] - listed, 0) / clicks
    entropy = docs.sum(_entropy_term(share)) + _entropy_term(elsewhere)
    of_query = np.array([*np.log1p(query.T[[SHOWN, FIRSTS]]), entropy, elsewhere, listed_firsts + 0.5]).take(
        docs.owner, axis=1
    )
    same_term, word_firsts = requests.counted_terms[1].values, word[:, FIRSTS]
    term_share = term_clicks / (np.bincount(same_term, term_clicks) + 1)[same_term]
    height = term_expected / (np.bincount(same_term, term_expected) + 0.5)[same_term]
    chance, commonness = term_clicks / (word_firsts + 1), np.log1p(word_firsts)
    averaged = (
        np.sqrt(chance),
        commonness,
        np.sqrt(height),
        term[:, SHOWN] > 0,
        term_share,
        term_clicks > 0,
        term_clicks,
    )
    added = np.log1p(100 * chance), np.log1p(term[:, CLICKS]), np.log1p(term_clicks), term_expected
    sums = totals_of(terms.owner, [*averaged, *added], size)
    mean_chance, mean_commonness, mean_height, shown, mean_share, with_clicks, mean_clicks = sums[:7] / np.maximum(
        terms.lengths, 1
    )
    all_clicks, evidence, log_clicks, log_firsts, expected = sums[6:]
    result = {
        "term_best_chance": largest(terms.owner, averaged[0], size),
        "term_mean_chance": mean_chance,
        "term_evidence": evidence / 4,
        "word_firsts": mean_commonness,
        "rarest_word_firsts": -largest(terms.owner, -commonness, size, -15),
        "term_height": mean_height,
        "term_best_height": largest(terms.owner, height, size),
        "terms_shown": shown,
        "term_click_lift": np.log((all_clicks + 0.5) / (expected + 0.5)),
        "doc_usual_height": (doc[:, EXPECTED] + 0.1) / (doc[:, SHOWN] + 1),
        "query_searches": of_query[0],
        "query_entropy": of_query[2],
        "query_clicks_elsewhere": of_query[3],
        "pair_click_share": share,
        "query_firsts": of_query[1],
        "pair_first_share": pair_firsts / of_query[4],
        "term_clicks": log_clicks,
        "term_firsts": log_firsts,
        "term_mean_share": mean_share,
        "term_share_of_doc": mean_clicks / (doc[:, FIRSTS] + 1),
        "term_click_share": largest(terms.owner, term_share, size),
        "terms_with_clicks": with_clicks,
    }
    both = np.array([doc.T, pair.T])
    logs, rates = np.log1p(both), np.log((both[:, CLICKS] + 0.5) / (both[:, SHOWN] + 5))
    lifts = logs - logs[:, EXPECTED, None]
    for at, name in enumerate(("doc", "pair")):
        result |= {
            f"{name}_shown": logs[at, SHOWN],
            f"{name}_clicks": logs[at, CLICKS],
            f"{name}_firsts": logs[at, FIRSTS],
            f"{name}_first_lift": lifts[at, FIRSTS],
            f"{name}_click_rate": rates[at],
            f"{name}_click_lift": lifts[at, CLICKS],
        }
    return result


def view_features(requests: Requests, totals: Array) -> Arrays:
    """Return how much everyone has viewed each candidate."""
    _, doc, *_, followed = _split(requests, totals)
    views, docs = followed[:, VIEWS], requests.docs
    return {
        "doc_views": np.log1p(views),
        "doc_view_share": views / (docs.sum(views) + 1)[docs.owner],
        "doc_view_rate": np.log((views + 0.5) / (doc[:, SHOWN] + 5)),
    }


def purchase_features(requests: Requests, totals: Array) -> Arrays:
    """Return how often everyone's clicks on each candidate have led to a cart or a purchase, and of what value."""
    _, doc, *_, followed = _split(requests, totals)
    docs, visits = requests.docs, doc[:, CLICKS] + followed[:, VIEWS]
    found = {"doc_purchase_value": LOG_VALUE_SCALE * followed[:, LOG_VALUES] / np.maximum(followed[:, PURCHASES], 1)}
    for name, count in (("cart", followed[:, CARTS]), ("purchase", followed[:, PURCHASES])):
        usual = ((docs.sum(count) + 0.5) / (docs.sum(visits) + 10))[docs.owner]
        found |= {
            f"doc_{name}s": np.log1p(count),
            f"doc_{name}_rate": np.log((count + 0.5) / (visits + 10)),
            f"doc_{name}_lift": np.log((count + 1) / (usual * visits + 1)),
        }
    return found


def _entropy_term(share: Array) -> Array:
    return -share * np.log2(np.maximum(share, 1e-9))


class Snapshot:
    """The counters as they stood at one instant, for a scorer that has no log to count in."""

    def __init__(self, arrays: Arrays) -> None:
        self._rows, self._totals = (
            IdMap(arrays["key"]),
            np.pad(arrays["add"] / 64, ((1, 0), (0, 0))).astype(np.float32),
        )

    def __call__(self, requests: Requests) -> Array:
        """Return the totals of each key of `lookups(requests)`."""
        return self.of(lookups(requests)[0])

    def of(self, keys: Array) -> Array:
        return self._totals.take(self._rows(keys), axis=0)
