"""The plan of a release, which each job of a night reads and adds to."""

from __future__ import annotations

import hashlib
import json
from datetime import date as Date
from typing import Any, Self

from pydantic import BaseModel

from slatewise.infra.store import Place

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
