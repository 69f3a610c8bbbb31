"""The splitting of CSV and TSV lines into cells, tolerating quotes that people typed and no writer escaped."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterator


def split(lines: Iterator[str], delimiter: str, width: int, quoted: bool) -> Iterator[tuple[list[str] | None, str]]:
    """Yield each row's cells, or None if it is broken, and its text.

    This is `csv.reader`, except that a stray quote costs one row at most, and in a TSV is text.
    """
    pushed_back: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := pushed_back.popleft() if pushed_back else next(lines, ""):
            taken.append(line)
            yield line

    def reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")

    rows = reader()
    while True:
        taken.clear()
        try:
            cells: list[str] | None = next(rows)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        if cells and len(taken) > 1 and _are_rows(taken, delimiter, width):
            cells = None
        bare = delimiter == "\t" and not quoted and '"' in taken[0] and _quote_is_text(taken, cells, width)
        if bare or cells is None:
            pushed_back.extendleft(reversed(taken[1:]))
            rows = reader()
            yield taken[0].rstrip("\r\n").split("\t") if bare else None, taken[0]
        else:
            yield cells, "".join(taken)


def _quote_is_text(lines: list[str], cells: list[str] | None, width: int) -> bool:
    """Return whether a TSV row's quotes were typed, rather than added by a writer that needed them."""
    if cells is None or len(cells) != width:
        return True
    if len(lines) > 1:
        return all(line.count("\t") == width - 1 for line in lines)
    return lines[0].count("\t") == width - 1 and not any(
        re.search('[",;]', cell[1:-1]) for cell in lines[0].rstrip("\r\n").split("\t") if cell.startswith('"')
    )


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Return whether lines that two quotes join into one row are rows themselves.

    They are where most have all their cells, and a time or an id of the same form as the first line's, in its place.
    """
    first, *later = (re.sub(r"\d+", "9", line.rstrip("\r\n")).split(delimiter) for line in lines if line.strip())

    def is_row(cells: list[str]) -> bool:
        return len(cells) == width and any("9" in a and a == b for a, b in zip(first, cells, strict=False))

    return len(first) >= width and sum(map(is_row, later)) >= max(len(later) / 2, 1)
