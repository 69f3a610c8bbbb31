"""Seq2Slate (Bello et al., 2018): a pointer network that orders a list as a whole.

Shapes: B lists, C candidates, F features, H width, K kinds of nearness. A batch has `features` (B, C, F),
`base` scores (B, C) in falling order, `nearness` (B, C, C, K), `mask`, and for training `gains` (B, C).
With `config.items` it also has `items` (B, C, D), and the `overlap` (B, C, C) of their words. Where the gains come from
a click model, `discount` (B, C, C) is the factor on an item's gain when the other is the most similar one above it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slatewise.models import losses
from slatewise.models.base import Batch, TrainableModel


@dataclass(frozen=True)
class SlateConfig:
    features: int
    nearness: int = 2
    encoder: str = "lstm"
    decoder: str = "sequential"
    loss: str = "cross_entropy"
    policy: str = "greedy"
    first_steps: int | None = None
    beam: int = 1
    width: int = 32
    items: int = 0  # the width of each item's own vector; 0 where it is given none
    from_encoder_state: bool = False  # whether the decoder starts from the encoder's state, or from zeros


class State(NamedTuple):
    """The decoder's state part of the way down each list."""

    hidden: Tensor
    cell: Tensor
    free: Tensor  # (B, C): not yet placed
    nearest: Tensor  # (B, C, K): to any placed item
    crowded: Tensor  # (B, C, K): summed over placed items, each by how much it seems to satisfy


class Encoded(NamedTuple):
    """The encoder's outputs, which every step of the decoder reads."""

    keys: Tensor
    base: Tensor
    first: Tensor  # (B,): each list's first row in the next three, which have one for each item of every list
    inputs: Tensor  # (B·C, 4H): the item as the decoder's next input
    nearness: Tensor  # (B·C, C, K)
    crowding: Tensor  # the same, times how much the item seems to satisfy
    others: Tensor  # (C, C): false on the diagonal


def _discounts(batch: Batch, above: Tensor) -> Tensor | float:
    """Return the factor (B, C) on each item's gain, given which items stand above it as (B, C or 1, C)."""
    if "discount" not in batch:
        return 1.0
    overlap, nearest = (batch["overlap"] * above).max(2, keepdim=True)
    return torch.where(overlap > 0, batch["discount"].gather(2, nearest), 1.0)[..., 0]


class Seq2Slate(TrainableModel):
    def __init__(self, config: SlateConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.embed = nn.Linear(config.features, width)
        self.encoder: nn.Module = (
            nn.LSTM(width, width, batch_first=True)
            if config.encoder == "lstm"
            else nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True, norm_first=True)
        )
        if config.items:
            self.embed_item = nn.Linear(config.items + 2, width, bias=False)
        if config.from_encoder_state:
            self.bridge = nn.Linear(width, 2 * width)
        self.go = nn.Parameter(torch.zeros(4 * width))
        self.to_gates, self.recur = nn.Linear(width, 4 * width), nn.Linear(width, 4 * width, bias=False)
        self.from_encoder, self.from_decoder = (nn.Linear(2 * width, width), nn.Linear(width, width, bias=False))
        self.from_nearness, self.appeal = (nn.Linear(2 * config.nearness, width, bias=False), nn.Linear(width, 1))
        # These start at zero, so the untrained network returns the base order.
        self.pointer, self.repel = (nn.Linear(width, 1, bias=False), nn.Linear(2 * config.nearness, 1, bias=False))
        self.trust = nn.Parameter(torch.zeros(()))
        nn.init.zeros_(self.pointer.weight)
        nn.init.zeros_(self.repel.weight)
        self.baseline: float | None = None

    def _encode(self, batch: Batch) -> tuple[Encoded, State]:
        items, mask = self.embed(batch["features"]), batch["mask"]
        if self.config.items:
            alike = torch.stack([(batch["overlap"] ** power).sum(2).log1p() for power in (4, 16)], 2)
            items = items + self.embed_item(torch.cat([batch["items"], alike], 2))
        items = items.tanh()
        # Padding comes last, so the LSTM reads none of it before a real item.
        read = (
            self.encoder(items)[0] if self.config.encoder == "lstm" else self.encoder(items, src_key_padding_mask=~mask)
        )
        keys = self.from_encoder(torch.cat([items, read], 2))
        places = torch.arange(int(mask.shape[1]), device=mask.device)
        encoded = Encoded(
            keys,
            self.trust.exp() * batch["base"],
            len(places) * torch.arange(mask.shape[0], device=mask.device),
            self.to_gates(items).flatten(0, 1),
            batch["nearness"].flatten(0, 1),
            (batch["nearness"] * self.appeal(items).sigmoid()[..., None]).flatten(0, 1),
            places != places[:, None],
        )
        hidden, cell, none = *[torch.zeros_like(items[:, 0])] * 2, torch.zeros_like(batch["nearness"][:, 0])
        if self.config.from_encoder_state:
            last = mask & ~F.pad(mask[:, 1:], (0, 1))
            hidden, cell = self.bridge((read * last[..., None]).sum(1)).tanh().chunk(2, 1)
        return encoded, self._read(State(hidden, cell, mask, none, none), self.go)

    def _read(self, state: State, gates: Tensor) -> State:
        admit, forget, new, emit = (gates + self.recur(state.hidden)).split(self.config.width, 1)
        cell = forget.sigmoid() * state.cell + admit.sigmoid() * new.tanh()
        return state._replace(hidden=emit.sigmoid() * cell.tanh(), cell=cell)

    def _scores(self, encoded: Encoded, state: State) -> Tensor:
        near = torch.cat([state.nearest, state.crowded], 2)
        joint = self.from_nearness(near).add_(encoded.keys).add_(self.from_decoder(state.hidden)[:, None])
        # tanh(x) is 2·sigmoid(2x) − 1, which is several times faster; only differences of scores matter.
        learned = 2 * self.pointer(joint.mul_(2).sigmoid_()) + 4 * self.repel(near)
        return torch.where(state.free, (encoded.base + learned[..., 0]).float(), losses.ABSENT)

    def _place(self, encoded: Encoded, state: State, item: Tensor) -> State:
        state = state._replace(free=state.free & encoded.others.index_select(0, item))
        if self.config.decoder == "one_step":
            return state
        row = encoded.first + item
        near, crowding, gates = (
            each.index_select(0, row) for each in (encoded.nearness, encoded.crowding, encoded.inputs)
        )
        return self._read(
            state._replace(nearest=torch.maximum(state.nearest, near), crowded=state.crowded + crowding), gates
        )

    def _greedy(self, encoded: Encoded, state: State, size: int) -> Tensor:
        """Place the best item at each step. Padding is free too, and scores too low to come before any item."""
        encoded = encoded._replace(base=torch.where(state.free, encoded.base, losses.ABSENT / 2))
        state, order = state._replace(free=torch.ones_like(state.free)), []
        for _ in range(size):
            order.append(self._scores(encoded, state).argmax(1))
            state = self._place(encoded, state, order[-1])
        return torch.stack(order, 1)

    def forward(self, batch: Batch) -> Tensor:
        """Return the candidates' numbers (B, C) in slate order, by beam search. Padding comes last."""
        encoded, state = self._encode(batch)
        size, beam = int(batch["mask"].shape[1]), self.config.beam
        if self.config.decoder == "one_step":
            return self._scores(encoded, state).argsort(dim=1, descending=True)
        if beam == 1:
            return self._greedy(encoded, state, size)
        state = State(*(x.repeat_interleave(beam, 0) for x in state))
        encoded = encoded._replace(
            **{name: getattr(encoded, name).repeat_interleave(beam, 0) for name in ("keys", "base", "first")}
        )
        log_prob = F.pad(torch.zeros_like(batch["base"][:, :1]), (0, beam - 1), value=10 * losses.ABSENT)
        order = torch.zeros_like(state.free[:, :0], dtype=torch.long)
        for step in range(size):
            steps = self._scores(encoded, state).log_softmax(1).masked_fill(~state.free, 100 * losses.ABSENT)
            steps = steps * state.free.any(1, keepdim=True)
            log_prob, best = (log_prob.reshape(-1, 1) + steps).reshape(-1, beam * size).topk(beam)
            parent = (best // size + beam * torch.arange(best.shape[0], device=best.device)[:, None]).flatten()
            state, order, item = (State(*(x[parent] for x in state)), order[parent], (best % size).flatten())
            item = torch.where(state.free.any(1), item, step)
            order = torch.cat([order, item[:, None]], 1)
            state = self._place(encoded, state, item)
        return order[::beam]

    def _step_loss(self, scores: Tensor, gains: Tensor, free: Tensor, graded: bool) -> Tensor:
        wanted = gains > 0
        weight = gains.sum(1) / wanted.sum(1).clamp(min=1)
        if self.config.loss == "cross_entropy":
            return -(scores.log_softmax(1) * gains).sum(1) / wanted.sum(1).clamp(min=1)
        wanted = wanted & (gains == gains.max(1, keepdim=True).values) if graded else wanted
        lowest_clicked = -(-scores).masked_fill(~wanted, losses.ABSENT).logsumexp(1)
        highest_other = scores.masked_fill(wanted | ~free, losses.ABSENT).logsumexp(1)
        return weight * (1 - lowest_clicked + highest_other).relu()

    def rollout(self, batch: Batch, choose: Callable[[Tensor, int], Tensor]) -> tuple[Tensor, Tensor]:
        """Follow `choose(scores, step)` until each list's clicks are placed; return its cost and log-probability."""
        encoded, state = self._encode(batch)
        gains, first = batch["gains"], self.config.first_steps
        cost, log_prob = torch.zeros_like(gains[:, 0]), torch.zeros_like(gains[:, 0])
        discounts = 1 / torch.log2(torch.arange(2, gains.shape[1] + 2, device=gains.device))
        ideal = (gains.sort(1, descending=True).values * discounts).sum(1).clamp(min=1e-9)
        for step in range(min(first or gains.shape[1], gains.shape[1])):
            left = gains * state.free * _discounts(batch, (batch["mask"] & ~state.free)[:, None])
            going = left.sum(1) > 0
            if step and not going.any():
                break
            scores, weight = self._scores(encoded, state), 1 if first else discounts[step]
            item = choose(scores.detach(), step)
            log_prob = log_prob + going * scores.log_softmax(1).gather(1, item[:, None])[:, 0]
            if self.config.policy == "reinforce":
                cost = cost - weight * left.gather(1, item[:, None])[:, 0] / ideal
            else:
                cost = cost + weight * going * self._step_loss(scores, left, state.free, "discount" in batch)
            state = self._place(encoded, state, item)
        return cost, log_prob

    def surrogate(self, cost: Tensor, log_prob: Tensor) -> Tensor:
        """Return a loss with the value of `cost`, and in expectation the gradient of the expected cost."""
        return cost + (cost.detach() - (self.baseline or 0)) * (log_prob - log_prob.detach())

    def loss(self, batch: Batch) -> Tensor:
        if self.config.policy == "greedy":
            return self.rollout(batch, lambda scores, _: scores.argmax(1))[0]
        cost, log_prob = self.rollout(batch, lambda scores, _: scores.softmax(1).multinomial(1)[:, 0])
        mean = cost.mean().item()
        self.baseline = mean if self.baseline is None else self.baseline
        loss = self.surrogate(cost, log_prob)
        self.baseline += 0.05 * (mean - self.baseline)
        return loss

    def validation_score(self, batch: Batch) -> Tensor:
        order = self(batch)
        ranks = order.argsort(1)
        gains = (batch["gains"] * _discounts(batch, ranks[:, None] < ranks[..., None])).gather(1, order)
        return losses.dcg(gains) if "discount" in batch else losses.ndcg(gains)
