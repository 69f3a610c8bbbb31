"""What every network has in common: its batches of tensors, and the losses that train and validate it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

Batch = dict[str, Tensor]
Arrays = Mapping[str, np.ndarray]
FIRST_SQUARES = 1e-3  # what Adagrad's sums start from


class TrainableModel(nn.Module):
    """A network that the training loop can train and validate."""

    def loss(self, batch: Batch) -> Tensor:
        """Return one loss for each example."""
        raise NotImplementedError

    def validation_score(self, batch: Batch) -> Tensor:
        """Return the score that validation maximises, for each example."""
        return -self.loss(batch)


class AdagradTable(nn.Embedding):
    """A sparse embedding that keeps each row's sum of squared gradients, so that a later night's steps are as small."""

    squares: Tensor

    def __init__(self, rows: int, dim: int) -> None:
        super().__init__(rows, dim, sparse=True, _weight=torch.zeros(rows, dim))
        self.register_buffer("squares", torch.full((rows,), FIRST_SQUARES))


def tensors(arrays: Arrays, device: torch.device) -> Batch:
    batch = {name: torch.from_numpy(np.ascontiguousarray(values)) for name, values in arrays.items()}
    if device.type == "cuda":
        batch = {name: values.pin_memory().to(device, non_blocking=True) for name, values in batch.items()}
    return batch


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device
