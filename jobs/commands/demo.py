"""`demo`: a simulated shop, one night, and one query as two people get it."""

from __future__ import annotations

from pathlib import Path

from slatewise.evaluation.report.text import summary
from slatewise.infra import settings
from slatewise.jobs.commands.show import Published
from slatewise.jobs.commands.simulate import is_simulation, simulate
from slatewise.jobs.context import Context, say
from slatewise.jobs.night.nightly import nightly
from slatewise.jobs.night.publish import raise_if_refused
from slatewise.simulator.shop import Shop

SEARCHES, DAYS = 24_000, 14


def demo(out: Path) -> str:
    say(f"demo: simulating {SEARCHES:,} searches in {out}")
    config = (
        out / "slatewise.toml"
        if is_simulation(out) and (out / "lake").exists()
        else simulate(out, Shop(SEARCHES, days=DAYS))
    )
    run = Context(settings.load(config))
    metrics = nightly(run)
    raise_if_refused(metrics)
    page = (run.lake / f"reports/{metrics['release']}/report.html").url
    return (
        f"{summary(metrics, page)}\n\n{Published(run.lake).two_people()}\n\nNext: slatewise show user shopper-1"
        f" --config {config}"
    )
