"""The query-to-entity matcher (Jia et al., 2019), and the ranker of recalled entities.

Shapes: B queries, T words, U distinct words, P pieces of a word, N entities, D width.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slatewise.models import losses
from slatewise.models.base import Batch, TrainableModel
from slatewise.models.list_scorer import ListScorer, Standardise

TEMPERATURE = 0.08


@dataclass(frozen=True)
class MatcherConfig:
    entities: int
    buckets: int
    dim: int = 64
    encoder: str = "ngram"


class AttentiveBiLstm(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.ahead, self.back = nn.LSTM(dim, dim, batch_first=True), nn.LSTM(dim, dim, batch_first=True)
        self.attention = nn.Sequential(nn.Linear(2 * dim, dim), nn.Tanh(), nn.Linear(dim, 1, bias=False))
        self.out = nn.Linear(2 * dim, dim)

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        # Each row is mirrored within its own length, so the backward pass never reads padding.
        mirror = (mask.sum(1, keepdim=True) - 1 - torch.arange(mask.shape[1], device=mask.device)).clamp(min=0)
        mirror = mirror[..., None].expand_as(words)
        states = torch.cat([self.ahead(words)[0], self.back(words.gather(1, mirror))[0].gather(1, mirror)], 2)
        weights = self.attention(states)[..., 0].masked_fill(~mask, losses.ABSENT).softmax(1)
        return self.out((weights[..., None] * states).sum(1))


def _mean(table: Tensor, rows: Tensor) -> Tensor:
    """Return the mean of the entries of `table` that each row names, leaving out entry 0."""
    if torch.jit.is_tracing():
        present = (rows > 0)[..., None]
        return (table[rows] * present).sum(1) / present.sum(1).clamp(min=1)
    lengths = (rows > 0).sum(1)
    return F.embedding_bag(rows[rows > 0], table, lengths.cumsum(0) - lengths, mode="mean")


class Matcher(TrainableModel):
    """Embeds queries and entities in one space, from hashed words and their n-grams."""

    def __init__(self, config: MatcherConfig) -> None:
        super().__init__()
        self.config, dim = config, config.dim
        self.pieces = nn.Embedding(config.buckets, dim, sparse=True)
        self.ids = nn.Embedding(config.entities, dim, sparse=True)
        nn.init.normal_(self.pieces.weight, std=0.1)
        nn.init.normal_(self.ids.weight, std=0.002)
        if config.encoder == "bilstm":
            self.bilstm = AttentiveBiLstm(dim)
        else:
            self.dnn = nn.Sequential(nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim, bias=False))
            nn.init.zeros_(self.dnn[2].weight)  # type: ignore[arg-type]

    def words(self, pieces: Tensor) -> Tensor:
        """Embed words (U, D) from their pieces (U, P). Piece 0 is the word itself, and the rest are its n-grams."""
        pieces = pieces[:, :1].long() if self.config.encoder == "dnn" else pieces.long()
        if not self.training:
            return _mean(self.pieces.weight, pieces)
        used, place = F.pad(pieces, (0, 0, 0, 1)).unique(return_inverse=True)
        return _mean(self.pieces(used), place[:-1])

    def queries(self, vectors: Tensor, words: Tensor) -> Tensor:
        """Embed queries (B, D) from their words (B, T), which are rows of `vectors`."""
        mean = _mean(vectors, words)
        deep = (
            self.bilstm(F.embedding(words, vectors), words > 0) if self.config.encoder == "bilstm" else self.dnn(mean)
        )
        return F.normalize(mean + deep, dim=1)

    def entities(self, vectors: Tensor, batch: Batch) -> Tensor:
        """Embed entities (N, D) from text as well as id, so that one with no clicks still has a useful vector."""
        text = _mean(vectors, batch["names"]) + 0.5 * _mean(vectors, batch["about"])
        return F.normalize(text + self.ids(batch["entities"]), dim=1)

    def forward(self, batch: Batch) -> Tensor:
        return self.queries(self.words(batch["pieces"]), batch["words"])

    def embed_entities(self, batch: Batch) -> Tensor:
        return self.entities(self.words(batch["pieces"]), batch)

    def loss(self, batch: Batch) -> Tensor:
        """Return the sampled softmax loss. `entities` are distinct, so no negative is also the positive."""
        vectors = self.words(batch["pieces"])
        logits = torch.addmm(
            -batch["log_chance"],
            self.queries(vectors, batch["words"]),
            self.entities(vectors, batch).T,
            alpha=1 / TEMPERATURE,
        )
        return F.cross_entropy(logits.float(), batch["target"], reduction="none") * batch["weight"]


@dataclass(frozen=True)
class PanelConfig:
    features: int
    width: int = 64
    members: int = 3
    names: list[str] | None = None  # of the features; lake format 2 did not store them
    rule_weight: float = 0  # of recall's score by rule, which is added to this network's for a new query


class PanelRanker(TrainableModel):
    """Scores recalled entities from their features and the matcher's cosine."""

    def __init__(self, config: PanelConfig) -> None:
        super().__init__()
        self.config = config
        self.standardise = Standardise(config.features)
        self.scorer = ListScorer(config.features, 0, config.width, config.members)
        self.trust = nn.Parameter(torch.tensor(0.2))

    def _scores(self, batch: Batch) -> Tensor:
        # The matcher's cosine is a separate term, so training lists can do without it.
        features, cosines = self.standardise(batch["features"]), batch["cosines"]
        return self.scorer(features, None, batch["mask"]) + self.trust * cosines / TEMPERATURE

    def forward(self, batch: Batch) -> Tensor:
        return self._scores(batch).mean(0)

    def loss(self, batch: Batch) -> Tensor:
        return losses.listwise(self._scores(batch), batch["gains"], batch["mask"]).mean(0)

    def validation_score(self, batch: Batch) -> Tensor:
        return -losses.listwise(self(batch), batch["gains"], batch["mask"])
