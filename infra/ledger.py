"""The record of what has been ingested: each file, each catalogue and each day."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from datetime import date
from typing import Any

from pydantic import BaseModel

from slatewise.infra.plan import Saved


class Day(BaseModel):
    """The counts of one day of `clean/`."""

    searches: int = 0
    clicks: int = 0
    views: int = 0
    purchases: int = 0  # among its clicks and views
    with_attributes: int = 0  # searches, and clicks with no search, that have context or result attributes
    with_pins: int = 0
    with_a_sort: int = 0
    orphans: int = 0  # clicks whose search is not in the log
    on_documents: int = 0  # clicks
    not_in_list: int = 0  # those of them whose search has a list that lacks the document
    without_search: int = 0  # those of them whose search is not in the log
    digest: int = 0  # a hash of the day's rows, whatever their order
    last: int = 0  # the instant of its last search or click

    @property
    def volume(self) -> int:
        """The number of searches, counting each click whose search is not in the log as one."""
        return self.searches + self.orphans


class Unfinished(BaseModel):
    """A file's last row, where no line break follows it: it may have been read while it was being written."""

    line: int
    length: int
    origin: int


class Coverage(BaseModel):
    """How many of a sample of the log's document ids are not in the catalogue, with an id from each."""

    ids: int
    missing: int
    logged: str
    catalogued: str


class FileStats(BaseModel):
    """The statistics of one input file. They are kept in the lake, so they quote no row."""

    kinds: Counter[str] = Counter()
    reasons: Counter[str] = Counter()  # rejected rows by reason
    positions: Counter[str] = Counter()  # how many logged positions are `zero`, `one` and `more`
    actions: dict[str, Counter[str]] = {}  # the count of each action, by what it was taken for
    queries: Counter[str] = Counter()  # how many of a sample look URL-`encoded`, and how many are `spaced`
    context: Counter[str] = Counter()  # how many values each name has
    result_attributes: Counter[str] = Counter()
    left_out: int = 0  # rows that `where` did not choose, and a catalogue's rows of totals
    columns: list[str] = []
    paths: list[str] = []  # those of the settings that led to a value
    days: list[date] = []  # the days of its searches and clicks
    longest_gap: tuple[int, int] = (0, 0)  # the longest run of rejected rows: (length, first line)
    unfinished: Unfinished | None = None
    finishes: list[int] = []  # the origins of unfinished rows, read earlier, that it holds in full
    error: str | None = None
    log: str = ""
    content: str = ""  # its fingerprint; empty while `events/` may or may not hold its rows
    settings: str = ""  # a digest of the settings that it was read with


class Ledger(Saved):
    """The state of ingest: what has been read, and which parts of `clean/` are out of date."""

    files: dict[str, FileStats] = {}  # by the name under which `events/` holds its rows
    catalogues: dict[str, dict[str, Any]] = {}
    days: dict[date, Day] = {}  # the days that `clean/` holds
    until: int = 0  # `clean/` holds the events before this
    settings: str = ""  # a digest of the settings that the logs were last read with
    coverage: Coverage | None = None
    zero_based: list[str] = []  # the logs whose top result has position 0
    # Written before each commit, so that a run which dies after it is finished by the next.
    dirty_from: date | None = None
    stale: set[str] = set()

    def event_days(self) -> list[date]:
        return sorted({day for stats in self.files.values() for day in stats.days})

    def has_events(self, kind: str) -> bool:
        return any(stats.kinds[kind] for stats in self.files.values())

    def logged(self, kind: str) -> Counter[str]:
        """Count the values of each name of the logs' `context`, or of their `result_attributes`."""
        return sum((getattr(stats, kind) for stats in self.files.values()), Counter[str]())

    def attributes_of(self, catalogue: str) -> dict[str, dict[str, Any]]:
        return dict(self.catalogues.get(catalogue, {}).get("attributes", {}))

    def mark_dirty(self, days: Iterable[date]) -> None:
        """Note that `clean/` is out of date from the first of these days."""
        self.dirty_from = min(filter(None, [self.dirty_from, *days]), default=None)
