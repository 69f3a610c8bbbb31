"""Distils the ranker, as it orders lists when it knows only last night, into the model of the published boosts."""

from __future__ import annotations

from math import ceil

import numpy as np
import torch

from slatewise.features.ranking import batches, boost_features
from slatewise.infra.arrays import Arrays, Ragged, largest
from slatewise.models import files
from slatewise.models.boosts import Boosts, BoostsConfig
from slatewise.scoring.release import BOOSTS
from slatewise.serving.ranking import Ranking
from slatewise.training.loop import Schedule, fit
from slatewise.training.ranker import LEAST_TO_VALIDATE, MOST_TO_VALIDATE, sample
from slatewise.training.trainer import Trainer

BATCH, STEPS, ENOUGH_NEW = 256, 300, 1000


def _batch(lists: Arrays, stages: Ranking) -> Arrays:
    """Return the model's inputs, with the share of each list that the ranker gives each candidate."""
    docs, scores = Ragged.load(lists, "docs"), stages.personal(lists)
    odds, width = np.exp(scores - largest(docs.owner, scores, len(docs), -np.inf)[docs.owner]), int(docs.lengths.max())
    return {
        "features": lists["features"],
        "word_features": lists["word_features"],
        "at": docs.having(np.arange(len(odds))).padded(width, -1),
        "gains": docs.having((odds / docs.sum(odds)[docs.owner]).astype(np.float32)).padded(width),
    }


def distilled(lists: Arrays, stages: Ranking, min_users: int, seed: int) -> Boosts:
    names, docs = stages.choices.features, Ragged.load(lists, "docs")
    # A query that its user has typed before mostly has a slate, and so no use for boosts.
    new = np.flatnonzero(stages.feature(lists, "own_query_count")[docs.offsets[:-1]] == 0)
    rows = np.random.default_rng(seed).permutation(new if len(new) >= ENOUGH_NEW else len(docs))
    parts = [_batch(part, stages) for part in batches.split(lists, np.array_split(rows, ceil(len(rows) / BATCH)))]
    torch.manual_seed(seed)
    of_keys = boost_features.of_document(names), boost_features.of_user(names), boost_features.WORD_FEATURES
    model = Boosts(BoostsConfig(names, *of_keys, min_users))
    model.standardise.calibrate(torch.from_numpy(lists["features"]))
    schedule = Schedule(1, rate=0.02, weight_decay=0.02, averaged_steps=30, seed=seed)
    fit(model, lambda _: parts * ceil(STEPS / len(parts)), None, schedule, label="boosts")
    return model


def train_boosts(trainer: Trainer) -> None:
    """Store the model of the boosts, unless the release keeps the engine's order. A warm start keeps the live one."""
    stages, stale, settings = trainer.model(judged=True)().ranking, trainer.rows("lists", "stale"), trainer.settings
    if stages.rules.hold_places:
        trainer.plan.notes["boosts"] = (
            "There are none, since they could move a result that a rule pins for all queries."
        )
    elif earlier := trainer.inherited(BOOSTS):
        (trainer.folder / BOOSTS).write(earlier.read())
    elif stages.choices.ranker != "logged" and len(stale) >= LEAST_TO_VALIDATE:
        model = distilled(sample(stale, MOST_TO_VALIDATE), stages, settings.min_users, settings.seed)
        (trainer.folder / BOOSTS).write(files.save(model))
