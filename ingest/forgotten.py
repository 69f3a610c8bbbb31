"""Users who asked to be forgotten, remembered only as keyed hashes."""

from __future__ import annotations

import hmac
import html
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.store import Place

MOST_PARTS = 5  # of an id that holds separators, such as `auth0|1234` or `Ana María Ruiz`
_PART = re.compile(r"""[^\s,;|"':=&?/\\<>()\[\]{}]+""")
_ESCAPE = re.compile(r"""\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([/"']))""")


def _unescaped(text: str) -> str:
    """With the escapes of JSON and of Python read, however many times the text has been quoted."""
    read = _ESCAPE.sub(lambda found: found[3] or chr(int(found[1] or found[2], 16)), text)
    return read.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass(frozen=True)
class Forgotten:
    key: str = ""
    hashes: frozenset[str] = frozenset()
    times: int = 0  # that `forget` has run

    @classmethod
    def load(cls, file: Place) -> Forgotten:
        saved = file.read_json({"key": "", "hashes": []})
        return cls(saved["key"], frozenset(saved["hashes"]), saved.get("times", 0))

    def save(self, file: Place) -> None:
        file.write_json({"key": self.key, "hashes": sorted(self.hashes), "times": self.times})

    def adding(self, users: Iterable[str]) -> Forgotten:
        keyed = Forgotten(self.key or secrets.token_hex(32))
        return Forgotten(keyed.key, self.hashes | set(map(keyed._hash, users)), self.times + 1)

    def _hash(self, user: str) -> str:
        return hmac.digest(self.key.encode(), user.encode(errors="replace"), "sha256").hex()

    def __contains__(self, user: str | None) -> bool:
        return bool(self.hashes and user and self._hash(user) in self.hashes)

    def removed_from(self, rows: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
        """Without the rows whose `user_id` is forgotten, or whose `raw` text names one that is."""
        keep = np.ones(len(rows), bool)
        for name, test in (("user_id", self.__contains__), ("raw", self.named_in)):
            if name in rows.schema.names:
                gone = [value for value in rows[name].drop_null().unique().to_pylist() if test(value)]
                keep &= ~np.asarray(pc.is_in(rows[name], pa.array(gone, pa.string())))
        return rows if keep.all() else rows.filter(keep)

    def named_in(self, row: str) -> bool:
        """For a row too broken to say which of its cells is the user."""
        if not self.hashes:
            return False
        pieces = set()
        for text in {row, _unescaped(row), unquote(_unescaped(row)), html.unescape(row)}:
            parts = [part.span() for part in _PART.finditer(text)]
            pieces |= {text[start:end] for at, (start, _) in enumerate(parts) for _, end in parts[at : at + MOST_PARTS]}
            pieces |= {cell.strip() for cell in re.split(r'[\t,;"\r\n]+', text)}
        return any(map(self.__contains__, pieces))
