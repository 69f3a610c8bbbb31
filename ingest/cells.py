"""The parsing of single values as ids, times, lists, flags and numbers."""

from __future__ import annotations

import ast
import json
import math
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from slatewise.infra.clock import DAY, epoch_micros, micros
from slatewise.infra.errors import BadInput
from slatewise.infra.settings import Source
from slatewise.infra.text import query_key

QUERY_LIMIT = 2_000
LIST_LIMIT = 10_000
ID_LIMIT = 10_000
TIME_LIMIT = 100
PYTHON_LIST_LIMIT = 400_000  # characters; its parser takes hundreds of bytes for each
LONG_ID = f"an id longer than {ID_LIMIT:,} characters"
EARLIEST = 631_152_000_000_000  # 1990

_FLAGS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "0.0", "false", "f", "no", "n", ""), False
)
_NO_TIME = "time is not ISO 8601, an epoch number or in time_format"
_NO_NUMBER = {"", "null", "na", "n/a", "nan", "none", "\\n", "-"}
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?([/.-])\d\d?\1\d\d")
_YEAR_FIRST = re.compile(r"^(\d{4})[/.-](\d\d?)[/.-](\d\d?)")
_NUMERIC = re.compile(r"-?\d+([.,]\d*)?([eE]\+?\d{1,2})?")
_query_key = lru_cache(maxsize=1 << 16)(query_key)


class Reject(Exception):
    """A row cannot be used. The message is the same for all rows with that fault, so that they can be counted."""


def text(value: Any) -> str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, int) and value.bit_length() > ID_LIMIT:
        raise Reject(LONG_ID)
    if isinstance(value, str):
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise Reject("text that is not valid Unicode")
        return value
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else str(int(value) if value % 1 == 0 else value)
    if isinstance(value, list | dict):
        raise Reject("a list or object where text should be")
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def identifier(value: Any) -> str | None:
    if isinstance(value, float) and abs(value) > 2**53:
        raise Reject("an id stored as a floating-point number has lost digits")
    if len(found := (text(value) or "").strip()) > ID_LIMIT:
        raise Reject(LONG_ID)
    return found or None


def query(value: Any) -> str | None:
    typed = text(value)
    if typed and len(typed) > QUERY_LIMIT:
        raise Reject(f"query longer than {QUERY_LIMIT:,} characters")
    return typed and _query_key(typed)


def flag(value: Any, column: str) -> bool:
    word = (text(value) or "").strip().lower()
    if word not in _FLAGS and not word.isdigit():
        raise Reject(f"{column} is not 1/0, true/false or yes/no")
    return _FLAGS.get(word, True)


def too_many(column: str) -> str:
    return f"{column} holds more than {LIST_LIMIT:,} items"


def list_separator(cells: Iterable[Any], marks: str) -> str | None:
    """Return the first of `marks` that these cells use, so that one file's lists all split alike."""
    joined = "".join(cell.strip() for cell in cells if isinstance(cell, str) and not cell.startswith("["))
    return next((mark for mark in marks if mark in joined), None)


@dataclass
class CellParser:
    """A parser for the values whose meaning depends on the file or its settings."""

    file: str
    source: Source
    zone: ZoneInfo
    decimal: str | None = None
    separators: dict[str, str | None] = field(default_factory=dict)
    latest: int = field(default_factory=lambda: int(time.time() * 1e6) + DAY)

    def _ambiguous(self, column: str, value: str, advice: str) -> BadInput:
        theirs = self.source.columns.get(column, column)
        return BadInput(f"{self.file}: '{value}' in column '{theirs}' can be read in two ways. Set {advice}.")

    def instant(self, value: Any) -> int:
        if isinstance(value, date):
            return micros(value if isinstance(value, datetime) else datetime(*value.timetuple()[:3]), self.zone)
        if not (written := (text(value) or "").strip()):
            raise Reject("no time")
        if len(written) > TIME_LIMIT:
            raise Reject(_NO_TIME)
        try:
            if pattern := getattr(self.source, "time_format", None):
                return micros(datetime.strptime(written, pattern), self.zone)
        except ValueError:
            pass  # other files of the log may hold ISO times
        if _NUMERIC.fullmatch(written):
            return int(epoch_micros(np.array([min(max(Decimal(written.replace(",", ".")), 0), 2**63)], object))[0])
        try:
            return micros(datetime.fromisoformat(written), self.zone)
        except ValueError:
            if not pattern and _DAY_OR_MONTH_FIRST.match(written):
                raise self._ambiguous("time", written, 'time_format, such as "%d/%m/%Y %H:%M:%S"') from None
        padded = _YEAR_FIRST.sub(lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", written.upper())
        with suppress(ValueError):
            return micros(datetime.fromisoformat(re.sub(r" ?(UTC|GMT|Z)$", "Z", padded)), self.zone)
        if not re.search(r"[\d ][AP]M\b", padded):  # the parser of mail dates ignores AM and PM
            with suppress(ValueError, OverflowError, IndexError):
                return micros(parsedate_to_datetime(written), self.zone)
        raise Reject(_NO_TIME)

    def number(self, value: Any, column: str) -> float | None:
        if isinstance(value, str):
            value = self._digits(re.sub(r"\s", "", value), column)
        try:
            number = math.nan if value is None else float(value)
        except (ValueError, TypeError, OverflowError):
            raise Reject(f"{column} is not a number") from None
        return number if math.isfinite(number) else None

    def _digits(self, written: str, column: str) -> str | None:
        if written.lower() in _NO_NUMBER:
            return None
        mark = self.source.decimal or ("," if written.rfind(",") > written.rfind(".") else ".")
        if not self.source.decimal and re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", written):
            if written.count(",") == 1 and self.decimal != ",":
                raise self._ambiguous(column, written, 'decimal = "," or decimal = "."')
            mark = "," if written.count(",") == 1 else "."
        return written.replace("." if mark == "," else ",", "").replace(",", ".")

    def position(self, value: Any) -> int | None:
        number = self.number(value, "position")
        if number is not None and not (0 <= number < 2**31 and number % 1 == 0):
            raise Reject("position is not a whole number from 0")
        return None if number is None else int(number)

    def items(self, value: Any, column: str, marks: str = "|, ") -> list[Any]:
        if isinstance(value, str):
            value = value.strip()
            if value.startswith("[") and value.endswith("]"):
                value = _bracketed(value)
        if isinstance(value, str):
            mark = self.source.list_separator or self.separators.get(column) or list_separator([value], marks)
            value = value.split(mark) if mark else [value]
        items = value if isinstance(value, list) else [] if value is None else [value]
        if len(items) > LIST_LIMIT:
            raise Reject(too_many(column))
        return items

    def ids(self, value: Any, column: str, marks: str = "|, ") -> list[str]:
        return list(filter(None, map(identifier, self.items(value, column, marks))))


def _bracketed(written: str) -> list[Any] | str:
    with suppress(ValueError, RecursionError):
        return list(json.loads(written))
    # Python's parser says that it is out of memory when an expression is too deep for it.
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if len(written) <= PYTHON_LIST_LIMIT:
            return list(ast.literal_eval(written))
        raise Reject(f"a list that is not JSON, of more than {PYTHON_LIST_LIMIT:,} characters")
    return written[1:-1]
