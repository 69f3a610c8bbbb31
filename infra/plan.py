"""The records that jobs leave for each other: what has been ingested, and the night's plan."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from datetime import date
from datetime import date as Date
from typing import Any, Self

from pydantic import BaseModel

from infra.store import Place

PARTS = ("fit", "stage", "valid", "gate")


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


class Saved(BaseModel):
    @classmethod
    def load(cls, file: Place) -> Self | None:
        return cls.model_validate_json(file.read()) if file.exists() else None

    def save(self, file: Place) -> None:
        content = self.model_dump_json(indent=1).encode()
        if not file.exists() or file.read() != content:
            file.write(content)


class Day(BaseModel):
    searches: int = 0
    clicks: int = 0
    orphans: int = 0  # clicks whose search is not in the log
    digest: int = 0  # of the content, in any order
    last: int = 0  # the instant of its last search or click

    @property
    def volume(self) -> int:
        """Its searches, counting a click whose search is not in the log as one."""
        return self.searches + self.orphans


class Unfinished(BaseModel):
    """A file's last row, where no line break follows it: it may have been read while it was being written."""

    line: int
    length: int
    origin: int


class Account(BaseModel):
    """What one file held. It is kept in the lake, so it quotes no row."""

    kinds: Counter[str] = Counter()
    reasons: Counter[str] = Counter()  # of its rejected rows
    positions: Counter[str] = Counter()  # how many are `zero`, `one` and `more`
    columns: list[str] = []
    days: list[date] = []  # of its searches and clicks
    longest_gap: tuple[int, int] = (0, 0)  # the most rejected rows with no good one between them, and the first's line
    unfinished: Unfinished | None = None
    finishes: list[int] = []  # the origins of unfinished rows, read earlier, that it holds in full
    error: str | None = None
    log: str = ""
    content: str = ""  # its fingerprint; empty while `events/` may or may not hold its rows
    settings: str = ""  # a digest of those that it was read with


class Ledger(Saved):
    files: dict[str, Account] = {}  # by the name under which `events/` holds its rows
    catalogues: dict[str, dict[str, Any]] = {}
    days: dict[date, Day] = {}  # of `clean/`
    until: int = 0  # `clean/` holds the events before this
    settings: str = ""  # a digest of those that the logs were last read with
    zero_based: list[str] = []  # the logs whose top result has position 0
    # Written before each commit, so that a run which dies after it is finished by the next.
    dirty_from: date | None = None
    stale: set[str] = set()

    def event_days(self) -> list[date]:
        return sorted({day for account in self.files.values() for day in account.days})

    def has_item_events(self) -> bool:
        return any(account.kinds["document"] for account in self.files.values())

    def soil(self, days: Iterable[date]) -> None:
        """Note that `clean/` is out of date from the first of these days."""
        self.dirty_from = min(filter(None, [self.dirty_from, *days]), default=None)


class Plan(Saved):
    """One release in the making. Time is split at instants: fit < stage < valid < gate < until."""

    release: str
    date: Date
    until: int
    start: Date  # of the history window
    excluded: list[Date]
    signature: str  # of the settings that a warm start must share
    space_date: Date  # of the last full retrain
    forgotten: int = 0  # how many times `forget` had run
    days: dict[Date, int] = {}  # the digest of each day that it learns from
    limits: dict[str, int] = {}  # the settings that bound the published tables
    warm_from: str | None = None
    late: list[Date] = []  # days before `since` that have changed after the live release learned from them
    first: int = 0
    last: int = 0
    since: int = 0  # searches from here on are learned from
    slices: list[int] = []  # further instants within the fit period
    stage: int = 0
    valid: int = 0
    gate: int = 0
    gate_searches: int = 0
    sample: float = 1
    lists: int = 0  # that a ranker could learn from, in the window
    document_clicks: int = 0
    entities: int = 0
    versions: dict[str, int] = {}  # of the tables under `features/`
    facts: dict[str, Any] = {}  # for the report
    notes: dict[str, str] = {}  # by part: what was skipped or ran on less, and why
    problems: list[str] = []  # reasons to keep the live release
    seconds: dict[str, float] = {}  # of each job that has finished
