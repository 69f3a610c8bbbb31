"""Computes counters as of any instant, from the events that add to them."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from slatewise.infra.arrays import Array, Arrays, grouped, offsets_of

AT_ONCE = 100_000  # events and lookups: about what the processor's cache holds


def _count(events: Arrays, key: Array, time: Array) -> tuple[Array, Array]:
    """Answer lookups by sorting them with the events, by key and time. At one instant, the lookups come first."""
    lookup_count = len(key)
    counter = pa.array(np.concatenate([key, events["key"]])).dictionary_encode().indices.to_numpy().astype(np.int64)
    by_time = np.argsort(np.concatenate([2 * time, 2 * events["time"] + 1]))
    slots = np.sort(counter[by_time] << 32 | np.arange(len(counter)))
    order = by_time[slots & 0xFFFFFFFF]
    sums = np.zeros((len(counter) - lookup_count + 1, events["add"].shape[1]), np.int64)
    np.cumsum(events["add"].take(order[order >= lookup_count] - lookup_count, axis=0), axis=0, out=sums[1:])
    at = np.flatnonzero(order < lookup_count)
    first_event = offsets_of(np.bincount(counter[lookup_count:], minlength=len(counter)))
    start, stop = first_event[slots[at] >> 32], at - np.arange(lookup_count)
    some = np.flatnonzero(stop > start)
    return order[at[some]], (sums.take(stop[some], axis=0) - sums.take(start[some], axis=0)).astype(np.float32) / 64


def count_before(events: Arrays, key: Array, time: Array) -> tuple[Array, Array]:
    """Look up each key's totals from strictly before its time, given the result of `click_stats.events`.

    Return the numbers of the lookups that count any event, in no order, and their totals.
    """
    parts = 1 << ((len(key) + len(events["key"])) // AT_ONCE).bit_length()
    answered, totals = [], []
    for event_rows, lookups in zip(*(grouped(keys & (parts - 1), parts) for keys in (events["key"], key)), strict=True):
        at, found = _count(
            {name: values.take(event_rows, axis=0) for name, values in events.items()}, key[lookups], time[lookups]
        )
        answered.append(lookups[at])
        totals.append(found)
    return np.concatenate(answered), np.concatenate(totals)
