"""Training the personal ranker, and choosing on validation whether it is used."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from itertools import islice, product

import numpy as np
import torch

from slatewise.evaluation.metrics import average_precision
from slatewise.features.artefacts import Artefacts
from slatewise.features.ranking import batches
from slatewise.features.ranking.featurizer import feature_names
from slatewise.features.ranking.spark.position_bias import Bias
from slatewise.infra.arrays import Array, Arrays, Ragged, stacked
from slatewise.infra.stream import Stream
from slatewise.models import files, trees
from slatewise.models.hrnn import Ranker, RankerConfig
from slatewise.scoring.release import RECIPE, runner, tree_runner
from slatewise.serving import ranking
from slatewise.serving.ranking import Recipe
from slatewise.training.loop import Schedule
from slatewise.training.trainer import Collate, Lesson, School, gain_and_error

LEAST_TO_FIT, LEAST_TO_VALIDATE = 200, 30
MOST_FOR_TREES, MOST_TO_VALIDATE = 50_000, 20_000


def weighted(inputs: Arrays, seen: tuple[float, ...]) -> Arrays:
    """Labels become gains, each divided by the chance that its position was seen."""
    chance = np.take(seen, inputs.pop("shown_at"), mode="clip")
    return inputs | {"gains": batches.gains(inputs.pop("labels"), np.mean(seen[:5]) / chance)}


@dataclass(frozen=True)
class RankerBatches:
    files: Artefacts
    seen: tuple[float, ...]

    def __call__(self) -> Collate:
        return lambda packs: weighted(batches.inputs(batches.join(packs), self.files().catalogue), self.seen)


def sample(rows: Stream, most: int, names: tuple[str, ...] = ()) -> Arrays:
    """At most about `most` lists on the driver; with `names`, only those arrays."""

    def join(packs: list[Arrays]) -> Arrays:
        return stacked([{name: pack[name] for name in names} for pack in packs]) if names else batches.join(packs)

    return join(list(islice(rows.batches(1000, join), most // 1000)))


def fit_trees(
    train: Stream, valid: Stream, seed: int, columns: list[int] | slice = slice(None), rounds: int = 150
) -> bytes:
    def lists(rows: Stream, most: int) -> trees.Lists:
        some = sample(rows, most, ("features", "labels", "docs_lengths"))
        return trees.Lists(some["features"][:, columns], some["labels"], some["docs_lengths"])

    booster = trees.lambda_mart(
        lists(train, MOST_FOR_TREES), lists(valid, MOST_TO_VALIDATE), batches.GAINS.tolist(), seed, rounds
    )
    return booster.model_to_string().encode()


def lessons(school: School, name: str, variant: str, table: str = "lists") -> list[Lesson]:
    artefacts, fit = school.model().files, school.rows(table, "fit")

    def network() -> Ranker:
        if earlier := school.inherited(f"{name}.safetensors"):
            return files.load(earlier.read())
        space = artefacts().space
        ranker = Ranker(RankerConfig(feature_names(artefacts().catalogue), space.dim, len(space.embedded), variant))
        if len(fit):
            ranker.standardise.calibrate(torch.from_numpy(sample(fit, 10_000, ("features",))["features"]))
        return ranker

    streams = fit, school.rows(table, "stage", "valid"), school.rows(table, "stage", "valid", "gate")
    collate = RankerBatches(artefacts, Bias(**school.plan.facts["bias"]).clipped())
    schedule = Schedule(school.settings.train.epochs, rate=4e-3, table_rate=0.02, weight_decay=0.05)
    return school.lessons(name, network, streams, collate, (32, 256), schedule)


def train_ranker(school: School) -> Recipe:
    first, last = lessons(school, "ranker", "personal")
    school.run([first, last])
    if earlier := school.inherited(RECIPE):
        recipe = Recipe(**earlier.read_json())
        if kept := school.inherited("trees.txt"):
            (school.folder / "trees.txt").write(kept.read())
    else:
        recipe = _choose(school, first.train, first.valid or Stream(()))
    school.plan.facts["position_weight"] = float(recipe.position_weight)
    if recipe.ranker != "personal":
        school.plan.facts["fell_back"] = True
    (school.folder / RECIPE).write_json(asdict(recipe))
    return recipe


def _choose(school: School, fit: Stream, valid: Stream) -> Recipe:
    loaded, notes = school.model(judged=True)(), school.plan.notes
    recipe = Recipe(feature_names(loaded.files.catalogue), seen=Bias(**school.plan.facts["bias"]).clipped())
    if len(valid) < LEAST_TO_VALIDATE:
        notes["ranker"] = (
            f"Too little to learn from ({len(fit) + len(valid):,} lists with a click), so the logged order is kept."
        )
        return recipe
    lists = sample(valid, MOST_TO_VALIDATE)
    docs = Ragged.load(lists, "docs")

    def precision(scores: Array) -> Array:
        return average_precision(docs, docs.ranks(scores), lists["labels"] > 0)

    ranker = loaded.module("ranker")
    dot = ranking.network_scores(lists, loaded.files.catalogue, runner(ranker, ranker.affinity))
    against = max((3, 1, 0.5, 0.2, 0.1, 0), key=lambda weight: precision(dot + weight * ranking.logged(lists)).mean())
    recipe = replace(recipe, position_weight=against)
    options = {"pclick": precision(ranking.pclick(lists, recipe.features))}
    if len(fit) >= LEAST_TO_FIT:
        (school.folder / "trees.txt").write(fit_trees(fit, valid, school.settings.seed))
        network = ranking.network_scores(lists, loaded.files.catalogue, loaded.network("ranker"))
        boosted, position = (
            tree_runner(school.folder / "trees.txt", 0)(lists),
            np.log(recipe.seen).take(docs.place, mode="clip"),
        )
        blends = {
            (t, p): precision(network + t * boosted + p * position) for t, p in product((0, 0.3, 0.6, 1.2), (0, 0.5, 1))
        }
        weight, prior = max(blends, key=lambda blend: blends[blend].mean())
        recipe, options["personal"] = replace(recipe, trees=weight, prior=prior), blends[weight, prior]
        school.plan.facts["validation"] = {
            "network alone": float(max(blends[0, p].mean() for p in (0, 0.5, 1))),
            "trees alone": float(precision(boosted).mean()),
        }
    logged = precision(ranking.logged(lists))
    school.plan.facts.setdefault("validation", {}).update(
        {name: float(each.mean()) for name, each in (options | {"logged": logged}).items()}
    )
    best = max(options, key=lambda name: options[name].mean())
    gain, error = gain_and_error(options[best], logged)
    chosen = best if gain > 2 * error else "logged"
    if chosen != "personal":
        cause = (
            "did not clearly beat simpler orders on validation"
            if "personal" in options
            else f"has too little to learn from ({len(fit):,} lists)"
        )
        notes["ranker"] = (
            f"The personal ranker {cause}, so"
            f" {'the logged order is kept' if chosen == 'logged' else 'P-Click ranks instead'}."
        )
    return replace(recipe, ranker=chosen)
