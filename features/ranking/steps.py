"""The steps that the hierarchical RNN reads, in chunks that serve many requests in one pass.

A chunk starts at a multiple of `BLOCK` searches into its user's history, between one and two blocks
before its requests. So a request has the same context in training, in batch and in the exported scorer.
"""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking.requests import RequestContext
from slatewise.infra.arrays import Arrays, largest, mix, spans
from slatewise.infra.clock import NEVER

BLOCK = 32
STEP_CLICKS = 8


def steps(context: RequestContext) -> Arrays:
    """Return each request's chunk of steps.

    A step is an earlier search, with those of its clicks that were known to be satisfied by the next search.
    """
    h, r = context.history, context.requests
    space = context.catalogue.space
    made = np.where(context.stop > context.first, np.append(h.ordinal, 0)[context.stop - 1] + 1, 0)
    seen = np.minimum(made - np.maximum(made // BLOCK - 1, 0) * BLOCK, context.stop - context.first)
    start = context.stop - seen

    own_stop = np.searchsorted(h.user, h.user, "right")
    following = h.searches_before(h.user, h.time + 1)[1]
    horizon = np.where(following < own_stop, np.append(h.time, 0)[following], NEVER)
    counted = h.satisfied_at < horizon[h.click_search]
    in_session = (seen > 0) & (np.append(h.time, 0)[context.stop - 1] >= context.session_start)
    # A request gets a chunk of its own if a shared one would show it what came after its cutoff:
    # a click that was settled later, or more of a session that it takes to be over.
    settled = largest(h.click_search[counted], h.satisfied_at[counted], len(h))
    request, search = spans(start, context.stop)
    early = largest(request, settled[search], len(r)) >= r.cutoff
    session = np.append(mix(h.session, h.user), 0)
    early |= ~in_session & (session[context.stop] == session[context.stop - 1])
    identity = np.where(seen > 0, mix(start + 1, np.where(early, r.cutoff, 0)), 0)
    _, leader, chunk = np.unique(identity, return_index=True, return_inverse=True)
    lengths = largest(chunk, seen, len(leader))

    owner, search = spans(start[leader], start[leader] + lengths)
    clicks = h.clicks.take(search)
    cutoff = np.where(early, r.cutoff, NEVER)[leader][owner[clicks.owner]]
    clicks = clicks.where(counted[clicks.values] & (h.satisfied_at[clicks.values] < cutoff)).head(STEP_CLICKS)
    words = h.terms.take(search)
    opens = (np.diff(owner, prepend=-1) != 0) | (np.diff(h.session[search], prepend=0) != 0)
    return {
        "chunk_steps": lengths.astype(np.int32),
        "step_opens": opens,
        **words.having(space.words(words.values).astype(np.int32)).dump("step_words"),
        **clicks.having(context.indexed.click_rows[clicks.values].astype(np.int32)).dump("step_docs"),
        "step_ids": space.embedded(h.click_doc[clicks.values]).astype(np.int32),
        "chunk": chunk.astype(np.int32),
        "steps_seen": seen.astype(np.int32),
        "in_session": in_session,
    }
