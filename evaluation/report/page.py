"""Renders `report.html`: one file, with no scripts and nothing fetched."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2

from slatewise.evaluation.report import plots, text
from slatewise.evaluation.report.tables import interval, is_thin, number, percent
from slatewise.evaluation.results import GOALS, Evaluation

_GAINS = {f"gain_{goal}_{path}": f"{goal}, {path}" for goal in GOALS[:2] for path in ("scorer", "tables")} | {
    "gain_clicks_server": "clicks, server"
}
_TREND = {"map_live": "scorer", "map_as_published": "tables", "map_logged": "engine", "entity_mrr": "entity MRR"}
_POSITIONS = 15


def render(metrics: dict[str, Any], releases: list[dict[str, Any]]) -> str:
    metrics = metrics | Evaluation.model_validate(metrics).as_json()
    ranking, days = metrics["ranking"] or {"systems": {}, "slices": {}}, metrics["data"]["days"]
    systems, propensity = ranking["systems"], (metrics["bias"] or {}).get("seen", [])[:_POSITIONS]
    curves = {
        name: record["curve"]
        for name, record in (metrics["training"] or {}).items()
        if "last step" not in name and "/" not in name
    }
    drawn = {
        "gains": plots.intervals(
            {
                label: systems[name]["clicks_gain"]
                for name, label in text.SYSTEMS.items()
                if name in systems and name != "logged"
            }
        ),
        "slices": plots.intervals({name: table["slate"]["clicks_gain"] for name, table in ranking["slices"].items()}),
        "bias": plots.lines(
            [f"position {at + 1}" for at in range(len(propensity))],
            {"propensity": propensity},
            from_zero=True,
        ),
        "trend": plots.lines(
            [r["date"] for r in releases],
            {label: [r["figures"].get(name) for r in releases] for name, label in _TREND.items()},
        ),
        "gain_trend": plots.lines(
            [r["date"] for r in releases],
            {label: [r["figures"].get(name) for r in releases] for name, label in _GAINS.items()},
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
    environment.filters |= {"number": number, "interval": interval, "percent": percent, "is_thin": is_thin}
    return environment.get_template("report.html").render(m=metrics, plots=drawn, text=text, releases=releases)
