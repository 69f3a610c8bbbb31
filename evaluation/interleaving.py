"""The analysis of an interleaved test: whose results were clicked, in lists that two teams drafted in turn."""

from __future__ import annotations

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation.figures import Figures
from slatewise.evaluation.report.tables import percent
from slatewise.features import activity


def analyse(searches: DataFrame) -> dict[str, Any] | None:
    """Return each team's clicks, and the share by which Slatewise's team leads; None if no list was interleaved."""
    clicked = F.array_intersect(F.coalesce(activity.clicked_docs(), F.array()), "results")
    ours = F.size(F.array_intersect(clicked, "interleaved"))
    teams = F.array(F.struct(F.lit("slatewise"), ours), F.struct(F.lit("engine"), F.size(clicked) - ours))
    rows = searches.where("size(interleaved) > 0").select(
        "user_id", "search_key", F.array(F.lit("all")).alias("slices"), F.inline(teams).alias("system", "clicks")
    )
    figures = Figures(rows, ["clicks"])
    if not figures.systems:
        return None
    totals = {team: figures.totals(team, "all", "clicks").sum(axis=1) for team in figures.systems}
    lead = figures.relative_gain("slatewise", "engine", "all", "clicks")
    return {
        "searches": int(totals["engine"][1]),
        "clicks": {team: int(total) for team, (total, _) in totals.items()},
        "lead": lead and lead.model_dump(),
        "significant": bool(lead and (lead.low > 0 or lead.high < 0)),
    }


def as_text(found: dict[str, Any]) -> str:
    ours, theirs = found["clicks"]["slatewise"], found["clicks"]["engine"]
    winner = "Slatewise's order" if ours > theirs else "The engine's order"
    return (
        f"In {found['searches']:,} interleaved searches, Slatewise's results got {ours:,} clicks and the engine's"
        f" {theirs:,}: {percent(found['lead'])}.\n"
        + (f"{winner} is preferred." if found["significant"] else "Neither order is clearly preferred.")
    )
