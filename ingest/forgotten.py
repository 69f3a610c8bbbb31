"""Users who asked to be forgotten, remembered only as keyed hashes."""

from __future__ import annotations

import html
import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.arrays import Array, mix
from slatewise.infra.clock import DAY
from slatewise.infra.store import Place
from slatewise.infra.text import keyed_hash
from slatewise.ingest.hashing import hashed

WITHHELD = "…"
MOST_PARTS = 5  # the most parts in an id that holds separators, such as `auth0|1234` or `Ana María Ruiz`
_PART = re.compile(r"""[^\s,;|"':=&?/\\<>()\[\]{}]+""")
_ESCAPE = re.compile(r"""\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([/"']))""")


def _unescaped(text: str) -> str:
    """Decode the escapes of JSON and of Python, however many times the text has been quoted."""
    read = _ESCAPE.sub(lambda found: found[3] or chr(int(found[1] or found[2], 16)), text)
    return read.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _passing(values: pa.Array | pa.ChunkedArray, test: Callable[[str], bool]) -> Array:
    found = [value for value in values.drop_null().unique().to_pylist() if test(value)]
    return np.asarray(pc.is_in(values, pa.array(found, pa.string())))


def _search_keys(events: pa.Table | pa.RecordBatch, days_later: int = 0) -> Array:
    """Return a key for each event's search id and day, since an id may be used again for another search."""
    return mix(hashed(events["search_id"]), events["time"].fill_null(0).to_numpy() // DAY + days_later)


@dataclass(frozen=True)
class Forgotten:
    """The set of forgotten users, and the filter that removes their rows."""

    key: str = ""
    hashes: frozenset[str] = frozenset()
    times: int = 0  # how many times `forget` has run
    searches: frozenset[int] = frozenset()  # keys of their search ids, for the rows that name a search and no user

    @classmethod
    def load(cls, file: Place) -> Forgotten:
        saved = file.read_json({"key": "", "hashes": []})
        return cls(
            saved["key"], frozenset(saved["hashes"]), saved.get("times", 0), frozenset(saved.get("searches", ()))
        )

    def save(self, file: Place) -> None:
        saved = {"key": self.key, "hashes": sorted(self.hashes), "times": self.times, "searches": sorted(self.searches)}
        file.write_json(saved)

    def adding(self, users: Iterable[str]) -> Forgotten:
        keyed = Forgotten(self.key or secrets.token_hex(32))
        return Forgotten(keyed.key, self.hashes | set(map(keyed._hash, users)), self.times + 1, self.searches)

    def _hash(self, user: str) -> str:
        return keyed_hash(self.key, user)

    def __contains__(self, user: str | None) -> bool:
        return bool(self.hashes and user and self._hash(user) in self.hashes)

    def searches_in(self, events: pa.Table) -> Array:
        """Return the keys of the forgotten users' searches among these events, for their day and those next to it."""
        theirs = events.filter(
            _passing(events["user_id"], self.__contains__) & np.asarray(events["search_id"].is_valid())
        )
        return np.unique([_search_keys(theirs, days_later) for days_later in (-1, 0, 1)])

    def removed_from(self, rows: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
        """Drop the rows of forgotten users: by `user_id`, by a name in their `raw` text, or by their search's id."""
        drop = np.zeros(len(rows), bool)
        for name, test in (("user_id", self.__contains__), ("raw", self.named_in)):
            if name in rows.schema.names:
                drop |= _passing(rows[name], test)
        if self.searches and "search_id" in rows.schema.names and rows["user_id"].null_count:
            drop |= np.asarray(rows["user_id"].is_null()) & np.isin(_search_keys(rows), list(self.searches))
        return rows.filter(~drop) if drop.any() else rows

    def unless_named(self, row: str) -> str:
        """Return a rejected row's text, or a note in its place if it may name a forgotten user."""
        return WITHHELD if self.named_in(row) else row

    def named_in(self, row: str) -> bool:
        """Return whether any part of a row is a forgotten id, for a row too broken to show which cell is the user."""
        if not self.hashes:
            return False
        candidates = set()
        for text in {row, _unescaped(row), unquote(_unescaped(row)), html.unescape(row)}:
            parts = [part.span() for part in _PART.finditer(text)]
            candidates |= {
                text[start:end] for at, (start, _) in enumerate(parts) for _, end in parts[at : at + MOST_PARTS]
            }
            candidates |= {cell.strip() for cell in re.split(r'[\t,;"\r\n]+', text)}
        return any(map(self.__contains__, candidates))
