"""A GRU over many sequences of unequal length, with no work spent on padding."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


class _Recurrence(torch.autograd.Function):
    """`nn.GRU`'s recurrence over packed steps.

    On a CPU, autograd's own backward pass through a packed GRU allocates the whole sequence once for
    each time step. This one is linear in the number of steps.
    """

    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, bias: Tensor, sizes: list[int]) -> Tensor:
        width = weight.shape[1]
        hidden, states = torch.empty_like(gates), gates.new_empty(len(gates), width)
        mixed, fresh = gates[:, : 2 * width].clone(), gates[:, 2 * width :].clone()
        state, before = gates.new_zeros(sizes[0], width), []
        transposed = weight.T.contiguous()
        for h, m, n, out in zip(*(t.split(sizes) for t in (hidden, mixed, fresh, states)), strict=True):
            before.append(state[: len(h)])
            torch.addmm(bias, before[-1], transposed, out=h)
            m.add_(h[:, : 2 * width]).sigmoid_()
            n.addcmul_(m[:, :width], h[:, 2 * width :]).tanh_()
            state = torch.lerp(n, before[-1], m[:, width:], out=out)
        ctx.save_for_backward(weight, hidden[:, 2 * width :], mixed, fresh, torch.cat(before))
        ctx.sizes = sizes
        return states

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weight, hidden, mixed, fresh, before = ctx.saved_tensors
        reset, keep = mixed.chunk(2, dim=1)
        to_fresh = (1 - keep) * (1 - fresh * fresh)
        to_reset = to_fresh * hidden * reset * (1 - reset)
        slopes = torch.stack([to_reset, (before - fresh) * keep * (1 - keep), to_fresh * reset], 1)
        grad = grads[0].clone()
        steps = list(zip(*(t.split(ctx.sizes) for t in (grad, slopes, keep)), strict=True))
        for at in range(len(steps) - 1, -1, -1):
            own, slope, kept = steps[at]
            slope.mul_(own[:, None])
            if at:
                steps[at - 1][0][: len(own)].addcmul_(own, kept).addmm_(slope.flatten(1), weight)
        to_hidden = slopes.flatten(1)
        to_gates = torch.cat([slopes[:, :2].flatten(1), grad * to_fresh], 1)
        return to_gates, to_hidden.T @ before, to_hidden.sum(0), None


def run(gru: Any, items: Tensor, grid: Tensor) -> Tensor:
    """Run the GRU over each sequence, and return the state after each item.

    items: (1 + items, width), where row 0 is a placeholder and gets a zero state.
    grid: (sequences, steps) of row numbers, padded with 0, longest sequence first.
    """
    blank = items.new_zeros(items.shape[0], gru.hidden_size)
    if items.is_cuda or torch.jit.is_tracing():
        states = (gru(items[grid.T])[0] * (grid.T > 0)[..., None]).flatten(0, 1).to(blank.dtype)
        return blank.scatter(0, grid.T.reshape(-1, 1).expand_as(states), states)
    order = grid.T[grid.T > 0]
    if not len(order):
        return blank
    gates = nn.functional.linear(items.index_select(0, order), gru.weight_ih_l0, gru.bias_ih_l0)
    sizes = [size for size in (grid > 0).sum(0).tolist() if size]
    return blank.index_copy(0, order, _Recurrence.apply(gates, gru.weight_hh_l0, gru.bias_hh_l0, sizes))


def run_padded(gru: Any, steps: Tensor, lengths: Tensor) -> Tensor:
    """Return the state after each of `steps` (sequences, steps, width). The longest sequence must come first."""
    if steps.is_cuda or torch.jit.is_tracing():
        return gru(steps.transpose(0, 1))[0].transpose(0, 1)
    count, longest, _ = steps.shape
    grid = torch.arange(1, count * longest + 1).view(count, longest) * (torch.arange(longest) < lengths[:, None])
    return run(gru, nn.functional.pad(steps.flatten(0, 1), (0, 0, 1, 0)), grid)[1:].view(count, longest, -1)
