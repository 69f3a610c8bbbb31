"""Trains the entity matcher, and then the ranker of recalled entities."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import pyarrow as pa
import torch

from slatewise.features.artefacts import EDGES, Artefacts
from slatewise.features.entities.batches import EntityBatches
from slatewise.features.entities.recall import Recall, feature_names
from slatewise.features.entities.spark import entity_graph
from slatewise.features.entities.statistics import CLICK, DOCUMENT, EntityStatistics
from slatewise.features.lexicon import Texts, row_sums
from slatewise.infra import stream
from slatewise.infra.arrays import Array, Arrays, Ragged, mix, stacked
from slatewise.infra.plan import PARTS
from slatewise.infra.store import pack
from slatewise.infra.text import keys_of
from slatewise.models import files
from slatewise.models.matcher import Matcher, MatcherConfig, PanelConfig, PanelRanker
from slatewise.scoring.entity_tables import QUERIES_AT_ONCE, write_index
from slatewise.scoring.release import Model
from slatewise.serving import panels
from slatewise.training.loop import Schedule
from slatewise.training.ranker import sample
from slatewise.training.trainer import Collate, Trainer, TrainingRun

FOLDS = 5
# A ranker that has seen few distinct queries says little about new ones, so it is held near the order by rule.
RULE_WEIGHT, ENOUGH_QUERIES = 3, 1000
FEW_QUERIES, FEW_ENTITIES = 20_000, 50_000
MOST_QUERIES, ROW_QUERIES, LEAST_TO_TRAIN = 12_000, 8, 60


@dataclass(frozen=True)
class MatcherBatches:
    """Makes the matcher's collate function in each training process."""

    files: Artefacts
    buckets: int
    frequency: Array
    seed: int

    def __call__(self) -> Collate:
        return EntityBatches(self.files().entities, self.buckets, self.frequency, self.seed)


def matcher_runs(trainer: Trainer, name: str, encoder: str) -> list[TrainingRun]:
    artefacts, plan, buckets = trainer.model().files, trainer.plan, trainer.plan.facts.buckets

    def network() -> Matcher:
        matcher = Matcher(MatcherConfig(plan.entities, buckets, trainer.settings.matcher.dim, encoder))
        if earlier := trainer.inherited(f"{name}.safetensors"):
            old, old_rows = (
                files.load(earlier.read()).state_dict(),
                Artefacts(trainer.lake / f"models/{plan.warm_from}")().entity_rows,
            )
            rows = torch.tensor([old_rows.get(entity, -1) for entity in artefacts().entities.ids])
            ids = torch.where((rows >= 0)[:, None], old["ids.weight"][rows], matcher.ids.weight.detach())
            matcher.load_state_dict(old | {"ids.weight": ids})
        return matcher

    streams = (
        trainer.rows("matches", "train"),
        trainer.rows("matches", "stacking", "validation"),
        trainer.rows("matches", *PARTS[1:]),
    )

    def collate_for(rows: stream.Stream) -> MatcherBatches:
        """Count each entity's pairs in these rows, since in-batch negatives are drawn by those frequencies."""
        frequency = np.zeros(plan.entities)
        for some in rows.batches(100_000, lambda packs: {"entity": np.concatenate([p["entity"] for p in packs])}):
            frequency += np.bincount(some["entity"], minlength=plan.entities)
        return MatcherBatches(artefacts, buckets, frequency, trainer.settings.seed)

    schedule = Schedule(
        min(trainer.settings.train.epochs, 3), rate=1e-3, table_rate=0.1, patience=1 if len(streams[0]) > 50_000 else 6
    )
    first, last = trainer.training_runs(name, network, streams, collate_for(streams[0]), (64, 512), schedule)
    return [first, replace(last, collate=collate_for(streams[2]))]


@dataclass(frozen=True)
class Replay:
    """A replay of the log: recall from the periods before `cut`, less one fold of queries, to predict `parts`."""

    cut: int
    parts: tuple[int, ...]
    fold: int | None = None
    share: tuple[int, int] = (0, 1)  # which of how many slices of the queries


def replays(queries: int, entities: int, cores: int, warm: bool) -> list[Replay]:
    """Return the replays that make the panel ranker's rows: at several cuts, and with few queries, each as if new."""
    natural = [Replay(1, (1, 2, 3), share=(at, cores)) for at in range(cores)]
    if warm or queries >= FEW_QUERIES or entities >= FEW_ENTITIES:
        return natural + [Replay(cut, (cut,)) for cut in (0, -1) if not warm]
    return natural + [
        Replay(cut, (cut,), fold)
        for cut, fold in product(range(-2, 3), (None, *range(FOLDS)))
        if fold is not None or cut < 1
    ]


def graphs(statistics: EntityStatistics, edges: Arrays, seed: int) -> Callable[[int], EntityStatistics]:
    """Return a function from a cut to the entity statistics with the graph as it was then.

    A later graph would hold the clicks that are to be predicted.
    """

    @cache
    def before(part: int) -> EntityStatistics:
        return replace(statistics, **entity_graph.graph_before(edges, part, len(statistics.entities), seed))  # type: ignore[arg-type]

    # Cuts with no edge between them share a graph.
    return lambda cut: before(int(later.min())) if len(later := edges["part"][edges["part"] >= cut]) else statistics


def _rows(model: Model, replay: Replay, statistics: EntityStatistics, names: list[str]) -> Iterator[dict[str, object]]:
    """Yield the panel ranker's training rows for one replay."""
    part, fold = statistics.pairs["part"], keys_of(statistics.queries)[statistics.pairs["query"]] % FOLDS
    recalled_from = statistics.where((part < replay.cut) & (fold != replay.fold))
    # The matcher has learned from the train period, so its cosine is out of sample only on later clicks.
    out_of_sample = replay.cut == 1 and replay.fold is None
    recall = Recall(recalled_from, model.files().meanings)
    finder = model().unranked_panels(recall, names) if out_of_sample else None
    for target in replay.parts:
        targets = statistics.where(
            (part == target)
            & np.isin(statistics.pairs["kind"], (CLICK, DOCUMENT))
            & ((replay.fold is None) | (fold == replay.fold))
        )
        clicks, draws = (
            targets.matrix("weight", CLICK, DOCUMENT),
            mix(keys_of(targets.queries), 100 * replay.cut + target),
        )
        chosen = np.argsort(draws)[:MOST_QUERIES][replay.share[0] :: replay.share[1]]
        for rows in (chosen[at : at + QUERIES_AT_ONCE] for at in range(0, len(chosen), QUERIES_AT_ONCE)):
            queries = [targets.queries[row] for row in rows]
            if finder:
                recalled, cosines = finder.candidates(queries, panels.LEAST_RECALLED)
            else:
                recalled = recall(queries, Texts(queries), np.full((len(rows), 1), -1), panels.LEAST_RECALLED, names)
                cosines = np.zeros(len(recalled.features), np.float32)
            entities, people = recalled.entities, row_sums(clicks[rows])
            # A query that is only treated as new counts for less, and its popularity for little: new ones are rare.
            weight = np.minimum(np.sqrt(people), 10) if replay.fold is None else 0.3 * people**0.2
            gains = (
                np.asarray(clicks[rows[entities.owner], entities.values]).ravel() * (weight / people)[entities.owner]
            )
            useful = np.flatnonzero(entities.sum(gains) > 0)
            for some in (useful[at : at + ROW_QUERIES] for at in range(0, len(useful), ROW_QUERIES)):
                at = entities.having(np.arange(len(gains))).take(some)
                arrays = {
                    **at.having(gains[at.values].astype(np.float32)).dump("gains"),
                    "features": recalled.features[at.values],
                    "cosines": cosines[at.values],
                }
                yield {
                    "part": PARTS[max(target, 1)],
                    "size": len(some),
                    "draw": int(mix(draws[rows[some]], 1)[0]),
                    "payload": pack(arrays),
                }


def _panel_batches(packs: list[Arrays]) -> Arrays:
    joined = stacked(packs)
    gains = Ragged.load(joined, "gains")
    return panels.padded(gains, joined["features"], joined["cosines"]) | {
        "gains": gains.padded(int(gains.lengths.max()))
    }


def train_entities(trainer: Trainer) -> None:
    plan, settings = trainer.plan, trainer.settings
    trainer.run(matcher_runs(trainer, "matcher", settings.matcher.encoder))
    model = trainer.model(judged=True)
    write_index(trainer.spark, model, settings.matcher.exact_below, settings.seed)
    earlier, cores = trainer.inherited("panel.safetensors"), trainer.spark.sparkContext.defaultParallelism
    work = replays(len(model.files().statistics.queries), plan.entities, cores, bool(earlier))
    edges, names = (
        trainer.lake / EDGES,
        files.load(earlier.read()).config.names if earlier else feature_names(model.files().meanings),
    )

    def make_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        statistics_at = graphs(model.files().statistics, edges.read_arrays(), settings.seed)
        for task in (task for batch in batches for task in batch["id"].to_pylist()):
            for each in work[task::cores]:
                yield pa.RecordBatch.from_pylist(list(_rows(model, each, statistics_at(each.cut), names)), stream.ARROW)

    rows = trainer.spark.range(cores, numPartitions=cores).mapInArrow(make_rows, stream.SCHEMA)
    plan.versions["panels"] = stream.write(trainer.lake.table("features/panels"), rows, settings.train.processes)
    streams = (
        trainer.rows("panels", "stacking"),
        trainer.rows("panels", "validation"),
        trainer.rows("panels", "validation", "test"),
    )
    if not earlier and (len(streams[0]) < LEAST_TO_TRAIN or not len(streams[1])):
        plan.notes["entity ranker"] = (
            "Too few entity clicks to learn from, so entities are ranked by rule: own clicks, then words, then"
            " popularity."
        )
        plan.facts.fell_back = True
        return

    def network() -> PanelRanker:
        if earlier:
            return files.load(earlier.read())
        features = torch.from_numpy(sample(streams[0], 3000, ("features",))["features"])
        rule_weight = RULE_WEIGHT * max(0, 1 - len(model.files().statistics.queries) / ENOUGH_QUERIES)
        ranker = PanelRanker(PanelConfig(len(names), names=names, rule_weight=rule_weight))
        ranker.standardise.calibrate(features)
        return ranker

    schedule = Schedule(settings.train.epochs, rate=4e-3, weight_decay=0.05, patience=2)
    trainer.run(trainer.training_runs("panel", network, streams, lambda: _panel_batches, (16, 64), schedule))
