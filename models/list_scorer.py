"""The network that turns a list's features into scores, for results and for entities alike."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Standardise(nn.Module):
    """Centres and scales each feature, by the statistics of the sample given to `calibrate`."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def calibrate(self, sample: Tensor) -> None:
        sample = sample.float()
        spread = sample.std(0, correction=0)
        self.mean.copy_(sample.mean(0))
        # A feature that never varied in training has untrained weights, so it stays switched off.
        self.scale.copy_((spread > 0) / (spread + 0.05))

    def forward(self, features: Tensor, columns: list[int] | slice = slice(None)) -> Tensor:
        return torch.addcmul((-self.mean * self.scale)[columns], features[..., columns].float(), self.scale[columns])


class Member(nn.Module):
    """Scores each candidate from its own features and from how it compares with its list."""

    def __init__(self, features: int, learned: int, width: int) -> None:
        super().__init__()
        self.own, self.compared = nn.Linear(features, width), nn.Linear(width, width)
        self.context, self.out = nn.Linear(2 * width, width, bias=False), nn.Linear(width // 2, 1)
        self.learned = nn.Linear(learned, width, bias=False) if learned else None

    def forward(self, features: Tensor, learned: Tensor | None, present: Tensor) -> Tensor:
        own = (self.own(features) * present).relu_()
        pooled = torch.cat([own.max(1).values, own.sum(1) / present.sum(1)], 1)
        hidden = self.compared(own) + self.context(pooled)[:, None]
        return self.out(F.glu(hidden + self.learned(learned) if self.learned else hidden, 2))[..., 0]


class ListScorer(nn.Module):
    """An ensemble of K small networks, each with its own loss. Their mean overfits less than one wide network."""

    def __init__(self, features: int, learned: int, width: int, members: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(Member(features, learned, width) for _ in range(members))

    def forward(self, features: Tensor, learned: Tensor | None, mask: Tensor) -> Tensor:
        """Return scores (K, B, C), from features (B, C, F) and the outputs (B, C, L) of other networks."""
        present = mask[..., None].to(features.dtype)
        return torch.stack([member(features, learned, present) for member in self.members])
