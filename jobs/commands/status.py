"""`status`: the releases, their figures and their age, read without Spark."""

from __future__ import annotations

from typing import Any

from slatewise.evaluation.report.tables import number, text_table
from slatewise.infra.lake import Lake
from slatewise.infra.releases import Release, Releases, now

_GAINS = {"gain_clicks_server": "clicks, server", "gain_clicks_scorer": "scorer", "gain_clicks_tables": "tables"}
_FIGURES = {"map_live": "MAP, scorer", "map_as_published": "tables", "map_logged": "engine", "entity_mrr": "entity MRR"}


def _age_hours(release: Release) -> float:
    """Return the hours since the end of the log that a release learned from, so that a rebuild is no younger."""
    return round((now() - min(release.trained_until, release.created)).total_seconds() / 3600, 2)


def status(lake: Lake) -> dict[str, Any]:
    releases = Releases(lake)
    rows = [r.model_dump(mode="json") | {"age_hours": _age_hours(r)} for r in reversed(releases.all)]
    live = releases.live
    return {
        "live": live and live.release,
        "held": bool(live and live.held),
        "age_hours": next((row["age_hours"] for row in rows if row["status"] == "live"), None),
        "needs_repair": releases.torn(),
        "releases": rows,
    }


def as_text(found: dict[str, Any]) -> str:
    if not found["releases"]:
        return "No releases yet. Run `slatewise nightly`."
    rows = [
        [
            r["release"],
            r["status"] + ", held" * r["held"],
            f"{r['age_hours']:.1f} h",
            *(f"{r['figures'][name]:+.1%}" if name in r["figures"] else "–" for name in _GAINS),
            *(number(r["figures"].get(name)) for name in _FIGURES),
        ]
        for r in found["releases"]
    ]
    lines = [text_table([["release", "status", "age", *_GAINS.values(), *_FIGURES.values()], *rows])]
    lines += [
        f"\n{r['release']} was refused: {r['reason']}." for r in found["releases"][:3] if r["status"] == "rejected"
    ]
    if found["needs_repair"]:
        lines.append(
            f"\nAhead of the live release: {', '.join(found['needs_repair'])}. A publish is under way, or the next job"
            " will repair them."
        )
    return "\n".join(lines)
