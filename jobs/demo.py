"""`demo`: one night on a simulated shop, and one query as it is ranked for two users."""

from __future__ import annotations

from pathlib import Path

from slatewise.evaluation.report.text import summary
from slatewise.infra import settings
from slatewise.infra.lake import Lake
from slatewise.infra.progress import say
from slatewise.jobs.commands.show import Published
from slatewise.jobs.commands.simulate import is_simulation, simulate
from slatewise.jobs.project import Project
from slatewise.simulator.trade import TradingShop

SEARCHES, DAYS = 24_000, 14


def demo(out: Path) -> str:
    say(f"demo: simulating {SEARCHES:,} searches in {out}")
    config = (
        out / "slatewise.toml"
        if is_simulation(out) and (out / "lake").exists()
        else simulate(out, TradingShop(SEARCHES, days=DAYS))
    )
    project = Project(settings.load(config))
    release, lake = project.nightly().release, Lake(project.settings)
    return (
        f"{summary(project.metrics(release), lake.root.url)}\n\n{Published(lake).two_people()}\n\nNext: slatewise"
        f" show user shopper-1 --config {config}"
    )
