"""What each logged action is taken for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.errors import BadInput
from slatewise.infra.settings import Log
from slatewise.infra.text import plain
from slatewise.ingest.columns import Values, as_list
from slatewise.ingest.rows import Rows

VIEW, UNUSED, IMPRESSION, CLICK, PURCHASE = -2, -1, 0, 1, 3
# By grade.
MEANINGS = {CLICK: "click", 2: "cart", PURCHASE: "purchase", VIEW: "view", IMPRESSION: "impression", UNUSED: "not used"}
MOST_NAMES, LONGEST_NAME = 30, 40
ADVICE = (
    "To use an action, add it to click_actions, cart_actions or purchase_actions; or to impression_actions, if its rows"
    " have a search id and a position"
)


def _key(name: str) -> str:
    """Return an action's name without its case or separators. A code such as -1 keeps its sign."""
    return name.removesuffix(".0") if re.fullmatch(r"-?[0-9.]+", name) else plain(name) or name


def check_none_is_overlooked(file: str, columns: Mapping[str, Values], log: Log) -> None:
    """Raise if a log of clicks has no `action`, but a column that tells its clicks from what was only shown."""
    clicks = set(map(_key, (*log.click_actions, *log.cart_actions, *log.purchase_actions)))
    for name in columns:
        words = {_key(value) for value in as_list(columns[name][:2000]) if isinstance(value, str)}
        if (
            len(words) <= MOST_NAMES
            and words & clicks
            and (shown := words & {"impression", "view", "dislike", "hover"})
        ):
            raise BadInput(
                f"{file}: column '{name}' holds '{min(shown)}' as well as clicks, and every row would count as a click."
                f' Add action = "{name}" to columns.'
            )


def grades(rows: Rows) -> pa.Array:
    """Return the grade of each row's action, whatever its case and separators. A row with no action is a click."""
    log = rows.cells.source
    assert isinstance(log, Log)
    lists = (log.impression_actions, log.click_actions, log.cart_actions, log.purchase_actions)
    known = {_key(name): grade for grade, names in enumerate(lists) for name in names}
    names = rows.word("action").dictionary_encode(null_encoding="encode")
    found = [CLICK if name is None else known.get(_key(name), UNUSED) for name in names.dictionary.to_pylist()]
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
