"""Sums and gathers across training processes; with one process they change nothing."""

from __future__ import annotations

import torch
import torch.distributed as dist
from torch import Tensor


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def add_up(values: Tensor) -> Tensor:
    """Sum a tensor over all processes, in place."""
    if size() > 1:
        dist.all_reduce(values)
    return values


def gather(rows: Tensor, counts: list[int]) -> Tensor:
    """Return every process's rows, in order of rank. `counts` says how many each has."""
    if size() == 1:
        return rows
    padded = rows.new_zeros((max(counts), *rows.shape[1:]))
    padded[: len(rows)] = rows
    parts = [torch.empty_like(padded) for _ in counts]
    dist.all_gather(parts, padded)
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
