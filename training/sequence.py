"""Trains the next-item model, and counts the item graph, from the same windows of interactions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_matrix

from slatewise.features.artefacts import Artefacts
from slatewise.features.ranking import item_graph
from slatewise.features.ranking.interactions import LATEST
from slatewise.features.ranking.item_batches import ItemBatches, content_of, is_target
from slatewise.features.ranking.item_graph import ItemGraph
from slatewise.features.ranking.items import TEMPERATURE, Items
from slatewise.features.ranking.spark.sequence_rows import LEAST_TO_TRAIN
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, among, mix, stacked
from slatewise.infra.plan import PARTS
from slatewise.infra.stream import Stream
from slatewise.models import files
from slatewise.models.next_item import NextItem, NextItemConfig
from slatewise.scoring.release import ITEMS, runner
from slatewise.training.loop import Schedule
from slatewise.training.trainer import Trainer

LEAST_PEOPLE = 2  # for an item to get a vector of its own, and a place in the graph
KNOWN = "sequence_items.safetensors"  # what the next night needs in order to go on: a `Known`
AT_ONCE = 100_000


@dataclass(frozen=True)
class Known:
    """The items that have an id, with their interactions so far, and the key of each row of the model's table."""

    ids: Array
    counts: Array
    pieces: Array

    def after(self, rows: Stream, most: int) -> Known:
        """Count these rows' interactions too. Items keep their numbers, and the commonest new ones are added."""

        def once_each(packs: list[Arrays]) -> Arrays:
            docs = Ragged.load(windows := stacked(packs), "docs")
            counted = is_target(windows) | ((docs.place == 0) & (windows["read"][docs.owner] == 1))
            return {"keys": docs.values[counted], "people": windows["person"][docs.owner[counted]]}

        found = stacked([dict.fromkeys(("keys", "people"), self.ids[:0]), *rows.batches(AT_ONCE, once_each)])
        seen = found["keys"]
        firsts = seen[np.unique(mix(seen, found["people"]), return_index=True)[1]]
        keys, people = np.unique(firsts[~among(firsts, self.ids)], return_counts=True)
        order = np.argsort(-people, kind="stable")[: np.count_nonzero(people >= LEAST_PEOPLE)]
        ids = np.append(self.ids, keys[order[: max(most - len(self.ids), 0)]])
        counts = np.bincount(IdMap(ids)(seen), minlength=len(ids) + 1)[1:]
        counts[: len(self.counts)] += self.counts
        return Known(ids, counts, np.append(self.pieces, ids[len(self.ids) :]))

    def with_content(self, content: Array, most: int) -> Known:
        """Add rows for the commonest of these words and categories, up to `most` in all."""
        keys, counts = np.unique(content[~among(content, self.pieces)], return_counts=True)
        room = max(most - (len(self.pieces) - len(self.ids)), 0)
        return replace(self, pieces=np.append(self.pieces, keys[np.argsort(-counts, kind="stable")[:room]]))


@dataclass(frozen=True)
class SequenceBatches:
    """Makes the next-item model's collate function in each training process."""

    files: Artefacts
    known: Known

    def __call__(self) -> ItemBatches:
        return ItemBatches(self.files().catalogue, IdMap(self.known.pieces), self.known.ids, self.known.counts)


def _edges(rows: Stream, ids: Array) -> Iterator[csr_matrix]:
    items = IdMap(ids)
    for windows in rows.batches(AT_ONCE, stacked):
        docs = Ragged.load(windows, "docs")
        yield item_graph.edges(docs.having(items(docs.values)), is_target(windows), len(items))


def items_of(model: NextItem, inputs: ItemBatches, graph: ItemGraph) -> Items:
    """Embed every item."""
    parts = [inputs.items(rows) for rows in np.array_split(np.arange(len(inputs.rows)), len(inputs.rows) // 8192 + 1)]
    vectors = np.vstack([runner(model, model.items)(part).astype(np.float16) for part in parts])
    bias = np.concatenate([part["log_counts"] for part in parts]) * np.float32(model.popularity.item() * TEMPERATURE)
    return Items(inputs.rows, vectors, bias, graph)


def train_sequence(trainer: Trainer) -> bool:
    """Store the model and its items, as judged and as shipped. Return whether there was enough to learn from."""
    if "sequences" not in trainer.plan.versions:
        return False
    settings, artefacts, earlier = trainer.settings, trainer.model().files, trainer.inherited("sequence.safetensors")
    rows_of = partial(trainer.rows, "sequences")
    streams = rows_of("train"), rows_of("stacking", "validation"), rows_of(*PARTS[1:])
    known, graph = Known(*np.zeros((3, 0), np.int64)), ItemGraph.empty()
    if earlier and (stored := trainer.inherited(KNOWN)) and (items := trainer.inherited(ITEMS)):
        known, graph = Known(**stored.read_arrays()), Items.load(items.read_arrays()).graph
    known = known.with_content(content := content_of(artefacts().catalogue).values, settings.vectors.max_words)
    # The weights that are judged must not know which items the held-out periods hold.
    judged = known.after(streams[0], settings.vectors.max_ids)
    shipped = judged.after(streams[2], settings.vectors.max_ids)
    if not earlier and (len(streams[0]) < LEAST_TO_TRAIN or not len(streams[1]) or len(judged.ids) < 2):
        return False

    def network() -> NextItem:
        options = settings.sequence
        model = NextItem(NextItemConfig(len(shipped.pieces) + 1, LATEST, TEMPERATURE, options.dim, options.encoder))
        spread = torch.from_numpy(np.where(among(shipped.pieces, content), 0.1, 0.02))
        model.pieces.weight.data[1:].normal_().mul_(spread[:, None])
        if earlier:
            ours = model.state_dict()
            for name, old in files.load(earlier.read()).state_dict().items():
                (ours[name][: len(old)] if name.startswith("pieces.") else ours[name]).copy_(old)
        return model

    inputs = [SequenceBatches(artefacts, each) for each in (judged, shipped)]
    schedule = Schedule(settings.train.epochs, rate=3e-3, table_rate=0.1, patience=1)
    first, last = trainer.training_runs("sequence", network, streams, inputs[0], (128, 1024), schedule)
    trainer.run([first, replace(last, collate=inputs[1])])
    for is_judged, rows, each in ((True, streams[0], inputs[0]), (False, streams[2], inputs[1])):
        model, ids = trainer.model(is_judged), each.known.ids
        graph = graph.adding(_edges(rows, ids), len(ids) + 1)
        found = items_of(files.load(model.weights("sequence").read()), each(), graph)
        model.weights(ITEMS).write_arrays(found.dump())
    (trainer.folder / KNOWN).write_arrays(vars(shipped))
    return True
