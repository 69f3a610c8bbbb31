"""Every ranker, behind one interface and in one registry.

`rerank --ranker`, evaluation, the report and `evaluate --compare` all take their rankers from `RANKERS`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from slatewise.infra.arrays import Array
from slatewise.models.variants import PAPER_VARIANTS
from slatewise.scoring import published_vectors
from slatewise.scoring.candidates import Candidates
from slatewise.scoring.release import TOPICS
from slatewise.serving import ranking, signals
from slatewise.serving.rules import Rules


@dataclass(frozen=True)
class Ranker(ABC):
    """A named way to score the candidates of each list."""

    name: str
    label: str  # in the report
    nightly: bool = True  # whether every night's report has it

    @property
    def file(self) -> str | None:
        """The file of the release that `evaluate --compare` must have written for this ranker, if any."""
        return None

    @abstractmethod
    def score(self, candidates: Candidates) -> Array:
        """Return one score for each candidate of each list, higher for better."""

    def logged_clicks(self, candidates: Candidates) -> Array:
        """Return scores for the chance of a click where each result stands, position bias and all."""
        return self.score(candidates)

    def __call__(self, candidates: Candidates, logged_clicks: bool = False) -> Array:
        """Return the scores of the order to serve, no two of a list being equal. Ties go to the engine's order."""
        if not logged_clicks:
            return candidates.served(self.score(candidates)).scores
        scores = ranking.falling(candidates.docs, self.logged_clicks(candidates))
        return Rules().arrange(candidates.batch.requests, scores).scores


class Ruled(Ranker):
    """Changes the engine's order only by the team's rules."""

    def score(self, candidates: Candidates) -> Array:
        return signals.logged(candidates.lists)


class Logged(Ruled):
    """Keeps the engine's order."""

    def __call__(self, candidates: Candidates, logged_clicks: bool = False) -> Array:
        return self.score(candidates)


class Popularity(Ranker):
    """Orders by everyone's clicks under this query, and then by those under any."""

    def score(self, candidates: Candidates) -> Array:
        return 100 * candidates.feature("pair_clicks") + candidates.feature("doc_clicks")


class SimpleOrder(Ranker):
    """One of the simple orders of `signals.RIVALS`, which `name` picks. Validation may choose it for a release."""

    def score(self, candidates: Candidates) -> Array:
        return candidates.ranking.signal(candidates.lists, self.name)


class Learned(Ranker):
    """A ranker that was trained to give appeal, apart from position bias."""

    def logged_clicks(self, candidates: Candidates) -> Array:
        return candidates.ranking.where_shown(candidates.lists, self.score(candidates))


class TopicProfile(Ranker):
    """Merges the engine's order with the match of each document's topics to the user's (PTM)."""

    @property
    def file(self) -> str:
        return TOPICS

    def score(self, candidates: Candidates) -> Array:
        return signals.borda(candidates.lists, candidates.wide[:, candidates.release.wide_features.index("ptm")])


@dataclass(frozen=True)
class TreeBaseline(Learned):
    """LambdaMART on SLTB's features and on all of the personal ranker's, apart from those named in `without`."""

    without: tuple[str, ...] = ()

    @property
    def file(self) -> str:
        return f"compare/{self.name}.txt"

    def columns(self, names: list[str]) -> list[int]:
        return [at for at, name in enumerate(names) if name not in self.without]

    def score(self, candidates: Candidates) -> Array:
        features = candidates.wide[:, self.columns(candidates.release.wide_features)]
        return candidates.release.trees(f"compare/{self.name}")({"features": features})


class PaperNetwork(Learned):
    """One of the variants of the hierarchical RNN in its paper, which `name` picks."""

    @property
    def file(self) -> str:
        return f"compare/{self.name}.safetensors"

    def score(self, candidates: Candidates) -> Array:
        return candidates.scored_by(candidates.release.network(f"compare/{self.name}"))


class NetworkAlone(Learned):
    """The personal ranker's network, without the trees that it is blended with."""

    def score(self, candidates: Candidates) -> Array:
        return candidates.scored_by(candidates.release.network("ranker"))


class WithoutItems(Learned):
    """The personal ranker's blend as it was fitted without the next-item model and the item graph."""

    def score(self, candidates: Candidates) -> Array:
        choices = candidates.ranking.choices
        plain = replace(choices, blend=choices.blend_without_items or choices.blend)
        return replace(candidates.ranking, choices=plain).blend(candidates.lists)


class Personal(Ranker):
    """The personal ranker as validation chose it, which for a small log may be a simpler order."""

    def score(self, candidates: Candidates) -> Array:
        return candidates.personal_scores

    def logged_clicks(self, candidates: Candidates) -> Array:
        stages = candidates.ranking
        return stages.where_shown(candidates.lists) if stages.choices.blend else self.score(candidates)


class PersonalSlate(Personal):
    """The personal ranker and then Seq2Slate. This is what slates and the exported scorer give."""

    def score(self, candidates: Candidates) -> Array:
        return candidates.ranking.slate(candidates.lists, candidates.personal_scores)


class DotProduct(Ranker):
    """The dot product of the published profile and document vectors, beside the engine's position."""

    def score(self, candidates: Candidates) -> Array:
        lists, weight = candidates.lists, candidates.ranking.choices.position_weight
        return np.asarray(published_vectors.of(candidates.release).dots(lists) + weight * signals.logged(lists))


RANKERS = {
    ranker.name: ranker
    for ranker in (
        Logged("logged", "logged order"),
        Ruled("ruled", "logged order, with your rules", nightly=False),
        Popularity("popularity", "popularity", nightly=False),
        SimpleOrder("click_rate", "click rate"),
        SimpleOrder("corrected_click_rate", "position-corrected click rate"),
        SimpleOrder("own_clicks", "the user's own clicks first"),
        SimpleOrder("pclick", "P-Click"),
        TopicProfile("ptm", "PTM", nightly=False),
        TreeBaseline("sltb", "SLTB", nightly=False, without=("ptm",)),
        TreeBaseline("sltb_ptm", "SLTB+PTM", nightly=False),
        *(PaperNetwork(name, variant.label, nightly=False) for name, variant in PAPER_VARIANTS.items()),
        NetworkAlone("network", "personal ranker, network alone", nightly=False),
        WithoutItems("without_items", "personal ranker, without other people's histories", nightly=False),
        Personal("personal", "personal ranker"),
        PersonalSlate("slate", "Slatewise, scorer"),
        DotProduct("dot", "dot product + logged", nightly=False),
    )
}
NIGHTLY = tuple(name for name, ranker in RANKERS.items() if ranker.nightly)
COMPARED = tuple(name for name, ranker in RANKERS.items() if ranker.file)
