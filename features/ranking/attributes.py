"""The attributes that requests carry, and which of them a release makes features of."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from slatewise.infra.arrays import (
    Array,
    Arrays,
    Ragged,
    mix,
    numbered,
    offsets_of,
    or_zero,
    spans,
)
from slatewise.infra.logged_values import PAST, number_of
from slatewise.infra.text import keys_of

# The columns of an entry. Context has 0 as its document; the number is a float's bits.
NAME, DOC, VALUE, NUMBER, IS_PAST = range(5)
CENTRED = DOC  # in a click's entries: the bits of the number's `signed_log`, less the mean of its list's
NONE = np.zeros((0, 5), np.int64)
Coded = tuple[Sequence[str], Array]  # distinct texts, and which of them each entry has


def entries(names: Coded, docs: Coded, values: Coded) -> Array:
    """Return (entries, 5). A past value of a catalogue's attribute comes as `@name`, with `name=value` or nothing."""
    doc = keys_of(docs[0])[docs[1]]
    past = np.array([name.startswith(PAST) for name in names[0]], bool)[names[1]] & (doc != 0)
    name = np.where(past, keys_of(name[1:] for name in names[0])[names[1]], keys_of(names[0])[names[1]])
    number = np.array([number_of(value.rpartition("=")[2]) for value in values[0]], np.float64)[values[1]]
    return np.stack([name, doc, keys_of(values[0])[values[1]], number.view(np.int64), past], axis=1)


def entries_of(searches: Sequence[Sequence[tuple[str, str | None, str | None]] | None]) -> Ragged:
    """Return each search's entries, from its list of (name, doc_id, value)."""
    if not (rows := [row for each in searches for row in each or ()]):
        return Ragged(NONE, np.zeros(len(searches) + 1, np.int64))
    coded = (([row[at] or "" for row in rows], np.arange(len(rows))) for at in range(3))
    return Ragged(entries(*coded), offsets_of(np.array([len(each or ()) for each in searches])))


def signed_log(numbers: Array) -> Array:
    return np.sign(numbers) * np.log1p(np.abs(numbers))


def of_clicks(searches: Ragged, click_search: Array, click_doc: Array) -> Ragged:
    """Return the entries about each click's result, given those of each search."""
    if not len(searches.values):
        return searches.take(click_search)
    name, doc, logs = (
        searches.values[:, NAME],
        searches.values[:, DOC],
        signed_log(searches.values[:, NUMBER].view(float)),
    )
    group = numbered(mix(name, searches.owner))[1]
    mean = np.bincount(group, or_zero(logs)) / np.maximum(np.bincount(group, ~np.isnan(logs)), 1)
    order = np.argsort(key := mix(doc, searches.owner), kind="stable")
    start, stop = (np.searchsorted(key[order], mix(click_doc, click_search) + step) for step in (0, 1))
    found = searches.values[at := order[spans(start, stop)[1]]]
    found[:, CENTRED] = (logs - mean[group])[at].view(np.int64)
    return Ragged(found, offsets_of(stop - start))


@dataclass(frozen=True)
class Attribute:
    """How one logged column is made into features."""

    quantiles: list[float] = field(default_factory=list)  # where it is a number
    values: list[str] = field(default_factory=list)  # the common ones, each of which is a feature


@dataclass(frozen=True)
class AttributeSpace:
    """What a site logs beyond searches and clicks. It is fixed from one full retrain to the next."""

    context: dict[str, Attribute] = field(default_factory=dict)  # with the users' attributes
    results: dict[str, Attribute] = field(default_factory=dict)
    traits: list[str] = field(default_factory=list)  # the catalogue's commonest categories, as `brand=acme`
    view_actions: list[str] = field(default_factory=list)
    has_views: bool = False
    has_purchases: bool = False
    has_pins: bool = False
    # By column of the catalogue's numbers, as text: the instant before which its values would give the clicks away.
    known_from: dict[str, int] = field(default_factory=dict)

    def dump(self) -> Arrays:
        return {"attributes": np.frombuffer(json.dumps(asdict(self)).encode(), np.uint8)}

    @classmethod
    def load(cls, arrays: Arrays) -> AttributeSpace:
        stored = json.loads(arrays["attributes"].tobytes()) if "attributes" in arrays else {}
        for kind in stored.keys() & {"context", "results"}:
            stored[kind] = {name: Attribute(**each) for name, each in stored[kind].items()}
        return cls(**stored)


def level(numbers: Array, quantiles: Sequence[float] | Array) -> Array:
    """Return where each number falls among an attribute's values, from -1 to 1. A NaN stays one."""
    return np.interp(numbers, quantiles, np.arange(1 - len(quantiles), len(quantiles), 2) / (len(quantiles) - 1))
