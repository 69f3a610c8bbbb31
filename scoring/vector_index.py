"""The FAISS index: exact while the catalogue is small, and tuned to a measured recall above that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np

from slatewise.infra.arrays import Array

RECALL = 0.95
PROBES = 1000
CODED_ABOVE = 200_000


def recall_at_10(index: Any, probes: Array, truth: Array) -> float:
    """Return the index's recall, going by score, since any of several equally near entities is a right answer."""
    return float(np.mean(index.search(probes, truth.shape[1])[0] >= truth[:, -1:] - 1e-5))


def _tune(index: Any, inverted: Any, recall: Callable[[], float]) -> None:
    """Probe more cells until the recall is reached, and score more candidates exactly whenever that helps."""
    while (reached := recall()) < RECALL + 0.015:
        if isinstance(index, faiss.IndexRefine):
            index.k_factor *= 2
            if inverted.nprobe == inverted.nlist or recall() > reached + 0.003:
                continue
            index.k_factor /= 2
        elif inverted.nprobe == inverted.nlist:
            return
        inverted.nprobe = min(inverted.nlist, int(inverted.nprobe * 1.3) + 1)


def build(vectors: Array, exact_below: int, seed: int, halved: bool = False) -> tuple[Any, dict[str, Any]]:
    """Return the index, and what was measured of it. Its ids are row numbers.

    `halved` keeps a large one in half precision, which loses nothing of vectors that were stored so.
    """
    count, dim = vectors.shape
    random = np.random.default_rng(seed)
    probes = vectors[random.integers(count, size=2 * PROBES)]
    truth = faiss.knn(probes, vectors, min(10, count), faiss.METRIC_INNER_PRODUCT)[0]
    index: Any
    facts: dict[str, Any]
    if count < max(exact_below, 100):
        index, facts = faiss.IndexFlatIP(dim), {"kind": "exact"}
        index.add(vectors)
    else:
        cells = int(min(4 * np.sqrt(count), count // 40))
        # Codes of four bits are scanned several times as fast; the best of them are then scored exactly.
        exact = "SQfp16" if halved else "Flat"
        stored = f"PQ{dim}x4fs,Refine({exact})" if count > CODED_ABOVE else exact
        index = faiss.index_factory(dim, f"IVF{cells},{stored}", faiss.METRIC_INNER_PRODUCT)
        inverted: Any = faiss.extract_index_ivf(index)
        inverted.cp.niter, inverted.cp.max_points_per_centroid, inverted.cp.seed = 8, 40, seed
        index.train(vectors)
        index.add(vectors)
        if count <= CODED_ABOVE:
            index.make_direct_map()
        # Tuned on one half of the probes, with a margin, and measured on the other.
        _tune(index, inverted, lambda: recall_at_10(index, probes[PROBES:], truth[PROBES:]))
        facts = {"kind": "approximate", "cells": cells, "probed": inverted.nprobe}
    return index, facts | {"recall_at_10": recall_at_10(index, probes[:PROBES], truth[:PROBES])}


def visiting_order(index: Any) -> Array:
    """Return every row, cell by cell, so that consecutive searches read what is in the processor's cache."""
    if isinstance(index, faiss.IndexFlat):
        return np.arange(index.ntotal)
    cells: Any = faiss.extract_index_ivf(index).invlists
    filled = (cell for cell in range(cells.nlist) if cells.list_size(cell))
    return np.concatenate([faiss.rev_swig_ptr(cells.get_ids(cell), cells.list_size(cell)) for cell in filled])


def neighbours(index: Any, rows: Array, count: int) -> tuple[Array, Array, Array, Array]:
    """Return (entity, rank from 1, neighbour, cosine) for these rows. No entity is its own neighbour."""
    scores, found = index.search(index.reconstruct_batch(rows), count + 1)
    other = (found >= 0) & (found != rows[:, None])
    rank = np.cumsum(other, axis=1)
    row, column = np.nonzero(other & (rank <= count))
    return rows[row], rank[row, column], found[row, column], scores[row, column]
