"""Each job's time and peak memory, for a full night and then for one more day.

python -m benchmarks.night --work DIR (--config FILE | --searches N)
"""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path

import click

from benchmarks.measure import options, slatewise
from features.simulator.shop import LAST_DAY
from jobs.context import JOBS


@click.command(help=__doc__)
@click.option("--work", type=Path, required=True, help="An empty folder.")
@click.option("--config", type=Path, help="A log of your own; only the full night is run.")
@click.option("--searches", type=int, default=100_000, help="The size of a simulated log of 31 days.")
def main(work: Path, config: Path | None, searches: int) -> None:
    nights: dict[str, list[object]] = {"full": []}
    if not config:
        slatewise("simulate", "--out", work, "--searches", searches, "--days", 31)
        config, nights = work / "slatewise.toml", {"full": ["--date", LAST_DAY - timedelta(1)], "one more day": []}
        last = [(folder, work / f"later-{folder.parent.name}") for folder in work.glob(f"logs/*/date={LAST_DAY}")]
    for night, cutoff in nights.items():
        for folder, aside in last if len(nights) > 1 else ():
            folder.rename(aside) if cutoff else aside.rename(folder)
        for job in JOBS:
            run = slatewise(job, *options(config, work / "lake"), *(cutoff if job in JOBS[:2] else []), allowed=(0, 3))
            print(
                f"{night}, {job}: {run.seconds:.0f} s, peak {run.peak_gb:.1f} GB, driver {run.driver_gb:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
