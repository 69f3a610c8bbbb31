"""The reading of a time that is written as text. A zone that it names is used, or the time is not read."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo

DAY_OR_MONTH_FIRST = re.compile(r"\d\d?([/.-])\d\d?\1(\d\d(?:\d\d)?)\b(\D*)")
_YEAR_FIRST = re.compile(r"^(\d{4})[/.-](\d\d?)[/.-](\d\d?)")
_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_OFFSET = re.compile(rf"{_CLOCK}(?: ?[AP]M)? ?(?:(?:UTC|GMT)? ?([+-]\d\d(?::?\d\d)?)|Z|UTC|GMT)(?: \d{{4}})?$")
_ZONE_NAME = re.compile(r" ?(\(.*\)|\[.*\])$")  # after the offset, as JavaScript and Java write it
_AMERICAN = ("EST", "EDT", "CDT", "MST", "MDT", "PST", "PDT")  # CST is also China's
_CLOCKS = ("", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S %z", "%H:%M:%S%z")


def _zoned(found: datetime, written: str, zone: ZoneInfo) -> datetime | None:
    """Give a time the zone that its text names; None if that zone is not understood."""
    if named := _OFFSET.search(written):
        return found.replace(tzinfo=datetime.fromisoformat(f"2000-01-01T00:00{named[1] or 'Z'}").tzinfo)
    if not (rest := re.sub(r"\b([AP]M|\d{4})\b", "", re.split(_CLOCK, written, maxsplit=1)[-1]).strip()):
        return found
    if not re.search(_CLOCK, written) or rest == found.replace(tzinfo=zone).tzname():
        return found.replace(tzinfo=None)
    return found if found.tzinfo and rest in _AMERICAN else None


def by_pattern(written: str, pattern: str, zone: ZoneInfo) -> datetime | None:
    """Read a time with a `strptime` pattern, which by itself drops a zone that it matches with `%Z` or literally."""
    with suppress(ValueError):
        found = datetime.strptime(written, pattern)
        return found if found.tzinfo else _zoned(found, written.upper(), zone) or found
    return None


def by_custom(written: str, zone: ZoneInfo) -> datetime | None:
    """Read ISO 8601, or a time as mail, JavaScript, Java or a database writes it."""
    with suppress(ValueError):
        return datetime.fromisoformat(written)
    written = written.upper()
    written = bare if _OFFSET.search(bare := _ZONE_NAME.sub("", written)) else written
    if re.search(r"[\d ][AP]M\b", written):  # both parsers below would ignore it
        return None
    padded = _YEAR_FIRST.sub(lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", written)
    with suppress(ValueError):
        return _zoned(datetime.fromisoformat(re.sub(rf"({_CLOCK}).*", r"\1", padded)), padded, zone)
    with suppress(ValueError, OverflowError, IndexError):
        return _zoned(parsedate_to_datetime(written), written, zone)
    return None


def patterns(cells: Iterable[object]) -> list[str]:
    """Return the day-first and month-first `strptime` patterns that read the most of these cells."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and DAY_OR_MONTH_FIRST.match(cell.strip())]
    if not texts or not (first := DAY_OR_MONTH_FIRST.match(texts[0])):
        return []
    mark, year, gap = first[1], "%Y" if len(first[2]) == 4 else "%y", first[3][:3].replace("%", "%%")
    options = [f"{a}{mark}{b}{mark}{year}{gap}{clock}" for a, b in (("%d", "%m"), ("%m", "%d")) for clock in _CLOCKS]
    read = [sum(bool(by_pattern(text, option, ZoneInfo("UTC"))) for text in set(texts)) for option in options]
    return [option for option, count in zip(options, read, strict=True) if 0 < count == max(read)]
