"""The parsing of the values whose meaning depends on their file or its settings: times, numbers and lists."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from slatewise.infra import amounts
from slatewise.infra.clock import DAY, epoch_micros, micros
from slatewise.infra.errors import BadInput
from slatewise.infra.settings import Source
from slatewise.ingest import printed_lists, times
from slatewise.ingest.values import NOTHING, Reject, as_written, single, text

LIST_LIMIT = 10_000
TIME_LIMIT = 100
EARLIEST = 631_152_000_000_000  # 1990

_NO_TIME = "time is not ISO 8601, an epoch number or in time_format, or its zone is not understood"
_NOTHING = set(NOTHING)
_NUMERIC = re.compile(r"-?\d+([.,]\d*)?([eE]\+?\d{1,2})?")


def too_many(column: str) -> str:
    return f"{column} holds more than {LIST_LIMIT:,} items"


def list_separator(cells: Iterable[Any], marks: str) -> str | None:
    """Return the first of `marks` that these cells use, so that one file's lists all split alike."""
    texts = (cell.strip() for cell in cells if isinstance(cell, str))
    joined = "".join(cell for cell in texts if not printed_lists.is_printed(cell))
    return next((mark for mark in marks if mark in joined), None)


@dataclass
class CellParser:
    """A parser for the values whose meaning depends on the file or its settings."""

    file: str
    source: Source
    zone: ZoneInfo
    semicolons: bool = False  # between cells, as where the decimal mark is a comma
    separators: dict[str, str | None] = field(default_factory=dict)
    column: Callable[[str], list[Any]] = lambda _: []  # a column's values among the rows that are being parsed
    names: dict[str, str] = field(default_factory=dict)  # the file's name for each of our columns
    refused: dict[str, str] = field(default_factory=dict)  # the first value that was rejected for each reason
    latest: int = field(default_factory=lambda: int(time.time() * 1e6) + DAY)
    _marks: dict[str, set[str]] = field(default_factory=dict)
    _currencies: dict[tuple[str, bool], str] = field(default_factory=dict)

    def _stop(self, column: str, value: str, cause: str) -> BadInput:
        return BadInput(f"{self.file}: '{value}' in column '{self.names.get(column, column)}' {cause}.")

    def instant(self, value: Any) -> int:
        if isinstance(value, date):
            return micros(value if isinstance(value, datetime) else datetime(*value.timetuple()[:3]), self.zone)
        if not (written := (text(value) or "").strip()) or written in NOTHING:
            raise Reject("no time")
        if len(written) > TIME_LIMIT:
            raise Reject(_NO_TIME)
        pattern = getattr(self.source, "time_format", None)
        found = pattern and times.by_pattern(written, pattern, self.zone)  # other files of the log may hold ISO times
        if not found and re.fullmatch(r"\d([.,]\d{0,8})?[eE]\+\d\d", written):
            raise Reject("time has lost digits by being stored as a number; export it again as text")
        if not found and _NUMERIC.fullmatch(written):
            return int(epoch_micros(np.array([min(max(Decimal(written.replace(",", ".")), 0), 2**63)], object))[0])
        if not found and not pattern and times.DAY_OR_MONTH_FIRST.match(written):
            options = " or ".join(f'"{each}"' for each in times.patterns([written, *self.column("time")]))
            cause = "can be read in two ways" if " or " in options else "is not ISO 8601"
            raise self._stop("time", written, f"{cause}. Set time_format = {options or '…'}")
        if not (found := found or times.by_custom(written, self.zone)):
            raise Reject(_NO_TIME)
        return micros(found, self.zone)

    def number(self, value: Any, column: str) -> float | None:
        if isinstance(value := single(value), str):
            value = None if value.strip().lower() in amounts.MISSING else self._amount(value.strip(), column)
        try:
            number = math.nan if value is None else float(value)
        except ValueError, TypeError, OverflowError:
            raise Reject(f"{column} is not a number", column) from None
        return number if math.isfinite(number) else None

    def _amount(self, written: str, column: str) -> float:
        readings, currency = amounts.read(written)
        if currency and (other := self._currencies.setdefault((column, currency.isalpha()), currency)) != currency:
            raise self._stop(column, written, f"is in another currency than the {other} above it. Convert them to one")
        if self.source.decimal:
            readings = {mark: number for mark, number in readings.items() if mark == self.source.decimal}
        if not readings:
            raise Reject(f"{column} is not a number", column)
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        # The column's other numbers decide, or else the file's, or else what is usual where cells are split like this.
        numeric = ("value", "dwell_seconds", *getattr(self.source, "attributes", ()))
        marks = self._marks_of(column) or set().union(*map(self._marks_of, numeric))
        if not marks and not currency and ("," in written) == self.semicolons:
            marks = {"," if self.semicolons else "."}
        if len(marks) != 1:
            raise self._stop(column, written, 'can be read in two ways. Set decimal = "," or decimal = "."')
        return readings[min(marks)]

    def _marks_of(self, column: str) -> set[str]:
        if column not in self._marks:
            self._marks[column] = amounts.decimal_marks(self.column(column))
        return self._marks[column]

    def position(self, value: Any) -> int | None:
        number = self.number(value, "position")
        if number is not None and not (0 <= number < 2**31 and number % 1 == 0):
            raise Reject("position is not a whole number from 0")
        return None if number is None else int(number)

    def items(self, value: Any, column: str, marks: str = "|, ") -> list[Any]:
        if isinstance(value, str):
            if printed_lists.is_printed(value := value.strip()):
                value, mark = printed_lists.read(value), None
            else:
                mark = self.separators.get(column)
        if isinstance(value, str):
            mark = self.source.list_separator or mark or list_separator([value], marks)
            value = value.split(mark) if mark else value.replace("\t", "\n").splitlines()
            nulls = printed_lists.NULLS if len(value) == 1 else _NOTHING
            value = value if nulls.isdisjoint(value) else [None if item in nulls else item for item in value]
        if isinstance(value, bool):
            raise Reject(f"{column} is true or false, where a list should be", column)
        items = value if isinstance(value, list) else [] if value is None else [value]
        if len(items) > LIST_LIMIT:
            raise Reject(too_many(column), column)
        return items

    def texts(self, value: Any, column: str, marks: str = "|, ") -> list[str]:
        """Return a catalogue's list of words or names, or a single one even if it is in brackets."""
        if (
            isinstance(value, str)
            and not value.strip().endswith(("]", "}", ")"))
            and value.strip()[:2] not in ('["', "['")
        ):
            mark = (
                self.source.list_separator
                or self.separators.get(column)
                or next((m for m in marks if m in value), None)
            )
            value = [] if value.strip() in NOTHING else value.split(mark) if mark else [value]
        return list(filter(None, map(as_written, self.items(value, column, marks))))
