"""The live release, as the baseline that a candidate is compared with."""

from __future__ import annotations

from dataclasses import dataclass

from slatewise.infra.plan import Plan
from slatewise.infra.settings import Settings
from slatewise.infra.store import Place
from slatewise.scoring.release import Model


@dataclass(frozen=True)
class Rival:
    """The live release's plan and model, and the instant from which searches are new to that model."""

    plan: Plan
    model: Model
    unseen_from: int  # the model has learned from no search from this instant on

    @classmethod
    def of(cls, live: Plan, folder: Place, candidate: Plan, settings: Settings) -> Rival:
        """Use the live weights from before their last step, if that step learned from all the candidate's searches."""
        judged = live.until > candidate.last
        return cls(live, Model.of(folder, settings, judged=judged), live.test_from if judged else live.until)
