"""What each logged action is taken for."""

from __future__ import annotations

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.settings import Log
from slatewise.ingest.records import plain
from slatewise.ingest.rows import Rows

UNUSED, IMPRESSION, CLICK = -1, 0, 1
MEANINGS = {CLICK: "click", 2: "cart", 3: "purchase", IMPRESSION: "impression", UNUSED: "not used"}  # by grade
MOST_NAMES, LONGEST_NAME = 30, 40
ADVICE = (
    "To use an action, add it to click_actions, cart_actions or purchase_actions; or to impression_actions, if its rows"
    " have a search id and a position"
)


def grades(rows: Rows) -> pa.Array:
    """Return the grade of each row's action, whatever its case and separators. A row with no action is a click."""
    log = rows.cells.source
    assert isinstance(log, Log)
    lists = (log.impression_actions, log.click_actions, log.cart_actions, log.purchase_actions)
    known = {plain(name) or name: grade for grade, names in enumerate(lists) for name in names}
    names = rows.word("action").dictionary_encode(null_encoding="encode")
    found = [CLICK if name is None else known.get(plain(name) or name, UNUSED) for name in names.dictionary.to_pylist()]
    return pa.array(found, pa.int32()).take(names.indices)


def count(totals: dict[str, Counter[str]], names: pa.Array, taken_for: pa.Array) -> None:
    """Add actions to a file's counts, by what they were taken for and by name."""
    for grade in taken_for.unique().to_pylist():
        counts = totals.setdefault(MEANINGS[grade], Counter())
        for each in names.filter(pc.equal(taken_for, grade)).drop_null().value_counts().to_pylist():
            name = each["values"][:LONGEST_NAME]
            counts[name if name in counts or len(counts) < MOST_NAMES else "others"] += each["counts"]


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common(MOST_NAMES))
