"""Trains Seq2Slate on the personal ranker's out-of-sample order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from slatewise.evaluation.metrics import average_precision
from slatewise.features.artefacts import Artefacts
from slatewise.features.ranking import batches
from slatewise.infra import stream
from slatewise.infra.arrays import Arrays, Ragged, offsets_of, stacked
from slatewise.infra.frames import map_columns
from slatewise.infra.store import pack, unpack
from slatewise.models import files
from slatewise.models.seq2slate import Seq2Slate, SlateConfig
from slatewise.scoring.release import RANKING_CHOICES, Model
from slatewise.serving import ranking
from slatewise.serving.ranking import RankingChoices
from slatewise.training.loop import Schedule
from slatewise.training.ranker import MOST_TO_VALIDATE, weighted
from slatewise.training.trainer import Collate, Trainer, gain_and_error

LEAST_TO_TRAIN, LEAST_TO_DECIDE_AGAIN = 100, 2000


@dataclass(frozen=True)
class SlateBatches:
    """Makes Seq2Slate's collate function in each training process."""

    files: Artefacts
    propensity: tuple[float, ...]

    def inputs(self, packs: list[Arrays]) -> Arrays:
        heads = stacked(packs)
        return batches.slate_inputs(heads, self.files().catalogue, int(heads["docs_lengths"].max()))

    def __call__(self) -> Collate:
        return lambda packs: weighted(self.inputs(packs), self.propensity)


def _heads(model: Model, size: int, rows: pa.RecordBatch) -> dict[str, Any]:
    """Rewrite rows of `features/lists` as the top `size` of each list, in the personal ranker's order."""
    lists = batches.join([unpack(payload) for payload in rows["payload"].to_pylist()])
    heads, at = ranking.heads(lists, model().ranking.personal(lists), size)
    ends = offsets_of(rows["size"].to_numpy())
    payloads = [
        pack(
            {
                name: values[a:b] if name == "docs_lengths" else values[at.offsets[a] : at.offsets[b]]
                for name, values in heads.items()
            }
        )
        for a, b in zip(ends, ends[1:], strict=False)
    ]
    return {name: rows[name] for name in ("part", "size", "draw")} | {"payload": payloads}


def train_slate(trainer: Trainer, choices: RankingChoices) -> None:
    plan, options, earlier = trainer.plan, trainer.settings.slate, trainer.inherited("slate.safetensors")
    if len(trainer.rows("lists", "stacking")) < (1 if earlier else LEAST_TO_TRAIN) or not len(
        trainer.rows("lists", "validation")
    ):
        plan.notes["slate"] = "Too little to learn from, so the slate stage passes its input through."
        (trainer.folder / RANKING_CHOICES).write_json(replace(choices, slate_head=0).dump())
        return
    model, size = trainer.model(judged=True), options.head
    held_out = (
        trainer.lake.table("features/lists").read(trainer.spark, plan.versions["lists"]).where(F.col("part") != "train")
    )
    heads = map_columns(held_out, lambda rows: _heads(model, size, rows), stream.SCHEMA, 128)
    plan.versions["heads"] = stream.write(trainer.lake.table("features/heads"), heads, trainer.settings.train.processes)

    def network() -> Seq2Slate:
        config = SlateConfig(
            3, **options.model_dump(include={"encoder", "decoder", "loss", "policy", "first_steps", "beam"})
        )
        return files.load(earlier.read()) if earlier else Seq2Slate(config)

    # The base scores already say how much of position bias to keep, so only the rest is weighted away.
    collate = SlateBatches(
        model.files, tuple(np.power(choices.propensity, 1 - choices.prior)) if choices.ranker == "personal" else (1.0,)
    )
    streams = (
        trainer.rows("heads", "stacking"),
        trainer.rows("heads", "validation"),
        trainer.rows("heads", "validation", "test"),
    )
    trainer.run(
        trainer.training_runs(
            "slate", network, streams, collate, (32, 256), Schedule(4, rate=1e-2, weight_decay=0.1, patience=3)
        )
    )

    before, after = [], []
    for inputs in islice(streams[1].batches(1000, collate.inputs), MOST_TO_VALIDATE // 1000):
        mask, order = inputs["mask"], trainer.model(judged=True)().network("slate")(inputs)
        docs = Ragged(inputs["labels"][mask] > 0, offsets_of(mask.sum(axis=1)))
        before.append(average_precision(docs, docs.place, docs.values))
        after.append(average_precision(docs, np.argsort(order, axis=1)[mask], docs.values))
    gain, error = gain_and_error(*(np.nan_to_num(np.concatenate(each)) for each in (after, before)))
    plan.facts.slate_gain = gain
    if not earlier or len(streams[1]) >= LEAST_TO_DECIDE_AGAIN:
        choices = replace(choices, slate_head=size if gain > (0 if choices.slate_head else 2 * error) else 0)
    if not choices.slate_head:
        plan.notes["slate"] = "Seq2Slate did not clearly help on validation, so it passes its input through."
    (trainer.folder / RANKING_CHOICES).write_json(choices.dump())
