"""The features that a boost is made from. Each depends on the boost's own key alone, and never on a list."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from slatewise.features.ranking import click_stats
from slatewise.features.ranking.click_stats import EXPECTED, FIRSTS
from slatewise.features.ranking.requests import COUNTED_TERMS, Requests
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, pairs_among
from slatewise.infra.text import STOP_WORDS, key_rows, tokens

KINDS = ("document", "user", "word")  # what a boost is for, beside its document
WORD_FEATURES = 9
WORD_DOCUMENTS = 200  # a word boosts at most this many documents for their clicks, and as many for their text
_OF_DOCUMENT = re.compile(
    r"doc_(shown|clicks|firsts|first_lift|click_rate|click_lift|usual_height|length|weight|views|view_rate|carts"
    r"|cart_rate|purchases|purchase_rate|purchase_value)|number_\d+|is .*"
)
_OF_USER = re.compile(
    r"own_(clicks|satisfied|conversions|sessions|decayed|click_nearness|views|view_conversions|view_nearness)"
    r"|seen|seen_and_clicked|skipped|user_clicks|taste_cosine|traits_clicked"
)


def of_document(names: Sequence[str]) -> list[str]:
    """Return those ranking features that are the same for a document in any search."""
    return list(filter(_OF_DOCUMENT.fullmatch, names))


def of_user(names: Sequence[str]) -> list[str]:
    """Return those ranking features that are the same for a user and a document in any search."""
    return list(filter(_OF_USER.fullmatch, names))


def _terms(words: Sequence[str]) -> list[str]:
    """Return the term of each word that has just one."""
    return [found[0] for found in map(tokens, words) if len(found) == 1 and found[0] not in STOP_WORDS]


def of_words(
    requests: Requests,
    totals: Array,
    catalogue: Catalogue,
    queries: Sequence[str],
    public: Sequence[Sequence[str] | None],
    min_users: int,
) -> Array:
    """Return (candidates, `COUNTED_TERMS`, `WORD_FEATURES`), all zero where a word has no boost for a candidate.

    A word's clicks count only if it is among its request's `public` words, which enough people have typed.
    """
    docs, (terms, word, pair) = requests.docs, click_stats.by_term(requests, totals)
    candidate, request = terms.owner, docs.owner[terms.owner]
    plain = ([each for each in query.split() if _terms([each]) == [each]] for query in queries)
    is_plain, is_public = (
        pairs_among(key_rows(rows), terms.values, request) >= 0
        for rows in (plain, (_terms(words or ()) for words in public))
    )
    is_public &= word[:, FIRSTS] >= min_users
    word_firsts, firsts, exposure = (is_public * each for each in (word[:, FIRSTS], pair[:, FIRSTS], pair[:, EXPECTED]))

    rows = catalogue.rows(docs.values)
    text, idf = catalogue.terms.take(rows), catalogue.space.idf[catalogue.space.words(terms.values)]
    at = pairs_among(text, terms.values, candidate)
    place, weight = np.append(text.place, -1)[at], text.sum(catalogue.term_idf.take(rows).values)
    matched = (at >= 0) & (is_plain | is_public)
    columns = (
        np.log1p(firsts),
        np.sqrt(firsts / (word_firsts + 1)),
        np.log1p(word_firsts) / 4,
        np.log1p(exposure),
        idf / 5,
        matched,
        matched * idf / (weight[candidate] + 1e-3),
        matched & (place == 0),
        matched & (place == text.lengths[candidate] - 1),
    )
    is_telling = is_plain & matched & (catalogue.documents_with(terms.values) <= WORD_DOCUMENTS)
    kept = is_telling | ((firsts > 0) & (firsts * WORD_DOCUMENTS >= word_firsts))
    found = np.zeros((len(docs.values), COUNTED_TERMS, WORD_FEATURES), np.float16)
    found[candidate[kept], terms.place[kept]] = np.column_stack(columns)[kept]
    return found
