"""What each piece of hand-written machinery saves over the plain library call.

python -m benchmarks.machinery CONFIG --work DIR
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

import click
import torch
from pyspark.sql import DataFrame
from torch import Tensor, nn

from benchmarks.comparisons import release_of
from benchmarks.measure import command, options, slatewise
from benchmarks.pipeline import context
from slatewise.models import recurrent
from slatewise.training import ranker
from slatewise.training.trainer import Trainer, train_in_turn

WITH_PERSIST = """
from benchmarks.machinery import persisted
from slatewise.infra import frames
frames.cached = persisted
from slatewise.jobs.cli import main
main()
"""


@contextmanager
def persisted(frame: DataFrame) -> Iterator[DataFrame]:
    yield frame.persist()
    frame.unpersist()


def packed_gru(gru: nn.GRU, items: Tensor, grid: Tensor) -> Tensor:
    blank, order, sizes = items.new_zeros(len(items), gru.hidden_size), grid.T[grid.T > 0], (grid > 0).sum(0)
    if not len(order):
        return blank
    return blank.index_copy(0, order, gru(nn.utils.rnn.PackedSequence(items[order], sizes[sizes > 0]))[0].data)


def report(what: str, ours: float, plain: float) -> None:
    print(f"{what}: saves {1 - ours / plain:.0%} ({ours:.1f} s and {plain:.1f} s)", flush=True)


def gru(lake: Path) -> None:
    run = context(lake)
    trainer = Trainer(run.spark, run.lake, run.settings, release_of(lake)[0])
    first = ranker.training_runs(trainer, "benchmark", "personal")[0]
    first = replace(first, validation=None, schedule=replace(first.schedule, epochs=1))

    def epoch(recurrence: object) -> float:
        with patch.object(recurrent, "run", recurrence):
            return float(train_in_turn(torch.device("cpu"), [first])[first.label]["curve"][0]["seconds"])

    times = [(epoch(recurrent.run), epoch(packed_gru)) for _ in range(5)]
    report("the GRU's backward pass, of an epoch of the ranker", *map(median, zip(*times, strict=True)))


@click.command(help=__doc__)
@click.argument("config", type=Path)
@click.option("--work", type=Path, required=True, help="An empty folder.")
def main(config: Path, work: Path) -> None:
    def night(lake: str) -> list[object]:
        return ["nightly", *options(config, work.resolve() / lake)]

    ours = slatewise(*night("ours")).seconds
    report(
        "cutting cached plans, of a night", ours, command(sys.executable, "-c", WITH_PERSIST, *night("persist")).seconds
    )
    gru(work.resolve() / "ours")


if __name__ == "__main__":
    main()
