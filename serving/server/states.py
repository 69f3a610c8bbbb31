"""The file of users' states in an export. It is SQLite, so a server holds none of it in memory."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from slatewise.infra.text import keyed_hash

STATES = "states.sqlite"


def _key(user: str) -> bytes:
    return bytes.fromhex(keyed_hash("", user))[:16]


def write(file: Path, states: Iterable[tuple[str, bytes]]) -> None:
    with closing(sqlite3.connect(file)) as database, database:
        database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE states (user BLOB PRIMARY KEY, state BLOB)")
        database.executemany("INSERT INTO states VALUES (?, ?)", ((_key(user), state) for user, state in states))


class States:
    """Reads that file, and goes on doing so after a later export has replaced it."""

    def __init__(self, file: Path) -> None:
        self._database = sqlite3.connect(f"{file.resolve().as_uri()}?immutable=1", uri=True, check_same_thread=False)
        self.get("")

    def get(self, user: str) -> bytes | None:
        found = self._database.execute("SELECT state FROM states WHERE user = ?", (_key(user),)).fetchone()
        return found[0] if found else None

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()
