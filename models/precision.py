"""Large products in bfloat16 while training, on processors that can. Scores are always full precision.

It is not switched on for a whole step, because each new shape costs a compilation that a small product never repays.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def _bfloat16() -> Iterator[None]:
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


class _Product(torch.autograd.Function):
    @staticmethod
    @_bfloat16()
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return torch.addmm(bias, inputs, weight.T)

    @staticmethod
    @_bfloat16()
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (inputs, weight), (grad,) = ctx.saved_tensors, grads
        return grad @ weight if ctx.needs_input_grad[0] else None, grad.T @ inputs, grad.sum(0)


class QuickLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.is_cuda:
            return super().forward(input)
        return _Product.apply(input.flatten(0, -2), self.weight, self.bias).unflatten(0, input.shape[:-1])
