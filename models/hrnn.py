"""The hierarchical RNN with query-aware attention (Ge et al., 2019), and the ranker built on it.

Shapes: B lists, C candidates, F features, D vector width, H hidden width, M earlier sessions.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slatewise.models import losses, recurrent
from slatewise.models.base import Batch, TrainableModel
from slatewise.models.list_scorer import ListScorer, Standardise
from slatewise.models.variants import VARIANTS

PAPER_FEATURES = ("position", "own_clicks", "own_query_doc_clicks", "query_entropy")


@dataclass(frozen=True)
class RankerConfig:
    features: list[str]
    dim: int
    ids: int
    variant: str = "personal"
    hidden: int = 32
    width: int = 64
    members: int = 4
    context: list[str] = field(default_factory=list)  # the features from which it learns a third interest


class _Tanh(nn.Module):
    """The tanh function, computed by way of the sigmoid, which is several times faster on a CPU."""

    def forward(self, values: Tensor) -> Tensor:
        return 2 * (2 * values).sigmoid_() - 1


class Interests(nn.Module):
    """A user's short-term and long-term interests, in the documents' space."""

    def __init__(self, dim: int, hidden: int, attend: bool) -> None:
        super().__init__()
        self.attend = attend
        self.session_gru, self.user_gru = nn.GRU(2 * dim, hidden), nn.GRU(hidden, hidden)
        self.from_query, self.from_session = nn.Linear(dim, hidden), nn.Linear(hidden, hidden, bias=False)
        self.energy = nn.Linear(hidden, 1, bias=False)
        self.short, self.long = nn.Linear(hidden, dim, bias=False), nn.Linear(hidden, dim, bias=False)

    def forward(self, steps: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the short-term interest (B, D), the long-term interest (B, D) and the attention (B, M)."""
        within = recurrent.run(self.session_gru, steps, batch["session_steps"])
        ends = within.index_select(0, batch["session_ends"])
        across = recurrent.run(self.user_gru, ends, batch["user_sessions"])
        earlier = batch["earlier_sessions"]
        if self.attend:
            query = 2 * self.from_query(batch["query_vectors"])
            at = earlier.flatten().nonzero()[:, 0]  # most of `earlier` is padding
            row, session = at // earlier.shape[1], earlier.flatten().index_select(0, at)
            joint = query.index_select(0, row) + (2 * self.from_session(across)).index_select(0, session)
            # As in `_Tanh`; the softmax ignores the constant.
            energy = 2 * self.energy(joint.sigmoid_()).flatten().float()
            absent = torch.full_like(earlier, losses.ABSENT, dtype=torch.float32).flatten()
            attention = absent.scatter(0, at, energy).view_as(earlier).softmax(1)
            weighted = across.index_select(0, session) * attention.flatten().index_select(0, at)[:, None]
            long = torch.zeros_like(query, dtype=weighted.dtype).scatter_add(
                0, row[:, None].expand_as(weighted), weighted
            )
        else:
            attention = (torch.arange(earlier.shape[1], device=steps.device) == 0).expand_as(earlier).float()
            long = across.index_select(0, earlier[:, 0])
        return self.short(within.index_select(0, batch["last_step"])), self.long(long), attention


class PersonalRanker(TrainableModel):
    """Scores candidates from their features and the user's interests, as our ranker or as a variant of the paper."""

    def __init__(self, config: RankerConfig) -> None:
        super().__init__()
        self.config, self.full = config, config.variant == "personal"
        _, self.use_short, self.use_long, attend = VARIANTS[config.variant]
        self.standardise = Standardise(len(config.features))
        self.interests = Interests(config.dim, config.hidden, attend)
        if self.full:
            self.ids = nn.Embedding(config.ids, config.dim, padding_idx=0, sparse=True)
            nn.init.normal_(self.ids.weight[1:], std=0.02)
            self.scorer = ListScorer(len(config.features), 2 + bool(config.context), config.width, config.members)
            self.context_columns = [config.features.index(name) for name in config.context]
            if config.context:
                self.from_context = nn.Linear(len(config.context), config.dim, bias=False)
                nn.init.zeros_(self.from_context.weight)
            self.plain = nn.Parameter(torch.tensor([-0.5, 0.3]))
        else:
            self.columns = [config.features.index(name) for name in PAPER_FEATURES]
            self.mlp = nn.Sequential(nn.Linear(len(self.columns), 32), _Tanh(), nn.Linear(32, 1))

    def documents(self, vectors: Tensor, ids: Tensor) -> Tensor:
        """Return the documents' vectors: those from their text, plus in our variant those learned for their ids."""
        return vectors + self.ids(ids) if self.full else vectors

    def user(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the short-term and long-term interests at length one, and the attention over sessions."""
        steps = batch["step_vectors"]
        if self.full:
            ids = batch["step_ids"]
            learned = self.ids(ids).sum(1) / (ids > 0).sum(1, keepdim=True).clamp(min=1)
            steps = F.dropout(steps + F.pad(learned, (self.config.dim, 0)), 0.2, self.training)
        short, long, attention = self.interests(steps, batch)
        return (
            F.normalize(short, dim=1, eps=1e-3) * float(self.use_short),
            F.normalize(long, dim=1, eps=1e-3) * float(self.use_long),
            attention,
        )

    def profile(self, batch: Batch) -> Tensor:
        """Return the short-term and long-term interests (B, 2, D), with no query to steer the attention."""
        return torch.stack(self.user(batch | {"query_vectors": torch.zeros_like(batch["query_vectors"])})[:2], 1)

    def affinity(self, batch: Batch) -> Tensor:
        """Return the dot product (B, C) of the published document and profile vectors."""
        return (self.documents(batch["doc_vectors"], batch["ids"]) * self.profile(batch)[:, 1:]).sum(2)

    def _scores(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the scores (K, B, C) of the K members, and the documents' plain affinity (B, C) to the interests."""
        short, long, _ = self.user(batch)
        documents = self.documents(batch["doc_vectors"], batch["ids"])
        if not self.full:
            affinity = (documents * (short + long)[:, None]).sum(2)
            return self.mlp(self.standardise(batch["features"], self.columns))[None, ..., 0] + affinity, affinity
        cosines = torch.stack([(documents * interest[:, None]).sum(2) for interest in (short, long)], 2)
        # The interests can memorise users, so the scorer is made to do without them half of the time.
        kept = F.dropout(torch.ones_like(cosines[:, :1]), 0.5, self.training)
        features, learned = self.standardise(batch["features"]), cosines * kept
        if not self.context_columns:
            return self.scorer(features, learned, batch["mask"]), cosines.sum(2)
        # What people in this context prefer, as a direction in the documents' space.
        preferred = (documents * self.from_context(features[:, 0, self.context_columns])[:, None]).sum(2)
        scores = self.scorer(features, torch.cat([learned, preferred[..., None]], 2), batch["mask"])
        return scores + preferred, cosines.sum(2)

    def forward(self, batch: Batch) -> Tensor:
        return self._scores(batch)[0].mean(0)

    def loss(self, batch: Batch) -> Tensor:
        """Return each list's loss. The scores need not explain what `log_examination` does, so they learn appeal."""
        scores, affinity = self._scores(batch)
        scores = scores + batch["log_examination"]
        if not self.full:
            return losses.lambda_rank(scores[0], batch["gains"], batch["mask"])
        # Consumers use the profile's dot product alone, so it must rank beside the position alone.
        position = batch["features"][..., self.config.features.index("position")].float()
        plain = 3 * (self.plain[0].exp() * affinity - self.plain[1] * position) + batch["log_examination"]
        gains, mask = batch["gains"], batch["mask"]
        return losses.listwise(scores, gains, mask).mean(0) + 0.2 * losses.listwise(plain, gains, mask)

    def validation_score(self, batch: Batch) -> Tensor:
        scores = self(batch) + batch["log_examination"]
        if self.full:
            return -losses.listwise(scores, batch["gains"], batch["mask"])
        order = scores.masked_fill(~batch["mask"], losses.ABSENT).argsort(dim=1, descending=True, stable=True)
        return losses.average_precision((batch["gains"] > 0).gather(1, order))
