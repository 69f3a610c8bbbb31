"""The exports that need Spark."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pyspark.sql import functions as F

from slatewise.exports import judgments as judgment_lines
from slatewise.exports import scorer as scorer_files
from slatewise.exports.click_stats import shared_click_stats
from slatewise.infra import outputs
from slatewise.infra.errors import BadInput
from slatewise.jobs.commands.answer import live_model
from slatewise.jobs.commands.recovery import writing
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines
from slatewise.scoring.release import SHARED_CLICK_STATS, Model


def scorer(run: Context, out: Path) -> None:
    """Export the scorer, first computing the release's shared click statistics if it has none."""
    plan, model = live_model(run, shared=True)
    if plan.has_ranking and not model.weights(SHARED_CLICK_STATS).exists():
        with writing(run):
            model.weights(SHARED_CLICK_STATS).write_arrays(shared_click_stats(pipelines.open_for(run, plan)))
    scorer_files.write(out, replace(model, device="cpu"), plan, run.settings.timezone)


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
