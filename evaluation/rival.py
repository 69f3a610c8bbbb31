"""The live release as a candidate meets it."""

from __future__ import annotations

from dataclasses import dataclass

from slatewise.infra.plan import Plan
from slatewise.infra.settings import Settings
from slatewise.infra.store import Place
from slatewise.scoring.release import Model


@dataclass(frozen=True)
class Rival:
    plan: Plan
    model: Model
    unseen_from: int  # the model has learned from no search from this instant on

    @classmethod
    def of(cls, live: Plan, folder: Place, candidate: Plan, settings: Settings) -> Rival:
        """Take the weights from before its last step, if that step learned from all of the candidate's searches."""
        judged = live.until > candidate.last
        return cls(live, Model.of(folder, settings, judged=judged), live.test_from if judged else live.until)
