"""The steps that the hierarchical RNN reads, in chunks that serve many requests in one pass.

A chunk starts at a multiple of `BLOCK` searches into its user's history, between one and two blocks
before its requests. So a request has the same context in training, in batch and in the exported scorer.
"""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking.requests import RequestContext
from slatewise.infra.arrays import (
    Arrays,
    ending,
    largest,
    mix,
    numbered,
    spans,
    starts,
)
from slatewise.infra.clock import NEVER

BLOCK = 32
STEP_CLICKS = 8


def steps(context: RequestContext) -> Arrays:
    """Return each request's chunk of steps.

    A step is an earlier search, with those of its clicks that were known to be satisfied by the next search.
    """
    h, r = context.history, context.requests
    space = context.catalogue.space
    made = (ending(h.ordinal)[context.stop - 1] + 1) * (context.stop > context.first)
    seen = np.minimum(made - np.maximum(made // BLOCK - 1, 0) * BLOCK, context.stop - context.first)
    start = context.stop - seen

    following = h.searches_before(h.click_user, h.time[h.click_search] + 1)[1]
    is_own = ending(h.user, -1)[following] == h.click_user
    counted = h.satisfied_at < np.where(is_own, h.times[following], NEVER)
    last = context.stop - 1
    in_session = (seen > 0) & (h.times[last] >= context.session_start)
    # A request gets a chunk of its own if a shared one would show it what came after its cutoff:
    # a click that was settled later, or more of a session that it takes to be over.
    settled = largest(h.click_search, h.satisfied_at * counted, len(h))
    request, search = spans(start, context.stop)
    opens = starts(h.user) | starts(h.session)
    early = largest(request, settled[search], len(r)) >= r.cutoff
    early |= ~(in_session | ending(opens, True)[context.stop])
    leader, chunk = numbered(mix(start + 1, early * r.cutoff) * (seen > 0))
    lengths = largest(chunk, seen, len(leader))

    owner, search = spans(start[leader], start[leader] + lengths)
    clicks = h.clicks.at(search)
    cutoff = np.where(early, r.cutoff, NEVER)[leader][owner[clicks.owner]]
    clicks = clicks.where(counted[clicks.values] & (h.satisfied_at[clicks.values] < cutoff)).head(STEP_CLICKS)
    words = h.terms.take(search)
    return {
        "chunk_steps": lengths.astype(np.int32),
        "step_opens": starts(owner) | opens[search],
        **words.having(space.words(words.values).astype(np.int32)).dump("step_words"),
        **clicks.having(context.indexed.click_rows[clicks.values].astype(np.int32)).dump("step_docs"),
        "step_ids": space.embedded(h.click_doc[clicks.values]).astype(np.int32),
        "chunk": chunk.astype(np.int32),
        "steps_seen": seen.astype(np.int32),
        "in_session": in_session,
    }
