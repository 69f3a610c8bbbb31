"""`abtest`: the comparison of a live test's arms, from what has been ingested."""

from __future__ import annotations

from datetime import date
from typing import Any

from pyspark.sql import functions as F

from slatewise.evaluation import abtest as analysis
from slatewise.evaluation import interleaving
from slatewise.features import activity
from slatewise.infra import clock
from slatewise.infra.errors import BadInput
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines


def abtest(run: Context, since: date | None, shares: dict[str, float]) -> dict[str, Any]:
    if not (ledger := run.ledger()).days:
        raise BadInput("Nothing has been ingested. Run `slatewise ingest` first.")
    with run.reading():
        left_out = [day for day in ledger.days if run.settings.traffic.excludes(day)]
        pipeline = pipelines.open_window(run, min(ledger.days), ledger.until, left_out)
        searches = pipeline.searches
        recent = searches.where(F.col("time") >= clock.midnight(since, run.zone)) if since else searches
        drafted = {"interleaving": found} if (found := interleaving.analyse(recent)) else {}
        start = (
            clock.midnight(since, run.zone)
            if since
            else searches.where("variant is not null").agg(F.min("time")).collect()[0][0]
        )
        if start is None and drafted:
            return drafted
        if start is None:
            raise BadInput(
                'The log has no variant and no interleaved list. Map a column with columns = { variant = "…" }, and'
                " ingest again."
            )
        encoded = pipeline.encode(activity.as_requests(searches.limit(0)), date.min)
        satisfied = analysis.satisfied_clicks(encoded.rows)
        arms = analysis.totals_by_arm(searches.join(satisfied, "search_key", "inner"), start)
    names, control = sorted(name for name in arms if name is not None), run.settings.traffic.control
    if len(names) < 2 and drafted:
        return drafted
    if len(names) < 2:
        raise BadInput(
            f"A test needs users in two arms, and the log has {', '.join(names) or 'none'}. Each user must keep to one"
            " variant."
        )
    if shares and set(shares) != set(names):
        raise BadInput(f"Give --share for each of the arms: {', '.join(names)}.")
    return (
        {"since": clock.moment(start, run.zone).isoformat()}
        | drafted
        | analysis.analyse(arms, control if control in names else names[0], shares)
    )
