"""Features from a pretrained encoder: what a document means, against the query and against the user's clicks.

A query is not run through the encoder. It is the IDF-weighted mean of its words' encodings, which takes no time.
"""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking.requests import RequestContext
from slatewise.infra.arrays import Arrays, Ragged, dots, largest, offsets_of, unit, weighted_sum

PROFILE_CLICKS = 32


def features(context: RequestContext) -> Arrays:
    """Return the features of meaning, or none where the release has no encoder."""
    catalogue, asked = context.catalogue, context.asked
    if not (space := catalogue.space.meaning) or catalogue.head_words is None:
        return {}
    terms = context.requests.terms
    words = catalogue.space.words(terms.values)
    known = terms.having(words * (words < len(space.words)))
    queries = unit(weighted_sum(known, space.words, catalogue.space.idf[words]))
    request, click, ago = context.latest_clicks(PROFILE_CLICKS)
    clicked = catalogue.meanings.take(context.indexed.click_rows[click], axis=0).astype(np.float32)
    latest = Ragged(np.arange(len(click)), offsets_of(np.bincount(request, minlength=len(terms))))
    tastes = unit(weighted_sum(latest, clicked, (1 / (1 + ago)).astype(np.float32)))
    documents = catalogue.meanings.take(context.candidate_rows, axis=0).astype(np.float32)
    head, queries = catalogue.head_words.take(context.candidate_rows, axis=0), queries.take(asked, axis=0)
    first, second = space.words.take((head * (head < len(space.words))).T, axis=0)
    cosine = dots(queries, documents)
    return {
        "meaning_match": cosine,
        "meaning_match_behind": largest(asked, cosine, len(terms), -1)[asked] - cosine,
        "meaning_match_of_head": dots(queries, unit(first + second)),
        "meaning_taste": dots(tastes.take(asked, axis=0), documents),
    }
