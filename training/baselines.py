"""Trains the rankers that only `evaluate --compare` needs."""

from __future__ import annotations

from dataclasses import replace

from slatewise.features.ranking.featurizer import feature_names
from slatewise.features.ranking.sltb import Sltb
from slatewise.features.ranking.spark import training_rows
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra import clock, stream
from slatewise.models.topics import topics_of
from slatewise.scoring.rankers import RANKERS, PaperNetwork, TreeBaseline
from slatewise.scoring.release import TOPICS, WIDE_FEATURES
from slatewise.training import ranker
from slatewise.training.trainer import Trainer

TABLES = {"compared", "wide"}  # under `features/`: lists with the ranker's features, and with SLTB's as well


def _write_rows(trainer: Trainer, pipeline: FeaturePipeline, table: str, packer: training_rows.RowPacker) -> None:
    plan, files = trainer.plan, trainer.model().files
    earliest = clock.midnight(clock.day_of(plan.since, pipeline.zone), pipeline.zone)
    requests = training_rows.targets(pipeline.since(plan.since), plan, earliest, trainer.settings)
    rows = pipeline.map_requests(requests, earliest, packer, stream.SCHEMA, lambda: files().engine)
    plan.versions[table] = stream.write(trainer.lake.table(f"features/{table}"), rows, pipeline.cores)


def train_baselines(trainer: Trainer, pipeline: FeaturePipeline, reuse_rows: bool) -> bool:
    """Train the baselines, and return whether there was enough to learn from.

    `reuse_rows` says that the night's own training rows hold the whole log.
    """
    model, seed, table = trainer.model(), trainer.settings.seed, "lists" if reuse_rows else "compared"
    packer = training_rows.RowPacker(model.files.catalogue, trainer.plan.facts.features, trainer.settings.min_users)
    if not reuse_rows:
        _write_rows(trainer, pipeline, table, packer)
    if not len(trainer.rows(table, "train")) or not len(trainer.rows(table, "stacking", "validation")):
        return False

    catalogue = model.files().catalogue
    words = catalogue.terms.having(catalogue.space.words(catalogue.terms.values))
    topics = topics_of(words.values, words.offsets, seed)
    names = feature_names(catalogue, Sltb(topics))
    (trainer.folder / TOPICS).write_arrays({"topics": topics})
    (trainer.folder / WIDE_FEATURES).write_json(names)
    _write_rows(trainer, pipeline, "wide", replace(packer, features=names, extra=lambda: model().sltb))
    train, validation = trainer.rows("wide", "train"), trainer.rows("wide", "stacking", "validation")
    for baseline in RANKERS.values():
        if isinstance(baseline, TreeBaseline):
            trees = ranker.fit_trees(
                train, validation, seed, model().ranking.choices.click_model, baseline.columns(names), rounds=500
            )
            (trainer.folder / baseline.file).write(trees)
    networks = [name for name, each in RANKERS.items() if isinstance(each, PaperNetwork)]
    trainer.run([run for name in networks for run in ranker.training_runs(trainer, f"compare/{name}", name, table)])
    return True
