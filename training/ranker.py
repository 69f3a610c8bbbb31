"""Trains the personal ranker, and chooses on validation whether it is used."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np
import torch

from slatewise.evaluation.metrics import average_precision
from slatewise.features.artefacts import Artefacts
from slatewise.features.ranking import batches
from slatewise.features.ranking.spark import position_bias
from slatewise.infra.arrays import Array, Arrays, Ragged, stacked
from slatewise.infra.stream import Stream
from slatewise.models import files, trees
from slatewise.models.hrnn import PersonalRanker, RankerConfig
from slatewise.scoring.release import RANKING_CHOICES, runner, tree_runner
from slatewise.serving import ranking
from slatewise.serving.ranking import RankingChoices
from slatewise.training.loop import Schedule
from slatewise.training.trainer import Collate, Trainer, TrainingRun, gain_and_error

LEAST_TO_TRAIN, LEAST_TO_VALIDATE = 200, 30
MOST_FOR_TREES, MOST_TO_VALIDATE = 50_000, 20_000


def weighted(inputs: Arrays, propensity: tuple[float, ...]) -> Arrays:
    """Replace the labels with gains, each divided by the propensity of its position."""
    shown_propensity = np.take(propensity, inputs.pop("shown_at"), mode="clip")
    return inputs | {"gains": batches.gains(inputs.pop("labels"), np.mean(propensity[:5]) / shown_propensity)}


@dataclass(frozen=True)
class RankerBatches:
    """Makes the personal ranker's collate function in each training process."""

    files: Artefacts
    propensity: tuple[float, ...]

    def __call__(self) -> Collate:
        return lambda packs: weighted(batches.inputs(batches.join(packs), self.files().catalogue), self.propensity)


def sample(rows: Stream, most: int, names: tuple[str, ...] = ()) -> Arrays:
    """Collect at most about `most` lists on the driver; with `names`, only those arrays."""

    def join(packs: list[Arrays]) -> Arrays:
        return stacked([{name: pack[name] for name in names} for pack in packs]) if names else batches.join(packs)

    return join(list(islice(rows.batches(1000, join), most // 1000)))


def fit_trees(
    train: Stream, validation: Stream, seed: int, columns: list[int] | slice = slice(None), rounds: int = 150
) -> bytes:
    """Train LambdaMART on these columns of a sample of the lists, and return it as LightGBM text."""

    def lists(rows: Stream, most: int) -> trees.Lists:
        some = sample(rows, most, ("features", "labels", "docs_lengths"))
        return trees.Lists(some["features"][:, columns], some["labels"], some["docs_lengths"])

    booster = trees.lambda_mart(
        lists(train, MOST_FOR_TREES), lists(validation, MOST_TO_VALIDATE), batches.GAINS.tolist(), seed, rounds
    )
    return booster.model_to_string().encode()


def training_runs(trainer: Trainer, name: str, variant: str, table: str = "lists") -> list[TrainingRun]:
    artefacts, training = trainer.model().files, trainer.rows(table, "train")

    def network() -> PersonalRanker:
        if earlier := trainer.inherited(f"{name}.safetensors"):
            return files.load(earlier.read())
        space = artefacts().space
        ranker = PersonalRanker(RankerConfig(trainer.plan.facts.features, space.dim, len(space.embedded), variant))
        if len(training):
            ranker.standardise.calibrate(torch.from_numpy(sample(training, 10_000, ("features",))["features"]))
        return ranker

    streams = (
        training,
        trainer.rows(table, "stacking", "validation"),
        trainer.rows(table, "stacking", "validation", "test"),
    )
    collate = RankerBatches(artefacts, position_bias.clipped(trainer.plan.facts.bias))
    schedule = Schedule(trainer.settings.train.epochs, rate=4e-3, table_rate=0.02, weight_decay=0.05)
    return trainer.training_runs(name, network, streams, collate, (32, 256), schedule)


def train_ranker(trainer: Trainer) -> RankingChoices:
    first, last = training_runs(trainer, "ranker", "personal")
    trainer.run([first, last])
    if earlier := trainer.inherited(RANKING_CHOICES):
        choices = RankingChoices.load(earlier.read_json())
        if kept := trainer.inherited("trees.txt"):
            (trainer.folder / "trees.txt").write(kept.read())
    else:
        choices = _choose(trainer, first.train, first.validation or Stream(()))
    trainer.plan.facts.position_weight = float(choices.position_weight)
    if choices.ranker != "personal":
        trainer.plan.facts.fell_back = True
    (trainer.folder / RANKING_CHOICES).write_json(choices.dump())
    return choices


def _choose(trainer: Trainer, training: Stream, validation: Stream) -> RankingChoices:
    """Choose on validation the ranker to use and the weights of its blend."""
    loaded, notes = trainer.model(judged=True)(), trainer.plan.notes
    choices = RankingChoices(trainer.plan.facts.features, propensity=position_bias.clipped(trainer.plan.facts.bias))
    if len(validation) < LEAST_TO_VALIDATE:
        notes["ranker"] = (
            f"Too little to learn from ({len(training) + len(validation):,} lists with a click), so the logged"
            " order is kept."
        )
        return choices
    lists = sample(validation, MOST_TO_VALIDATE)
    docs = Ragged.load(lists, "docs")

    def precision(scores: Array) -> Array:
        return average_precision(docs, docs.ranks(scores), lists["labels"] > 0)

    ranker = loaded.module("ranker")
    dot = ranking.network_scores(lists, loaded.files.catalogue, runner(ranker, ranker.affinity))
    position_weight = max(
        (3, 1, 0.5, 0.2, 0.1, 0), key=lambda weight: precision(dot + weight * ranking.logged(lists)).mean()
    )
    choices = replace(choices, position_weight=position_weight)
    options = {"pclick": precision(ranking.pclick(lists, choices.features))}
    if len(training) >= LEAST_TO_TRAIN:
        (trainer.folder / "trees.txt").write(fit_trees(training, validation, trainer.settings.seed))
        network = ranking.network_scores(lists, loaded.files.catalogue, loaded.network("ranker"))
        boosted, position = (
            tree_runner(trainer.folder / "trees.txt", 0)(lists),
            np.log(choices.propensity).take(docs.place, mode="clip"),
        )
        blends = {
            (t, p): precision(network + t * boosted + p * position) for t, p in product((0, 0.3, 0.6, 1.2), (0, 0.5, 1))
        }
        weight, prior = max(blends, key=lambda blend: blends[blend].mean())
        choices, options["personal"] = replace(choices, trees=weight, prior=prior), blends[weight, prior]
        trainer.plan.facts.validation = {
            "network alone": float(max(blends[0, p].mean() for p in (0, 0.5, 1))),
            "trees alone": float(precision(boosted).mean()),
        }
    logged = precision(ranking.logged(lists))
    trainer.plan.facts.validation.update(
        {name: float(each.mean()) for name, each in (options | {"logged": logged}).items()}
    )
    best = max(options, key=lambda name: options[name].mean())
    gain, error = gain_and_error(options[best], logged)
    chosen = best if gain > 2 * error else "logged"
    if chosen != "personal":
        cause = (
            "did not clearly beat simpler orders on validation"
            if "personal" in options
            else f"has too little to learn from ({len(training):,} lists)"
        )
        notes["ranker"] = (
            f"The personal ranker {cause}, so"
            f" {'the logged order is kept' if chosen == 'logged' else 'P-Click ranks instead'}."
        )
    return replace(choices, ranker=chosen)
