"""Users who asked to be forgotten, remembered only as keyed hashes."""

from __future__ import annotations

import hmac
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from infra.store import Place


@dataclass(frozen=True)
class Forgotten:
    key: str = ""
    hashes: frozenset[str] = frozenset()

    @classmethod
    def load(cls, file: Place) -> Forgotten:
        saved = file.read_json({"key": "", "hashes": []})
        return cls(saved["key"], frozenset(saved["hashes"]))

    def save(self, file: Place) -> None:
        file.write_json({"key": self.key, "hashes": sorted(self.hashes)})

    def adding(self, users: Iterable[str]) -> Forgotten:
        keyed = Forgotten(self.key or secrets.token_hex(32))
        return Forgotten(keyed.key, self.hashes | set(map(keyed._hash, users)))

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
        cuts = (r"[\t,;\"\r\n]+", r"[\s,;|\"':=\[\]{}]+")
        return any(piece.strip() in self for cut in cuts for piece in re.split(cut, row))
