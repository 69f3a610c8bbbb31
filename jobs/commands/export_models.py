"""The exports that need Spark."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyspark.sql import functions as F

from slatewise.exports import judgments as judgment_lines
from slatewise.exports import scorer as scorer_files
from slatewise.exports.click_stats import shared_click_stats
from slatewise.exports.rows import rows_of
from slatewise.infra import outputs
from slatewise.infra.errors import BadInput
from slatewise.infra.releases import Release
from slatewise.infra.store import pack
from slatewise.infra.text import plain
from slatewise.ingest.forgotten import Forgotten
from slatewise.jobs.commands.answer import live_model, model_of
from slatewise.jobs.commands.recovery import writing
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines
from slatewise.scoring.release import SHARED_CLICK_STATS, Model
from slatewise.serving.server import states


def _of_site(run: Context) -> dict[str, Any]:
    """Return what the server needs in order to read events as ingest does."""
    settings, forgotten = run.settings, Forgotten.load(run.forgotten_file)
    return {
        "timezone": settings.timezone,
        "anonymous_ids": [name.lower() for name in settings.traffic.anonymous_ids],
        "max_daily_searches": settings.traffic.max_daily_searches,
        "click_actions": sorted({plain(name) for log in settings.logs for name in log.click_actions}),
        "forgotten": {"key": forgotten.key, "hashes": sorted(forgotten.hashes)},
    }


def scorer(run: Context, live: Release, out: Path, with_states: bool, may_write: bool = True) -> None:
    """Export the scorer. If the release has no shared click statistics, compute them, and if it may, store them."""
    plan, model = model_of(run, live, shared=True)
    stored = model.weights(SHARED_CLICK_STATS)
    counts = stored.read() if stored.exists() else None
    if plan.has_ranking and not counts:
        with writing(run) if may_write else nullcontext():
            counts = pack(shared_click_stats(pipelines.open_for(run, plan)))
            if may_write:
                stored.write(counts)
    if with_states:
        rows = rows_of(run.lake, live, "user_profiles", ["user_id", "state"])
        states.write(out / states.STATES, ((row["user_id"], row["state"]) for row in rows))
    scorer_files.write(out, replace(model, device="cpu"), plan, counts, _of_site(run) | {"has_states": with_states})


def judgments(run: Context, kind: str, out: Path) -> None:
    """Export the test period's searches as TREC or LETOR files."""
    plan, _ = live_model(run)
    if not plan.has_ranking:
        raise BadInput(f"{plan.release} has no ranking to export. {plan.notes['ranking']}")
    model = Model.of(run.models(plan.release), run.settings, judged=True)
    lines = run.keep(judgment_lines.lines(pipelines.open_for(run, plan), plan, model, kind))
    for name in judgment_lines.FILES[kind]:
        file_lines, file = lines.where(F.col("file") == name), run.place(str(out.resolve() / name))
        outputs.write_lines(file_lines, file_lines.count(), ["search_key", "place"], F.col("line"), file)
    if kind == "letor":
        (out / "feature_names.txt").write_text(
            "".join(f"{at} {name}\n" for at, name in enumerate(model().ranking.choices.features, 1))
        )
