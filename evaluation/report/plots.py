"""Computes where the marks of the report's plots go. The template draws them, so all text is escaped there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from slatewise.evaluation.report.tables import percent

WIDTH, HEIGHT, LEFT, TOP, BOTTOM, RIGHT = 440, 200, 62, 10, 28, 12


def intervals(figures: Mapping[str, dict[str, Any] | None]) -> dict[str, Any]:
    """Lay out each figure's point and whiskers, in per cent of one shared axis that includes zero."""
    known = {name: figure for name, figure in figures.items() if figure}
    low, high = (min([0, *(f["low"] for f in known.values())]), max([1e-6, *(f["high"] for f in known.values())]))

    def at(value: float) -> float:
        return round(2 + 96 * (value - low) / (high - low), 2)

    rows = [
        {
            "name": name,
            "text": percent(f),
            "sign": (f["low"] > 0) - (f["high"] < 0),
            **{k: at(f[k]) for k in ("low", "value", "high")},
        }
        for name, f in known.items()
    ]
    return {"zero": at(0), "rows": rows}


def lines(
    labels: Sequence[object], series: Mapping[str, Sequence[float | None]], from_zero: bool = False
) -> dict[str, Any] | None:
    """Lay out a line chart of these series, or return None if they have no values."""
    values = [value for each in series.values() for value in each if value is not None]
    if not values:
        return None
    low, high = 0 if from_zero else min(values), max(values)
    low, high = (low, high) if high > low else (low - 0.01, high + 0.01)

    def x(at: int) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * (at / (len(labels) - 1) if len(labels) > 1 else 0.5), 1)

    def y(value: float) -> float:
        return round(TOP + (HEIGHT - TOP - BOTTOM) * (high - value) / (high - low), 1)

    points = {
        name: [(x(at), y(value)) for at, value in enumerate(each) if value is not None] for name, each in series.items()
    }
    return {
        "box": (WIDTH, HEIGHT, LEFT, WIDTH - RIGHT),
        "series": {name: each for name, each in points.items() if each},
        "ticks": [
            (y(value), f"{value:,.0f}" if high >= 100 else f"{value:.3f}") for value in (low, (low + high) / 2, high)
        ],
        "ends": (labels[0], labels[-1] if len(labels) > 1 else ""),
    }
