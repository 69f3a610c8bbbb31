"""Counters as of any instant, from the events that add to them."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from slatewise.infra.arrays import Array, Arrays, grouped, offsets_of

AT_ONCE = 100_000  # events and questions: about what the processor's cache holds


def _count(known: Arrays, key: Array, time: Array) -> tuple[Array, Array]:
    """Questions and events are sorted together, by key and time; at one instant, the questions come first."""
    asked = len(key)
    counter = pa.array(np.concatenate([key, known["key"]])).dictionary_encode().indices.to_numpy().astype(np.int64)
    by_time = np.argsort(np.concatenate([2 * time, 2 * known["time"] + 1]))
    slots = np.sort(counter[by_time] << 32 | np.arange(len(counter)))
    order = by_time[slots & 0xFFFFFFFF]
    sums = np.zeros((len(counter) - asked + 1, known["add"].shape[1]), np.int64)
    np.cumsum(known["add"].take(order[order >= asked] - asked, axis=0), axis=0, out=sums[1:])
    at = np.flatnonzero(order < asked)
    first_event = offsets_of(np.bincount(counter[asked:], minlength=len(counter)))
    start, stop = first_event[slots[at] >> 32], at - np.arange(asked)
    some = np.flatnonzero(stop > start)
    return order[at[some]], (sums.take(stop[some], axis=0) - sums.take(start[some], axis=0)).astype(np.float32) / 64


def count_before(known: Arrays, key: Array, time: Array) -> tuple[Array, Array]:
    """Each counter's totals from strictly before a time, given `click_stats.events`.

    Returns the numbers of the questions that any event answers, in no order, and their totals.
    """
    parts = 1 << ((len(key) + len(known["key"])) // AT_ONCE).bit_length()
    questions, totals = [], []
    for events, asked in zip(*(grouped(keys & (parts - 1), parts) for keys in (known["key"], key)), strict=True):
        at, found = _count(
            {name: values.take(events, axis=0) for name, values in known.items()}, key[asked], time[asked]
        )
        questions.append(asked[at])
        totals.append(found)
    return np.concatenate(questions), np.concatenate(totals)
