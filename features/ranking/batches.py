"""Cuts and joins featurized lists, and pads them into a network's inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from slatewise.features.ranking.overlap import word_overlap
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import (
    Array,
    Arrays,
    Ragged,
    ending,
    indices,
    offsets_of,
    spans,
    stacked,
    unit,
    weighted_sum,
)

PER_CANDIDATE = ("docs", "features", "ids", "labels", "slots")
OF_PURCHASES = ("values", "delays")  # also one for each candidate, but no network reads them
OF_BOOSTS = ("word_features",)  # the same, and only the model of the boosts does
_PER_STEP = ("step_opens", "step_words_lengths", "step_docs_lengths")
CELLS = 1 << 14
# By label: not clicked, clicked, satisfied, put in the cart, purchased.
GAINS = np.array([0, 0.5, 1, 2, 3])
SATISFIED, PURCHASED = 2, 4
NOT_SHOWN = 255  # the slot of a candidate that the engine returned and the page did not show


def take(lists: Arrays, rows: Array) -> Arrays:
    """Return the lists of these rows, with only the history steps that they need."""
    chunks, chunk = np.unique(lists["chunk"][rows], return_inverse=True)
    needed = np.zeros(len(chunks), np.int32)
    np.maximum.at(needed, chunk, lists["steps_seen"][rows])
    first = offsets_of(lists["chunk_steps"])[chunks]
    step = spans(first, first + needed)[1]
    index = dict.fromkeys(_PER_STEP, step) | {"chunk_steps": chunks}
    for names, at in (
        ((*PER_CANDIDATE, *OF_PURCHASES, *OF_BOOSTS, "keys"), rows),
        (("words",), rows),
        (("step_words",), step),
        (("step_docs", "step_ids"), step),
    ):
        offsets = offsets_of(lists[f"{names[0]}_lengths"])
        index |= dict.fromkeys(names, spans(offsets[at], offsets[at + 1])[1])
    taken = {name: values.take(index.get(name, rows), axis=0) for name, values in lists.items()}
    return taken | {"chunk": chunk.astype(np.int32), "chunk_steps": needed}


def join(parts: Sequence[Arrays]) -> Arrays:
    """Concatenate batches of lists, renumbering their chunks of history."""
    joined = stacked(parts)
    first = offsets_of(np.array([len(part["chunk_steps"]) for part in parts]))[:-1]
    joined["chunk"] = joined["chunk"] + np.repeat(first, [len(part["chunk"]) for part in parts])
    return joined


def groups(lengths: Array, cells: int = CELLS) -> Iterator[Array]:
    """Yield groups of rows of similar length, each small enough that padding it makes about `cells` cells at most."""
    if len(lengths) and len(lengths) * int(lengths.max()) <= cells // 8:
        yield np.arange(len(lengths))
        return
    scale = np.log2(np.maximum(lengths, 32)).astype(int)
    for value in np.unique(scale):
        rows = indices(scale == value)
        yield from np.array_split(rows, min(len(rows), len(rows) * max(lengths[rows].max(), 1) // cells + 1))


def _grid(opens: Array) -> tuple[Array, Array]:
    """Return the runs that `opens` starts as padded rows of item numbers from 1, longest first; and their offsets."""
    runs = Ragged(opens, ending(indices(opens), len(opens)))
    if not len(runs):
        return np.zeros((1, 1), np.int64), runs.offsets
    order, steps = (-runs.lengths).argsort(kind="stable")[:, None], np.arange(1, runs.longest + 1)
    return (runs.offsets[order] + steps) * (steps <= runs.lengths[order]), runs.offsets


def candidates(lists: Arrays, catalogue: Catalogue, width: int | None = None) -> Arrays:
    """Pad whichever per-candidate arrays are present to (lists, candidates, …), with a mask and document vectors."""
    docs = Ragged.load(lists, "docs")
    places = np.arange(width or docs.longest)
    mask = places < docs.lengths[:, None]
    at = np.where(mask, docs.offsets[:-1, None] + places, -1)
    padded = {name: lists[name].take(at, axis=0) for name in PER_CANDIDATE if name in lists}
    if "labels" in padded:
        padded["labels"] *= mask
    return padded | {"mask": mask, "doc_vectors": catalogue.vectors.take(padded.pop("docs"), axis=0)}


def inputs(lists: Arrays, catalogue: Catalogue) -> Arrays:
    """Return the personal ranker's inputs. Steps and sessions count from 1, and 0 stands for none."""
    space = catalogue.space
    clicked = Ragged.load(lists, "step_docs")
    width = max(clicked.longest, 1)
    step_vectors = np.zeros((1 + len(clicked), 2 * space.dim), np.float32)
    queries = space.encoder.queries(Ragged.joined([Ragged.load(lists, name) for name in ("step_words", "words")]))
    step_vectors[1:, : space.dim] = queries[: len(clicked)]
    step_vectors[1:, space.dim :] = unit(weighted_sum(clicked, catalogue.vectors, np.ones(len(clicked.values), "f")))
    step_ids = np.zeros((1 + len(clicked), width), np.int64)
    step_ids[clicked.owner + 1, clicked.place] = lists["step_ids"]

    opens, chunk = lists["step_opens"], lists["chunk"]
    session_steps, session_offsets = _grid(opens)
    session_of = offsets_of(opens)
    first_step = offsets_of(lists["chunk_steps"])
    first_session = session_of[first_step]
    is_first = np.zeros(session_of[-1] + 1, bool)
    is_first[first_session] = True
    user_sessions, _ = _grid(is_first[:-1])
    last_step = (first_step[chunk] + lists["steps_seen"]) * (lists["steps_seen"] > 0)
    closed = np.maximum(session_of[last_step] - first_session[chunk] - lists["in_session"], 0)
    back = np.arange(max(int(closed.max()), 1))
    earlier = ((first_session[chunk] + closed)[:, None] - back) * (back < closed[:, None])
    return candidates(lists, catalogue) | {
        "query_vectors": queries[len(clicked) :],
        "step_vectors": step_vectors,
        "step_ids": step_ids,
        "session_steps": session_steps,
        "session_ends": session_offsets,
        "user_sessions": user_sessions,
        "last_step": last_step * lists["in_session"],
        "earlier_sessions": earlier,  # the latest first
    }


def gains(labels: Array) -> Array:
    """Return each label's gain, scaled so that a list with many clicks counts no more than a list with one."""
    clicks = np.maximum((labels > 0).sum(axis=1, keepdims=True), 1)
    return (GAINS[labels] / clicks).astype(np.float32)


def slate_inputs(heads: Arrays, catalogue: Catalogue, width: int) -> Arrays:
    """Return Seq2Slate's inputs. `heads` has `docs` in the base order, and `features`: base score, engine's place."""
    padded = candidates(heads, catalogue, width)
    mask, vectors = padded["mask"], padded.pop("doc_vectors")
    base, features = padded["features"][..., 0], np.empty((*mask.shape, 3), np.float32)
    base = ((base - base[:, :1]) * mask).astype(np.float32)
    features[..., 0], features[..., 1] = base / 3, np.log1p(np.arange(width)) / 2
    features[..., 2] = np.log1p(padded["features"][..., 1] * mask) / 2
    overlap, nearness = (
        word_overlap(Ragged.load(heads, "docs").padded(width), catalogue),
        np.empty((*mask.shape, width, 2), np.float32),
    )
    nearness[..., 0] = np.square(np.square(np.square(np.maximum(vectors @ vectors.transpose(0, 2, 1), 0))))
    nearness[..., 1] = np.square(np.square(overlap))
    overlap *= mask[:, None]
    overlap.reshape(len(mask), -1)[:, :: width + 1] = 0
    return padded | {"items": vectors, "overlap": overlap, "base": base, "features": features, "nearness": nearness}


def split(lists: Arrays, parts: Sequence[Array]) -> Iterator[Arrays]:
    """Yield `take(lists, part)` for each of many small parts, in two levels so that few calls scan all the lists."""
    for start in range(0, len(parts), 16):
        some = parts[start : start + 16]
        block = take(lists, np.concatenate(some))
        ends = offsets_of(np.array(list(map(len, some))))
        yield from (take(block, np.arange(a, b)) for a, b in pairwise(ends))
