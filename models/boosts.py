"""The additive model that the ranker is distilled into, so that its parts can be published as plain numbers.

Shapes: N candidates of all lists together, F features, W words, B lists, C candidates of one list.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from slatewise.models import losses
from slatewise.models.base import Batch, TrainableModel
from slatewise.models.list_scorer import Standardise

LEAST_POSITION_WEIGHT = 0.1  # boosts are published in units of it, so it must stay clear of zero


@dataclass(frozen=True)
class BoostsConfig:
    features: list[str]
    of_document: list[str]
    of_user: list[str]
    of_words: int
    min_users: int
    width: int = 12


class Boosts(TrainableModel):
    """Scores a result as −ln(position), plus a boost for the document, one for its user and one for each word."""

    def __init__(self, config: BoostsConfig) -> None:
        super().__init__()
        self.config, self.standardise = config, Standardise(len(config.features))
        self.document, self.user, self.word = (
            nn.Sequential(nn.Linear(len(config.of_document) + own, config.width), nn.Tanh(), nn.Linear(config.width, 1))
            for own in (0, len(config.of_user), config.of_words)
        )
        self.position = nn.Parameter(torch.zeros(()))

    def _columns(self, names: list[str]) -> list[int]:
        return [self.config.features.index(name) for name in names if name in self.config.features]

    def _weight(self) -> Tensor:
        return LEAST_POSITION_WEIGHT + nn.functional.softplus(self.position)

    def forward(self, batch: Batch) -> Tensor:
        """Return the three kinds of boost (N, 3), from `features` (N, F) and `word_features` (N, W, …)."""
        features, words = batch["features"], batch["word_features"]
        document, own = (
            self.standardise(features, self._columns(names)) for names in (self.config.of_document, self.config.of_user)
        )
        is_known, is_own = (
            (features[:, self._columns(names)] > 0).any(1)
            for names in (["doc_shown", "doc_clicks"], ["own_clicks", "own_views"])
        )
        row, word = words.any(2).nonzero(as_tuple=True)
        of_words = self.word(torch.cat([document[row], words[row, word].float()], 1))[:, 0].float()
        parts = [
            self.document(document)[:, 0] * is_known,
            self.user(torch.cat([document, own], 1))[:, 0] * is_own,
            of_words.new_zeros(len(features)).index_add(0, row, of_words),
        ]
        return torch.stack(parts, 1) / self._weight()

    def loss(self, batch: Batch) -> Tensor:
        """Return each list's cross-entropy against the ranker's `gains` (B, C). `at` (B, C) numbers its candidates."""
        scores = self(batch).sum(1) - batch["features"][:, self.config.features.index("position")]
        return losses.listwise(self._weight() * scores[batch["at"]], batch["gains"], batch["at"] >= 0)
