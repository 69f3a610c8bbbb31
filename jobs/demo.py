"""`demo`: a simulated shop, one night, and one query as two people get it."""

from __future__ import annotations

from pathlib import Path

from features.simulator.shop import Shop
from infra import settings
from jobs.context import Context, say
from jobs.nightly import nightly
from jobs.publish import raise_if_refused
from jobs.simulate import is_simulation, simulate
from scoring.report import summary
from scoring.show import Published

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
