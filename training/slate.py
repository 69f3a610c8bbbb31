"""Trains Seq2Slate to place, at each step, the result that the list-aware click model expects most of."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from slatewise.features.artefacts import Artefacts
from slatewise.features.ranking import batches, overlap
from slatewise.infra import stream
from slatewise.infra.arrays import Arrays, Ragged, largest, offsets_of, stacked
from slatewise.infra.frames import map_columns
from slatewise.infra.plan import PARTS
from slatewise.infra.store import pack, unpack
from slatewise.models import files
from slatewise.models.seq2slate import Seq2Slate, SlateConfig
from slatewise.scoring.release import RANKING_CHOICES, Model
from slatewise.serving import ranking
from slatewise.serving.click_model import ClickModel
from slatewise.serving.ranking import RankingChoices
from slatewise.training.choices import LEAST_CLEAR, Validation
from slatewise.training.loop import Schedule
from slatewise.training.ranker import MOST_TO_VALIDATE, sample
from slatewise.training.trainer import Collate, Trainer

MOST_TO_TRAIN, LEAST_TO_DECIDE_AGAIN = 20_000, 2000


@dataclass(frozen=True)
class SlateBatches:
    """Makes Seq2Slate's collate function in each training process."""

    files: Artefacts
    click_model: ClickModel

    def __call__(self) -> Collate:
        def collate(packs: list[Arrays]) -> Arrays:
            heads = stacked(packs)
            inputs = batches.slate_inputs(heads, self.files().catalogue, width := int(heads["docs_lengths"].max()))
            appeal = Ragged.load(heads, "docs").having(heads["appeal"]).padded(width)
            return inputs | {
                "gains": appeal,
                "discount": self.click_model.discount(inputs["overlap"]).astype(np.float32),
            }

        return collate


def _heads(model: Model, size: int, rows: pa.RecordBatch) -> dict[str, Any]:
    """Rewrite rows of `features/lists` as each list's top `size` in the personal order, with their appeal."""
    lists, stages = batches.join([unpack(payload) for payload in rows["payload"].to_pylist()]), model().ranking
    docs, blend = Ragged.load(lists, "docs"), stages.blend(lists)
    heads, at = ranking.heads(lists, stages.personal(lists, blend), size)
    log_appeal = stages.choices.click_model.log_appeal(blend, overlap.others(docs, stages.catalogue))
    log_appeal = (log_appeal + stages.worth(lists))[at.values]
    appeal = np.exp(log_appeal - largest(at.owner, log_appeal, len(at), -np.inf)[at.owner])
    heads["appeal"] = (appeal * (at.lengths / at.sum(appeal))[at.owner]).astype(np.float32)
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
    """Train Seq2Slate where results affect each other's clicks, and use it if it clearly helps on validation."""
    plan, options, earlier = trainer.plan, trainer.settings.slate, trainer.inherited("slate.safetensors")
    held_out = trainer.rows("lists", "stacking", "validation")
    if not choices.click_model.interaction:
        if choices.blend:
            plan.notes["slate"] = "Similar results do not affect each other's clicks here, so Seq2Slate is not needed."
        return
    if not len(held_out) or not len(trainer.rows("lists", "train")):
        plan.notes["slate"] = "Too little to learn from, so the slate stage passes its input through."
        (trainer.folder / RANKING_CHOICES).write_json(replace(choices, slate_head=0).dump())
        return
    model, size = trainer.model(judged=True), options.head
    share = F.when(F.col("part") == "train", MOST_TO_TRAIN / len(trainer.rows("lists", "train"))).otherwise(
        MOST_TO_TRAIN / 4 / len(held_out)
    )
    rows = trainer.lake.table("features/lists").read(trainer.spark, plan.versions["lists"])
    drawn = rows.where(F.col("part").isin(*PARTS) & (F.pmod("draw", F.lit(1 << 20)) < share * (1 << 20)))
    heads = map_columns(drawn, lambda batch: _heads(model, size, batch), stream.SCHEMA, 128)
    plan.versions["heads"] = stream.write(trainer.lake.table("features/heads"), heads, trainer.settings.train.processes)

    def network() -> Seq2Slate:
        chosen = options.model_dump(include={"encoder", "decoder", "loss", "policy", "first_steps", "beam"})
        config = SlateConfig(3, items=model.files().space.dim, from_encoder_state=True, **chosen)
        return files.load(earlier.read()) if earlier else Seq2Slate(config)

    streams = (
        trainer.rows("heads", "train"),
        trainer.rows("heads", "stacking", "validation"),
        trainer.rows("heads", "stacking", "validation", "test"),
    )
    collate, schedule = SlateBatches(model.files, choices.click_model), Schedule(4, rate=1e-2, weight_decay=0.1)
    trainer.run(trainer.training_runs("slate", network, streams, collate, (32, 256), schedule))

    lists, stages = sample(held_out, MOST_TO_VALIDATE), trainer.model(judged=True)().ranking
    personal = stages.personal(lists)
    slates = ranking.slate_scores(lists, personal, stages.catalogue, stages.networks("slate"), size)
    gain, error = Validation.of(lists, stages).gain(slates, personal)
    plan.facts.slate_gain = gain
    if not earlier or len(held_out) >= LEAST_TO_DECIDE_AGAIN:
        choices = replace(choices, slate_head=size if gain > (0 if choices.slate_head else LEAST_CLEAR * error) else 0)
    if not choices.slate_head:
        plan.notes["slate"] = "Seq2Slate did not clearly help on validation, so it passes its input through."
    (trainer.folder / RANKING_CHOICES).write_json(choices.dump())
