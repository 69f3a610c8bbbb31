"""Plain-text tables and figures, for the terminal and the report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

FEW_SEARCHES, FEW_USERS = 100, 20


def number(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.{digits}f}"


def interval(figure: dict[str, Any] | None, digits: int = 3) -> str:
    return (
        f"{figure['value']:+.{digits}f} [{figure['low']:+.{digits}f}, {figure['high']:+.{digits}f}]" if figure else "–"
    )


def text_table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def is_thin(figure: dict[str, Any]) -> bool:
    """Say whether a figure rests on too few searches, or on too few users who saw any difference, to be trusted."""
    return figure["count"] < FEW_SEARCHES or 0 < (figure.get("differing") or 0) < FEW_USERS


def percent(figure: dict[str, Any] | None) -> str:
    """Write a relative gain with its interval."""
    if not figure:
        return "–"
    return f"{figure['value']:+.1%} [{figure['low']:+.1%}, {figure['high']:+.1%}]" + " (few searches)" * is_thin(figure)
