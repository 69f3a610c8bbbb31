"""Plans training runs, and carries them out on any number of processes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from pyspark.sql import SparkSession

from slatewise.infra.lake import Lake
from slatewise.infra.launch import launch
from slatewise.infra.plan import Plan
from slatewise.infra.settings import Settings
from slatewise.infra.store import Arrays, Place
from slatewise.infra.stream import Stream
from slatewise.models import files
from slatewise.models.base import Batch, TrainableModel
from slatewise.scoring.release import Model
from slatewise.training import collective
from slatewise.training.loop import Schedule, Source, fit

Collate = Callable[[list[Arrays]], Arrays]


@dataclass(frozen=True)
class TrainingRun:
    """One stretch of training, from the weights at `start` to those at `result`. It keeps its own checkpoints."""

    label: str
    start: Place
    result: Place
    train: Stream
    validation: Stream | None
    collate: Callable[[], Collate]
    batch: int  # examples in a step of each process
    schedule: Schedule
    checkpoint: Place

    def load(self) -> tuple[Batch, dict[str, Any]] | None:
        return files.loads(self.checkpoint.read()) if self.checkpoint.exists() else None

    def save(self, tensors: Batch, progress: dict[str, Any]) -> None:
        self.checkpoint.write(files.dumps(tensors, progress))


def train_in_turn(device: torch.device, runs: Sequence[TrainingRun]) -> dict[str, Any]:
    """Carry out the runs in order, and return each one's progress by label. Every training process calls this."""
    records, model = {}, None
    for run in runs:
        model, collate = files.load(run.start.read()).to(device), run.collate()

        def source(rows: Stream, shuffled: bool, run: TrainingRun = run, collate: Collate = collate) -> Source:
            share = (collective.rank(), collective.size())
            return lambda epoch: rows.batches(
                run.batch if shuffled else max(run.batch, 256),
                collate,
                run.schedule.seed + epoch if shuffled else None,
                *share,
            )

        validation = source(run.validation, False) if run.validation else None
        progress = fit(model, source(run.train, True), validation, run.schedule, run if validation else None, run.label)
        if not collective.rank():
            run.result.write(files.save(model))
        collective.add_up(torch.zeros(1))  # the next run may start from that file
        records[run.label] = {name: value for name, value in asdict(progress).items() if name != "best"}
    return records


@dataclass(frozen=True)
class Trainer:
    """Trains the models of one release: finds their rows and files in the lake, and launches their runs."""

    spark: SparkSession
    lake: Lake
    settings: Settings
    plan: Plan

    @property
    def folder(self) -> Place:
        return self.lake / "models" / self.plan.release

    def model(self, judged: bool = False) -> Model:
        return Model.of(self.folder, self.settings, judged=judged)

    def inherited(self, name: str) -> Place | None:
        """Return the live release's file of this name, if this night is a warm start and the file exists."""
        file = self.lake / f"models/{self.plan.warm_from}/{name}"
        return file if self.plan.warm_from and file.exists() else None

    def rows(self, table: str, *parts: str) -> Stream:
        return Stream.of(self.lake.table(f"features/{table}"), self.plan.versions[table], *parts)

    def training_runs(
        self,
        name: str,
        network: Callable[[], TrainableModel],
        streams: tuple[Stream, Stream, Stream],
        collate: Callable[[], Collate],
        batch: tuple[int, int],
        schedule: Schedule,
    ) -> list[TrainingRun]:
        """Return two runs: one trains on the first stream, validating on the second; a last step takes the third.

        `batch` bounds the batch size, which grows with the data so that a small log still takes many steps.
        """
        (train, validation, rest), scratch = (streams, self.lake / f"features/checkpoints/{self.plan.release}/{name}")
        torch.manual_seed(self.settings.seed)
        (scratch / "start").write(files.save(network()))
        size = int(np.clip(len(train) // 100, *batch))
        steps = max(len(train) / size / self.settings.train.processes, 1)
        schedule = replace(schedule, seed=self.settings.seed, averaged_steps=min(steps, 300))
        if self.plan.warm_from:
            schedule = replace(schedule, epochs=min(schedule.epochs, 2), rate=schedule.rate / 2)
        elif steps < 100:
            schedule = replace(schedule, epochs=2 * schedule.epochs)
        judged, final = self.model(judged=True).weights(name), self.model().weights(name)
        first = TrainingRun(
            name, scratch / "start", judged, train, validation or None, collate, size, schedule, scratch / "checkpoint"
        )
        last_step = replace(schedule, epochs=1, rate=schedule.rate / 2, averaged_steps=max(len(rest) / size / 2, 1))
        return [
            first,
            replace(
                first,
                label=f"{name}, last step",
                start=judged,
                result=final,
                train=rest,
                validation=None,
                schedule=last_step,
            ),
        ]

    def run(self, runs: Sequence[TrainingRun]) -> None:
        self.plan.facts.training.update(launch(self.spark, self.settings.train, train_in_turn, runs))
