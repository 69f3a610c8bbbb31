"""What every network has in common: its batches of tensors, and the losses that train and validate it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

Batch = dict[str, Tensor]
Arrays = Mapping[str, np.ndarray]


class TrainableModel(nn.Module):
    """A network that the training loop can train and validate."""

    def loss(self, batch: Batch) -> Tensor:
        """Return one loss for each example."""
        raise NotImplementedError

    def validation_score(self, batch: Batch) -> Tensor:
        """Return the score that validation maximises, for each example."""
        return -self.loss(batch)


def tensors(arrays: Arrays, device: torch.device) -> Batch:
    batch = {name: torch.from_numpy(np.ascontiguousarray(values)) for name, values in arrays.items()}
    if device.type == "cuda":
        batch = {name: values.pin_memory().to(device, non_blocking=True) for name, values in batch.items()}
    return batch


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device
