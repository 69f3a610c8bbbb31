"""Ranking losses over padded lists: scores, gains and mask are all (lists, candidates)."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

ABSENT = -1e4


def listwise(scores: Tensor, gains: Tensor, mask: Tensor) -> Tensor:
    """Return the cross-entropy of each list's softmax against its gains."""
    return -(scores.float().masked_fill(~mask, ABSENT).log_softmax(-1) * gains).sum(-1)


def average_precision(relevant: Tensor) -> Tensor:
    """Return the average precision of lists that are already in ranked order."""
    places = torch.arange(1, relevant.shape[1] + 1, device=relevant.device)
    return (relevant * relevant.cumsum(1) / places).sum(1) / relevant.sum(1).clamp(min=1)


def dcg(gains: Tensor, depth: int = 10) -> Tensor:
    """Return the discounted cumulative gain of lists that are already in ranked order."""
    return (gains / torch.log2(torch.arange(2, gains.shape[1] + 2, device=gains.device)))[:, :depth].sum(1)


def ndcg(gains: Tensor, depth: int = 10) -> Tensor:
    """Return the NDCG of lists that are already in ranked order."""
    return dcg(gains, depth) / dcg(gains.sort(1, descending=True).values, depth).clamp(min=1e-9)


def lambda_rank(scores: Tensor, gains: Tensor, mask: Tensor) -> Tensor:
    """Return the pairwise logistic loss, with each pair weighted by what swapping it does to average precision."""
    scores, order = scores.float().masked_fill(~mask, ABSENT).sort(dim=1, descending=True, stable=True)
    gains, mask = gains.gather(1, order), mask.gather(1, order)
    relevant = (gains > 0).float()
    place = torch.arange(1.0, scores.shape[1] + 1, device=scores.device)
    hits, harmonic = relevant.cumsum(1), (relevant / place).cumsum(1)
    row, good = relevant.nonzero(as_tuple=True)
    now = (hits[row, good] / place[good] - harmonic[row, good])[:, None]
    rises = place < place[good, None]
    moved = (hits[row] + rises) / place - harmonic[row] - rises / place[good, None]
    weight = (moved - now).abs() * (mask[row] & (gains[row] == 0)) * gains[row, good, None]
    pairs = (weight * F.softplus(scores[row] - scores[row, good, None])).sum(1)
    return scores.new_zeros(len(scores)).index_add(0, row, pairs)
