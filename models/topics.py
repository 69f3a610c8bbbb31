"""LDA topics of documents, for the PTM and SLTB baselines."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.decomposition import LatentDirichletAllocation

TOPICS, MOST_DOCUMENTS = 24, 50_000


def topics_of(words: np.ndarray, offsets: np.ndarray, seed: int) -> np.ndarray:
    """Return LDA topics (documents, topics) from each document's word numbers, and zeros for one with no words."""
    counts = csr_matrix((np.ones(len(words), np.float32), words, offsets), (len(offsets) - 1, words.max(initial=0) + 1))
    worded, topics = np.flatnonzero(np.diff(offsets)), np.zeros((len(offsets) - 1, TOPICS), np.float32)
    if len(worded):
        sample = np.random.default_rng(seed).permutation(worded)[:MOST_DOCUMENTS]
        topics[worded] = (
            LatentDirichletAllocation(TOPICS, max_iter=8, random_state=seed)
            .fit(counts[sample])
            .transform(counts[worded])
        )
    return topics
