"""The reading of single values that mean the same in any file: text, ids, queries and flags."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_plus

from slatewise.infra.text import query_key

QUERY_LIMIT = 2_000
ID_LIMIT = 10_000
LONG_ID = f"an id longer than {ID_LIMIT:,} characters"
NULL = "\\N"
NOTHING = ("NULL", NULL, "-")  # as databases and web servers write it
ROUNDED = r"^[0-9]([.,][0-9]+)?[Ee]\+[0-9]+$"  # a long id, after a spreadsheet or pandas has made a number of it
LOST_DIGITS = "an id has lost digits by being stored as a number; export it again as text"
_FLAGS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "0.0", "false", "f", "no", "n", "", "null", "\\n", "-"), False
)
_query_key = lru_cache(maxsize=1 << 16)(query_key)


class Reject(Exception):
    """A row cannot be used. The message is the same for all rows with that fault, so that they can be counted."""

    def __init__(self, reason: str, column: str | None = None) -> None:
        super().__init__(reason)
        self.column = column


def single(value: Any) -> Any:
    """Return the item of a list of one, which is what a path through a list gives. Any other value stays as it is."""
    return (value[0] if value else None) if isinstance(value, list) and len(value) < 2 else value


def text(value: Any) -> str | None:
    if isinstance(value := single(value), bytes):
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
        raise Reject("a list or object where text should be; name the field inside it, as in user.id")
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def as_written(value: Any) -> str | None:
    """Return an id as the file has it, without the white space around it."""
    if isinstance(value, float) and abs(value) > 2**53:
        raise Reject(LOST_DIGITS)
    if len(found := (text(value) or "").strip()) > ID_LIMIT:
        raise Reject(LONG_ID)
    return found or None


def word(value: Any) -> str | None:
    return None if (found := as_written(value)) is None or found in NOTHING else found.lower()


def query(value: Any, url_encoded: bool = False) -> str | None:
    typed = text(value)
    if typed and len(typed) > QUERY_LIMIT:
        raise Reject(f"query longer than {QUERY_LIMIT:,} characters")
    return None if not typed or typed in NOTHING else _query_key(unquote_plus(typed) if url_encoded else typed) or None


def flag(value: Any, column: str) -> bool:
    written = (text(value) or "").strip().lower()
    if written not in _FLAGS and not written.isdigit():
        raise Reject(f"{column} is not 1/0, true/false or yes/no")
    return _FLAGS.get(written, True)
