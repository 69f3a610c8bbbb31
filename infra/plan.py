"""The records that jobs leave for each other: what has been ingested, and the night's plan."""

from __future__ import annotations

import hashlib
import json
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


class Ledger(Saved):
    files: dict[str, dict[str, Any]] = {}  # the account of each log file, with its `log` and `fingerprint`
    catalogues: dict[str, dict[str, Any]] = {}
    days: dict[date, Day] = {}  # of `clean/`
    until: int = 0  # `clean/` holds the events before this
    # Written before each commit, so that a run which dies after it is finished by the next.
    pending: list[str] = []
    dirty_from: date | None = None
    stale: set[str] = set()

    def event_days(self) -> list[date]:
        return sorted({date.fromisoformat(day) for account in self.files.values() for day in account["days"]})

    def any(self, fact: str) -> set[str]:
        """The logs of which a file's account says so, or counts rows of that kind."""
        return {account["log"] for account in self.files.values() if account.get(fact) or account["kinds"].get(fact)}


class Plan(Saved):
    """One release in the making. Time is split at instants: fit < stage < valid < gate < until."""

    release: str
    date: Date
    until: int
    start: Date  # of the history window
    excluded: list[Date]
    signature: str  # of the settings that a warm start must share
    space_date: Date  # of the last full retrain
    warm_from: str | None = None
    first: int = 0
    last: int = 0
    since: int = 0  # searches from here on are learned from
    slices: list[int] = []  # further instants within the fit period
    stage: int = 0
    valid: int = 0
    gate: int = 0
    sample: float = 1
    lists: int = 0  # that a ranker could learn from, in the window
    document_clicks: int = 0
    entities: int = 0
    versions: dict[str, int] = {}  # of the tables under `features/`
    facts: dict[str, Any] = {}  # for the report
    notes: dict[str, str] = {}  # by part: what was skipped or ran on less, and why
    problems: list[str] = []  # reasons to keep the live release
    seconds: dict[str, float] = {}  # of each job that has finished
