"""Trains the personal ranker, and chooses on validation whether it is used."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np
import torch

from slatewise.features.artefacts import Artefacts
from slatewise.features.ranking import batches
from slatewise.features.ranking.attribute_features import CONTEXT
from slatewise.infra.arrays import Arrays, stacked
from slatewise.infra.plan import Plan, PositionBias
from slatewise.infra.stream import Stream
from slatewise.models import files, trees
from slatewise.models.hrnn import PersonalRanker, RankerConfig
from slatewise.scoring import published_vectors
from slatewise.scoring.rankers import RANKERS
from slatewise.scoring.release import RANKING_CHOICES
from slatewise.serving import ranking, signals
from slatewise.serving.click_model import ClickModel
from slatewise.serving.ranking import RankingChoices
from slatewise.training import sales, text_ranker
from slatewise.training.choices import Validation, choose_for_server, choose_ranker, fit_blend
from slatewise.training.click_model import Clicks, with_list_effects
from slatewise.training.loop import Schedule
from slatewise.training.sequence import train_sequence
from slatewise.training.trainer import Collate, Trainer, TrainingRun

LEAST_TO_TRAIN, LEAST_TO_VALIDATE = 200, 30
MOST_FOR_TREES, MOST_TO_VALIDATE = 50_000, 20_000


def with_targets(inputs: Arrays, click_model: ClickModel, graded: bool = True) -> Arrays:
    """Replace labels and slots with what the loss needs: gains, and the log propensity of where each was shown.

    Unless they are `graded`, the gains are the HRNN paper's: 1 for a satisfied click, and else 0.
    """
    examination = np.log(click_model.of_slots(inputs.pop("slots"))).astype(np.float32)
    labels = inputs.pop("labels")
    gains = batches.gains(labels) if graded else (labels >= batches.SATISFIED).astype(np.float32)
    return inputs | {"gains": gains, "log_examination": examination}


def position_model(plan: Plan) -> ClickModel:
    bias = plan.facts.bias or PositionBias()
    return ClickModel(tuple(bias.propensity) or (1.0,), slope_error=bias.slope_error, displaced=tuple(bias.displaced))


@dataclass(frozen=True)
class RankerBatches:
    """Makes the personal ranker's collate function in each training process."""

    files: Artefacts
    click_model: ClickModel
    graded: bool = True

    def __call__(self) -> Collate:
        return lambda packs: with_targets(
            batches.inputs(batches.join(packs), self.files().catalogue), self.click_model, self.graded
        )


def sample(rows: Stream, most: int, names: tuple[str, ...] = ()) -> Arrays:
    """Collect at most about `most` lists on the driver; with `names`, only those arrays."""

    def join(packs: list[Arrays]) -> Arrays:
        return stacked([{name: pack[name] for name in names} for pack in packs]) if names else batches.join(packs)

    return join(list(islice(rows.batches(1000, join), most // 1000)))


def fit_trees(
    train: Stream,
    validation: Stream,
    seed: int,
    click_model: ClickModel,
    columns: list[int] | slice = slice(None),
    rounds: int = 150,
) -> bytes:
    """Train LambdaMART on these columns of a sample of the lists, and return it as LightGBM text."""

    def lists(rows: Stream, most: int) -> trees.Lists:
        drawn = sample(rows, most, ("features", "labels", "slots", "docs_lengths"))
        examination = np.log(click_model.of_slots(drawn["slots"]))
        return trees.Lists(drawn["features"][:, columns], drawn["labels"], drawn["docs_lengths"], examination)

    booster = trees.lambda_mart(
        lists(train, MOST_FOR_TREES), lists(validation, MOST_TO_VALIDATE), batches.GAINS.tolist(), seed, rounds
    )
    return booster.model_to_string().encode()


def training_runs(trainer: Trainer, name: str, variant: str, table: str = "lists") -> list[TrainingRun]:
    artefacts, training = trainer.model().files, trainer.rows(table, "train")

    def network() -> PersonalRanker:
        if earlier := trainer.inherited(f"{name}.safetensors"):
            return files.load(earlier.read())
        space, features = artefacts().space, trainer.plan.facts.features
        context = [name for name in features if name.startswith(CONTEXT)]
        ranker = PersonalRanker(RankerConfig(features, space.dim, len(space.embedded), variant, context=context))
        if len(training):
            ranker.standardise.calibrate(torch.from_numpy(sample(training, 10_000, ("features",))["features"]))
        return ranker

    streams = (
        training,
        trainer.rows(table, "stacking", "validation"),
        trainer.rows(table, "stacking", "validation", "test"),
    )
    collate = RankerBatches(artefacts, position_model(trainer.plan), variant == "personal")
    schedule = Schedule(trainer.settings.train.epochs, rate=4e-3, table_rate=0.02, weight_decay=0.05)
    return trainer.training_runs(name, network, streams, collate, (32, 256), schedule)


def train_ranker(trainer: Trainer) -> RankingChoices:
    first, last = training_runs(trainer, "ranker", "personal")
    trainer.run([first, last])
    has_items = train_sequence(trainer)
    if earlier := trainer.inherited(RANKING_CHOICES):
        choices = RankingChoices.load(earlier.read_json())
        for kept in filter(None, (trainer.inherited(f"{name}.txt") for name in ranking.TREES)):
            (trainer.folder / kept.name).write(kept.read())
        if choices.objective != "clicks":
            trainer.plan.notes["objective"] = f"{choices.objective.capitalize()}, as at the last full retrain."
    else:
        choices = _choose(trainer, first.train, first.validation or Stream(()), has_items)
    trainer.plan.facts.position_weight, trainer.plan.facts.objective = float(choices.position_weight), choices.objective
    trainer.plan.facts.has_items = choices.ranks_by_items or choices.vectors == "sequence"
    if choices.ranker == "logged" or "network" not in choices.blend:
        trainer.plan.facts.fell_back = True
    (trainer.folder / RANKING_CHOICES).write_json(choices.dump())
    return choices


def _choose(trainer: Trainer, training: Stream, held_out: Stream, has_items: bool) -> RankingChoices:
    """Fit the blend and the click model on the held-out lists, and choose there what the release ranks by."""
    loaded, notes, catalogue = trainer.model(judged=True)(), trainer.plan.notes, trainer.model().files().catalogue
    choices = RankingChoices(trainer.plan.facts.features, click_model=position_model(trainer.plan), holds_new=True)
    if len(held_out) < LEAST_TO_VALIDATE:
        notes["ranker"] = (
            f"Too little to learn from ({len(training) + len(held_out):,} lists with a click), so the logged"
            " order is kept."
        )
        return choices
    choices = sales.with_objective(trainer, choices, Stream((*training.files, *held_out.files)))
    if trained := len(training) >= LEAST_TO_TRAIN:
        (trainer.folder / "trees.txt").write(fit_trees(training, held_out, trainer.settings.seed, choices.click_model))
    lists, stages = sample(held_out, MOST_TO_VALIDATE), ranking.Ranking(choices, catalogue, loaded.network)
    stages = replace(stages, items=lambda: loaded.items) if has_items else stages
    learned = sample(training, MOST_TO_VALIDATE, ("docs", "docs_lengths", "labels", "slots")) if trained else None
    blend, scores, without_items = fit_blend(lists, stages, trained)
    click_model = with_list_effects(
        choices.click_model, Clicks.of(lists, catalogue), scores, Clicks.of(learned or lists, catalogue)
    )
    stages = replace(
        stages, choices=replace(choices, blend=blend, blend_without_items=without_items, click_model=click_model)
    )
    if trained:
        stages = text_ranker.with_text(stages, sample(training, MOST_FOR_TREES, text_ranker.ARRAYS), lists, scores)
    validation = Validation.of(lists, stages)
    chosen, trainer.plan.facts.validation = choose_ranker(lists, stages, validation, trained)
    if chosen != "personal":
        cause = "did not win on validation" if trained else f"has too little to learn from ({len(training):,} lists)"
        instead = "the logged order is kept" if chosen == "logged" else f"a simple order ranks: {RANKERS[chosen].label}"
        notes["ranker"] = f"The personal ranker {cause}, so {instead}."

    if len(fresh := trainer.rows("lists", "fresh")) >= LEAST_TO_VALIDATE:
        small = trainer.rows("lists", "fresh_train")
        earlier = sample(small, MOST_TO_VALIDATE) if trained and len(small) else None
        of_server = choose_for_server(sample(fresh, MOST_TO_VALIDATE), stages, trained, earlier)
        stages = replace(stages, choices=replace(stages.choices, of_server=of_server))

    engine = signals.logged(lists)
    dots = {name: published_vectors.of(loaded, name).dots(lists) for name in ("ranker", *["sequence"] * has_items)}
    vectors, weight = max(
        product(dots, (3, 1, 0.5, 0.2, 0.1, 0.05, 0)),
        key=lambda option: validation.gain(dots[option[0]] + option[1] * engine, engine)[0],
    )
    return replace(stages.choices, ranker=chosen, vectors=vectors, position_weight=weight)
