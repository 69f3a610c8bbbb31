"""AdamW for dense weights and row-wise Adagrad for embedding tables, in step across processes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from slatewise.models.base import FIRST_SQUARES, AdagradTable
from slatewise.training import collective

CLIP = 5.0


class Optimiser:
    """Updates a model's weights. A step touches only the table rows that it used, so its cost ignores table size."""

    def __init__(self, model: nn.Module, rate: float, table_rate: float, decay: float, averaged_steps: float) -> None:
        sparse = [m for m in model.modules() if isinstance(m, nn.Embedding) and m.sparse]
        self.tables = [m.weight for m in sparse]
        self.dense = [p for p in model.parameters() if all(p is not table for table in self.tables)]
        self.table_rate, self.averaged_steps = table_rate, averaged_steps
        # The dense weights become views of one vector: one update and one all-reduce a step.
        self.flat = parameters_to_vector(self.dense).detach()
        for weight, part in zip(self.dense, self.flat.split([p.numel() for p in self.dense]), strict=True):
            weight.data = part.view_as(weight)
        self.adam = torch.optim.AdamW([self.flat], rate, weight_decay=decay, fused=True)
        self.average, self.steps = self.flat.clone(), torch.zeros(())
        self.squares = [
            m.squares if isinstance(m, AdagradTable) else m.weight.new_full((len(m.weight),), FIRST_SQUARES)
            for m in sparse
        ]

    @torch.no_grad()
    def step(self, losses: Tensor) -> tuple[float, int]:
        """Descend the gradient of all processes' losses; return their sum and number."""
        touched = [self._rows(table) for table in self.tables]
        counts = self.flat.new_zeros((len(touched), collective.size()))
        counts[:, collective.rank()] = counts.new_tensor([len(rows) for rows, _ in touched])
        grads = [p.new_zeros(p.numel()) if p.grad is None else p.grad.flatten() for p in self.dense]
        sums = self.flat.new_tensor([losses.sum().item(), len(losses)])
        message = collective.add_up(torch.cat([*grads, counts.flatten(), sums]))
        grad, counts, sums = message.split([len(self.flat), counts.numel(), 2])
        loss, examples = sums.tolist()
        for weight in (*self.dense, *self.tables):
            weight.grad = None
        if not examples:
            return 0.0, 0
        self.flat.grad = grad * (CLIP / grad.norm().clamp(min=CLIP * examples))
        self.adam.step()
        self.steps += 1
        self.average.lerp_(self.flat, 1 / min(self.averaged_steps, 1 + self.steps.item() / 4))
        each = counts.view(len(touched), collective.size()).long().tolist()
        for table, squares, (rows, values), count in zip(self.tables, self.squares, touched, each, strict=True):
            if not sum(count):
                continue
            rows, values = collective.gather(rows, count), collective.gather(values, count)
            squares.index_add_(0, rows, values.square().mean(1))
            table.index_add_(0, rows, values * (-self.table_rate * squares[rows].rsqrt())[:, None])
        return loss, int(examples)

    @staticmethod
    def _rows(table: Tensor) -> tuple[Tensor, Tensor]:
        if table.grad is None:
            return table.new_zeros(0, dtype=torch.long), table.new_zeros((0, table.shape[1]))
        return table.grad._indices()[0], table.grad._values()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Swap in the moving average of the dense weights for the length of the block."""
        current = self.flat.clone()
        self.flat.copy_(self.average)
        yield
        self.flat.copy_(current)

    def dump(self) -> dict[str, Tensor]:
        state = {f"adam.{name}": value for name, value in self.adam.state[self.flat].items()}
        squares = {f"squares.{i}": value for i, value in enumerate(self.squares)}
        return state | squares | {"average": self.average, "steps": self.steps}

    def load(self, saved: dict[str, Tensor]) -> None:
        saved = {name: value.to(self.flat.device) for name, value in saved.items()}
        self.adam.state[self.flat] = {k[5:]: v for k, v in saved.items() if k.startswith("adam.")}
        for i, squares in enumerate(self.squares):
            squares.copy_(saved[f"squares.{i}"])
        self.average, self.steps = saved["average"], saved["steps"].cpu()
