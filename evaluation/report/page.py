"""Renders `report.html`: one file, with no scripts and nothing fetched."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2

from slatewise.evaluation.report import plots, text
from slatewise.evaluation.report.tables import interval, number

_TREND = {"map_live": "live", "map_as_published": "as published", "map_logged": "logged", "entity_mrr": "entity MRR"}


def render(metrics: dict[str, Any], releases: list[dict[str, Any]]) -> str:
    ranking, days = metrics["ranking"] or {"systems": {}, "slices": {}}, metrics["data"]["days"]
    systems, propensity = ranking["systems"], (metrics["bias"] or {}).get("seen", [])
    curves = {
        name: record["curve"]
        for name, record in (metrics["training"] or {}).items()
        if "last step" not in name and "/" not in name
    }
    drawn = {
        "gains": plots.intervals(
            {
                label: systems[name]["gain"]
                for name, label in text.SYSTEMS.items()
                if name in systems and name != "logged"
            }
        ),
        "slices": plots.intervals({name: table["slate"]["gain"] for name, table in ranking["slices"].items()}),
        "bias": plots.lines(
            [f"position {at + 1}" for at in range(len(propensity))],
            {"chance of being seen": propensity},
            from_zero=True,
        ),
        "trend": plots.lines(
            [r["date"] for r in releases],
            {label: [r["figures"].get(name) for r in releases] for name, label in _TREND.items()},
        ),
        "days": plots.lines(
            list(days), {name: [day[name] for day in days.values()] for name in ("searches", "clicks")}, from_zero=True
        ),
        "curves": {
            name: plots.lines(
                [f"epoch {at + 1}" for at in range(len(curve))], {"validation": [epoch.get("valid") for epoch in curve]}
            )
            for name, curve in curves.items()
        },
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": number, "interval": interval}
    return environment.get_template("report.html").render(m=metrics, plots=drawn, text=text, releases=releases)
