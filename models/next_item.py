"""The next-item model, which learns from everyone's clicks and views what those who chose A go on to choose.

Shapes: B users, T steps, N items, D width.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slatewise.models import losses, recurrent
from slatewise.models.base import AdagradTable, Batch, TrainableModel

DROPOUT = 0.3


@dataclass(frozen=True)
class NextItemConfig:
    pieces: int
    steps: int
    temperature: float
    dim: int = 64
    encoder: str = "gru"


class NextItem(TrainableModel):
    """Embeds items from their ids and content, and users from their latest items, under a sampled softmax."""

    def __init__(self, config: NextItemConfig) -> None:
        super().__init__()
        self.config, dim = config, config.dim
        self.pieces = AdagradTable(config.pieces, dim)
        self.by_age = nn.Parameter(-torch.arange(1.0, config.steps + 1).log())
        self.popularity = nn.Parameter(torch.tensor(0.5))
        if config.encoder == "gru":
            self.gru = nn.GRU(dim, dim)
        else:
            self.positions = nn.Parameter(0.1 * torch.randn(config.steps, dim))
            self.qkv, self.attended = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
            self.feed = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim))
        self.out = nn.Linear(dim, dim, bias=False)
        nn.init.zeros_(self.out.weight)

    def items(self, batch: Batch) -> Tensor:
        """Embed items (N, D) from their bags of pieces."""
        pieces, weights = self.pieces(batch["pieces"]), batch["bag_weights"]
        sums = F.embedding_bag(batch["bags"], pieces, batch["bag_starts"], mode="sum", per_sample_weights=weights)
        return F.normalize(sums, dim=1)

    def _transformed(self, steps: Tensor, ahead: Tensor) -> Tensor:
        """Run one causal Transformer layer with two heads."""
        steps = steps + self.positions[: steps.shape[1]]
        parts = self.qkv(F.layer_norm(steps, (self.config.dim,))).chunk(6, dim=2)
        heads = [
            (query @ key.transpose(1, 2) * (2 / self.config.dim) ** 0.5).masked_fill(ahead, losses.ABSENT).softmax(2)
            @ value
            for query, key, value in (parts[:3], parts[3:])
        ]
        steps = steps + self.attended(torch.cat(heads, 2))
        return 0.2 * (steps + self.feed(steps))

    def users(self, steps: Tensor, lengths: Tensor) -> Tensor:
        """Return the user's vector (B, T, D) after each step, not yet scaled. The longest history must come first."""
        place = torch.arange(steps.shape[1], device=steps.device)
        age = place[:, None] - place
        mean = self.by_age[age.clamp(min=0)].masked_fill(age < 0, losses.ABSENT).softmax(1) @ steps
        scaled = steps * self.config.dim**0.5
        if self.config.encoder == "gru":
            return mean + 0.5 * self.out(recurrent.run_padded(self.gru, scaled / 2, lengths))
        return mean + 0.5 * self.out(self._transformed(scaled, age < 0))

    def forward(self, batch: Batch) -> Tensor:
        """Return each user's vector (B, D) from their items' vectors (B, T, D). With no items it is zero."""
        steps, lengths = batch["steps"], batch["lengths"]
        is_last = torch.arange(steps.shape[1], device=steps.device) == lengths[:, None] - 1
        return F.normalize((self.users(steps, lengths) * is_last[..., None]).sum(1), dim=1)

    def loss(self, batch: Batch) -> Tensor:
        """Return the sampled softmax loss of each target, with the log Q correction."""
        items, bias, negatives = self.items(batch), self.popularity * batch["log_counts"], batch["negatives"]
        steps = F.embedding(batch["history"], items)
        steps = steps * (torch.rand_like(steps) > DROPOUT) / (1 - DROPOUT) if self.training else steps
        at = batch["targets"].flatten().nonzero()[:, 0]
        targets, users = batch["targets"].flatten()[at], self.users(steps, batch["lengths"]).flatten(0, 1)
        users = F.normalize(users.index_select(0, at), dim=1) / self.config.temperature
        own = (users * F.embedding(targets, items)).sum(1) + bias[targets]
        others = torch.addmm(bias[negatives] - batch["log_chance"], users, F.embedding(negatives, items).T)
        others = others.float().masked_fill_(negatives == targets[:, None], losses.ABSENT)
        return F.softplus(others.logsumexp(1) - own)
