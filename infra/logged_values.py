"""The one spelling of an attribute's value and of a sort order, for ingest, the rules and the scorer alike."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import Any

import numpy as np

from slatewise.infra import amounts

LONGEST, MOST_FIELDS, DEEPEST = 200, 64, 4
PAST = "@"  # before the name of a catalogue's attribute, for a value that it had earlier
_NOT_A_CHOICE = frozenset(
    "relevance relevancy relevant match matches bestmatch score rank ranking default standard recommended suggested"  # noqa: SIM905
    " featured relevanz empfohlen pertinence recommandé relevancia relevância recomendado recomendados rilevanza"
    " consigliati relevantie aanbevolen 默认 综合 相关性 おすすめ 関連度 none null nan n a na false 0 unsorted"
    " sort sorted order field by best most desc descending".split()
)


def chosen_sort(value: Any, defaults: Collection[str] = ()) -> str | None:
    """Return the order that a user chose, or None if it is empty, a usual word for relevance, or one of `defaults`."""
    written = "" if value is None else str(value).strip()[:LONGEST]
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", written).lower())
    if _NOT_A_CHOICE.issuperset(words) or written.lower() in map(str.lower, defaults):
        return None
    return written.encode(errors="replace").decode()


def leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the plain values inside lists and objects, each with its dotted path."""
    if isinstance(value, dict | list | tuple | set | np.ndarray):
        are_pairs = isinstance(value, list) and value and isinstance(value[0], tuple)  # as Parquet gives a map
        inner = dict(value).items() if isinstance(value, dict) or are_pairs else (("", each) for each in value)
        for key, each in islice(inner, MOST_FIELDS * (depth < DEEPEST)):
            yield from leaves(each, ".".join(filter(None, (name, str(key)))), depth + 1)
    elif value is not None:
        yield name, value


def values_in(cell: Any) -> Iterator[Any]:
    """Yield the values of one cell. An object's, as in `{"brand": ["acme"]}`, keep their keys: `brand:acme`."""
    return (f"{key}:{value}" if key else value for key, value in leaves(cell))


def _number(written: str) -> float | None:
    readings = amounts.read(written).readings
    return readings.get(".", readings.get(","))


def spelt(value: Any, number: Callable[[str], float | None] = _number) -> str | None:
    """Return a value as lower-case text, a number in one notation, and None for a mark for nothing."""
    written = str(value).strip()
    if written.lower() in amounts.MISSING:
        return None
    found = number(written) if isinstance(value, str) else _number(written)
    return written.lower()[:LONGEST] if found is None else f"{found:.15g}"


def number_of(value: str | None) -> float:
    """Return the number that a value from `spelt` is, or NaN."""
    try:
        return found if math.isfinite(found := float(value or "")) else math.nan
    except ValueError:
        return math.nan
