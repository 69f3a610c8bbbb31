"""The one training loop, for every network, on one process or many."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from slatewise.infra.progress import shown
from slatewise.models.base import Arrays, Batch, TrainableModel, device_of, tensors
from slatewise.training import collective
from slatewise.training.optimiser import Optimiser

WORTHWHILE = 3e-4  # of the validation figure
Source = Callable[[int], Iterable[Arrays]]


@dataclass(frozen=True)
class Schedule:
    epochs: int
    rate: float = 2e-3
    table_rate: float = 0.05
    weight_decay: float = 0.01
    averaged_steps: float = 100  # the weights that are kept are a moving average this long
    patience: int = 2
    seed: int = 0


@dataclass
class Progress:
    curve: list[dict[str, float]] = field(default_factory=list)
    best: float = -np.inf
    best_epoch: int = 0
    gained_in: int = 0  # the last epoch whose gain was worth its time
    epoch: int = 0


class Checkpoints(Protocol):
    def load(self) -> tuple[Batch, dict[str, Any]] | None: ...
    def save(self, tensors: Batch, progress: dict[str, Any]) -> None: ...


@torch.no_grad()
def measure(model: TrainableModel, batches: Iterable[Arrays]) -> float:
    """Return the mean validation score over the batches of all processes."""
    model.eval()
    sums = torch.zeros(2, dtype=torch.float64)
    for arrays in batches:
        scores = model.validation_score(tensors(arrays, device_of(model)))
        sums += torch.tensor([scores.sum().item(), len(scores)])
    total, count = collective.add_up(sums).tolist()
    return total / max(count, 1)


def _prefetch(batches: Iterable[Arrays], waits: list[float]) -> Iterator[Arrays]:
    """Yield the batches, making each while the one before it trains. `waits` gets the time that this did not hide."""
    stream = iter(batches)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, stream, None)
        while True:
            started, arrays = time.perf_counter(), coming.result()
            waits.append(time.perf_counter() - started)
            if arrays is None:
                return
            coming = pool.submit(next, stream, None)
            yield arrays


def _epoch(model: TrainableModel, optimiser: Optimiser, batches: Iterable[Arrays]) -> dict[str, float]:
    model.train()
    device, started = device_of(model), time.perf_counter()
    waits: list[float] = []
    stream, sums = _prefetch(batches, waits), np.zeros(2)
    while True:
        # A process that has run out keeps stepping with the others, adding nothing.
        losses = torch.zeros(0)
        if (arrays := next(stream, None)) is not None:
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                losses = model.loss(tensors(arrays, device))
            losses.sum().backward()
        loss, examples = optimiser.step(losses.detach())
        if not examples:
            seconds = time.perf_counter() - started
            return {"loss": sums[0] / max(sums[1], 1), "examples": sums[1], "seconds": seconds, "waited": sum(waits)}
        sums += (loss, examples)


def _copy(model: nn.Module) -> Batch:
    return {name: value.detach().clone() for name, value in model.state_dict().items()}


def _section(saved: Batch, name: str) -> Batch:
    return {key.split("/", 1)[1]: value for key, value in saved.items() if key.startswith(f"{name}/")}


def fit(
    model: TrainableModel,
    train: Source,
    validation: Source | None,
    schedule: Schedule,
    checkpoints: Checkpoints | None = None,
    label: str = "training",
) -> Progress:
    """Train `model`, and leave in it the weights that validate best, which may be those that it came with."""
    optimiser = Optimiser(model, schedule.rate, schedule.table_rate, schedule.weight_decay, schedule.averaged_steps)
    progress, best = Progress(), _copy(model)
    if checkpoints and (saved := checkpoints.load()):
        progress, best = Progress(**saved[1]), _section(saved[0], "best")
        model.load_state_dict(_section(saved[0], "model"))
        optimiser.load(_section(saved[0], "optimiser"))
    elif validation:
        progress.best = measure(model, validation(0))
    while progress.epoch < min(schedule.epochs, progress.gained_in + schedule.patience):
        progress.epoch += 1
        torch.manual_seed(schedule.seed + 1000 * progress.epoch + collective.rank())
        batches = train(progress.epoch)
        batches = batches if collective.rank() else shown(batches, f"{label}, epoch {progress.epoch}", "steps")
        record = _epoch(model, optimiser, batches)
        if not np.isfinite(record["loss"]):
            raise FloatingPointError(f"{label}: the loss is not finite in epoch {progress.epoch}")
        with optimiser.averaged():
            if validation:
                record["valid"] = measure(model, validation(0))
            if not validation or record["valid"] > progress.best + WORTHWHILE * abs(progress.best):
                progress.gained_in = progress.epoch
            if not validation or record["valid"] > progress.best:
                progress.best, progress.best_epoch = record.get("valid", 0), progress.epoch
                best = _copy(model)
        progress.curve.append(record)
        if checkpoints and not collective.rank():
            parts = {"model": model.state_dict(), "best": best, "optimiser": optimiser.dump()}
            flat = {f"{part}/{name}": value for part in parts for name, value in parts[part].items()}
            checkpoints.save(flat, asdict(progress))
    model.load_state_dict(best)
    model.eval()
    return progress
