"""`slatewise ingest` against plain Spark copying the same logs and catalogues into Delta, each as a whole command.

python -m benchmarks.ingest --work DIR [--searches N] [--format NAME ...]
"""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import click

from benchmarks.measure import command, options, slatewise

COPY = """
import sys, pathlib
from slatewise.infra import session, settings
work = pathlib.Path(sys.argv[1])
spark = session.start(settings.load(work / "slatewise.toml"))
for log in [*work.glob("logs/*"), *work.glob("*.jsonl")]:
    spark.read.json(str(log)).write.format("delta").save(str(work / "copy" / log.name))
"""


@click.command(help=__doc__)
@click.option("--work", type=Path, required=True, help="A folder for the logs, which a second run uses again.")
@click.option("--searches", type=int, default=1_000_000)
@click.option("--format", "formats", multiple=True, default=["searches", "clicks", "results", "ubi", "metarank"])
def main(work: Path, searches: int, formats: tuple[str, ...]) -> None:
    for name in formats:
        folder = work.resolve() / name
        if not folder.exists():
            slatewise("simulate", "--out", folder, "--searches", searches, "--format", name)
        for made in ("copy", "lake"):
            shutil.rmtree(folder / made, ignore_errors=True)
        plain, ours = (
            command(sys.executable, "-c", COPY, folder),
            slatewise("ingest", *options(folder / "slatewise.toml", folder / "lake")),
        )
        times = f"{ours.seconds:.0f} s and {plain.seconds:.0f} s"
        print(f"{name}: {ours.seconds / plain.seconds:.1f} times as long ({times}; {ours.peak_gb:.1f} GB)", flush=True)


if __name__ == "__main__":
    main()
