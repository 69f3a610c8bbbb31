"""A release that is ready to serve, and the folder from which the next one comes."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from slatewise.infra.errors import BadInput
from slatewise.infra.text import keyed_hash
from slatewise.serving.scorer import FACTS, Scorer
from slatewise.serving.server.counters import Counters
from slatewise.serving.server.states import STATES, States


@dataclass(frozen=True)
class ForgottenUsers:
    """The keyed hashes of the users whom `forget` has erased."""

    key: str = ""
    hashes: frozenset[str] = frozenset()

    def __contains__(self, user: str) -> bool:
        return bool(self.hashes and user) and keyed_hash(self.key, user) in self.hashes


@dataclass(frozen=True)
class Loaded:
    scorer: Scorer
    states: States | None  # without them, they come from Redis
    forgotten: ForgottenUsers

    @classmethod
    def of(cls, folder: Path) -> Loaded:
        """Load an export, and answer a request with it, so that a release that cannot serve never takes over."""
        scorer = Scorer(folder)
        scorer.answers([scorer.asked("", ["a", "b"], scorer.facts["until"], None, [], [], {})], Counters(0, 1))
        scorer.recommend("")
        forgotten = ForgottenUsers(scorer.facts["forgotten"]["key"], frozenset(scorer.facts["forgotten"]["hashes"]))
        return cls(scorer, States(folder / STATES) if scorer.facts["has_states"] else None, forgotten)


class ReleaseSource(Protocol):
    """Where releases come from. Its methods may block."""

    def stamp(self) -> Hashable:
        """Return something that changes whenever there is another release to load, or None while one is on its way."""

    def load(self) -> Loaded: ...

    def forgotten(self) -> ForgottenUsers | None:
        """Return the forgotten users, if they can be known sooner than by `load`."""


@dataclass(frozen=True)
class Folder:
    """The folder that `export scorer` writes."""

    path: Path

    def stamp(self) -> Hashable:
        try:
            found = (self.path / FACTS).stat()
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_mtime_ns

    def load(self) -> Loaded:
        if not (before := self.stamp()):
            raise BadInput(f"{self.path} holds no scorer. Run `slatewise export scorer --out {self.path}`.")
        try:
            loaded = Loaded.of(self.path.resolve())
        except Exception as error:  # each format's library has errors of its own
            raise BadInput(f"{self.path} is not a whole export ({str(error)[:200]}). Export it again.") from None
        if self.stamp() != before:
            raise BadInput(f"{self.path} was exported again while it was being read.")
        return loaded

    def forgotten(self) -> None:
        return None
