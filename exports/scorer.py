"""The live ranker and query encoder as ONNX, with the feature code and the tables that they need."""

from __future__ import annotations

import io
import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from slatewise.exports import serving_code
from slatewise.features import artefacts
from slatewise.features.lexicon import Texts
from slatewise.features.ranking import batches, click_stats
from slatewise.features.ranking.featurizer import Featurizer
from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import Requests
from slatewise.infra.arrays import Arrays
from slatewise.infra.plan import Plan
from slatewise.infra.store import pack
from slatewise.scoring.release import INDEX, ITEMS, RULES, Model
from slatewise.serving import panels, ranking, signals
from slatewise.serving.scorer import FACTS


class _Positional(torch.nn.Module):
    """A wrapper that takes a module's dict of inputs as positional arguments, for the ONNX exporter."""

    def __init__(self, module: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *values: torch.Tensor) -> Any:
        return self.module(dict(zip(self.names, values, strict=True)))


def to_onnx(module: torch.nn.Module, example: Arrays, dynamic: int = 2) -> bytes:
    """Trace a module. Up to this many leading axes of each input may be of any size."""
    widest = {"f": np.float32, "i": np.int64, "b": bool}
    values = tuple(torch.from_numpy(value.astype(widest[value.dtype.kind])) for value in example.values())
    axes = {
        name: {
            axis: f"{name}_{axis}"
            for axis in range(
                min(value.ndim - (value.dtype.kind == "f" and value.ndim > 1 and name != "cosines"), dynamic)
            )
        }
        for name, value in example.items()
    }
    written: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wrapped = _Positional(module.cpu(), list(example)).eval()
        torch.onnx.export(
            wrapped,
            values,
            written,
            input_names=list(example),
            output_names=["out"],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    return written.getvalue()


def _trees_to_onnx(text: str) -> bytes:
    import lightgbm
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    # Whatever the objective, the score that is wanted is the plain sum of leaves.
    booster = lightgbm.Booster(model_str=re.sub("(?m)^objective=.*", "objective=regression", text))
    return bytes(
        convert_lightgbm(
            booster, initial_types=[("features", FloatTensorType([None, booster.num_feature()]))]
        ).SerializeToString()
    )


def _ranking_files(model: Model) -> dict[str, bytes]:
    loaded, folder = model(), model.files.place
    choices, catalogue = loaded.ranking.choices, loaded.files.catalogue
    history = History.of(
        [
            {"time": at * 10**10, "query": "a", "results": ["a"], "clicks": [{"doc_id": "a", "time": at * 10**10}]}
            for at in (1, 2, 3)
        ]
    )
    request = Requests.single("a", ["a", "b", "c"], 10**11)
    totals = np.zeros((len(click_stats.lookups(request)[0]), click_stats.TOTALS))
    lists = Featurizer(history, catalogue)(request, totals, choices.features)
    files = {name: (folder / name).read() for name in (artefacts.SPACE, artefacts.CATALOGUE)}
    files |= {
        RULES: pack(loaded.rules.dump()),
        "ranker.onnx": to_onnx(loaded.module("ranker"), batches.inputs(lists, catalogue)),
    }
    for name in (*["trees"] * ("trees" in choices.blend), *choices.sales):
        files[f"{name}.onnx"] = _trees_to_onnx((folder / f"{name}.txt").read().decode())
    if choices.ranks_by_items:
        example = {"steps": np.ones((2, 3, loaded.items.vectors.shape[1])), "lengths": np.array([3, 2])}
        files |= {ITEMS: model.weights(ITEMS).read(), "sequence.onnx": to_onnx(loaded.module("sequence"), example)}
    if size := choices.slate_head:
        files["slate.onnx"] = to_onnx(
            loaded.module("slate"),
            batches.slate_inputs(ranking.heads(lists, signals.logged(lists), size)[0], catalogue, size),
            dynamic=1,
        )
    return files


def _entity_files(model: Model) -> dict[str, bytes]:
    loaded = model()
    files = {
        artefacts.ENTITIES: pack(loaded.files.entities.dump()),
        artefacts.ENTITY_STATISTICS: pack(loaded.statistics.dump()),
        INDEX: model.weights(INDEX).read(),
        "matcher.onnx": to_onnx(loaded.module("matcher"), Texts(["two words"]).encoder_inputs(loaded.panels.buckets)),
    }
    if loaded.statistics.encodings:
        optional = (model.files.place / name for name in (artefacts.ENCODER, artefacts.MEANING_INDEX))
        files |= {file.name: file.read() for file in optional if file.exists()}
    if loaded.panels.ranker:
        recalled, cosines = loaded.panels.candidates(["two words"], 10)
        files["panel.onnx"] = to_onnx(
            loaded.module("panel"), panels.padded(recalled.entities, recalled.features, cosines)
        )
    return files


def write(out: Path, model: Model, plan: Plan, click_stats: bytes | None, of_site: dict[str, Any]) -> None:
    """Write the scorer's files. `model` must be the shared one. `of_site` has the facts that are not the release's."""
    facts: dict[str, Any] = {
        "release": plan.release,
        "until": plan.until,
        **of_site,
        **plan.facts.requests.model_dump(),
    }
    files: dict[str, bytes] = {}
    if click_stats:
        facts["recipe"] = model().ranking.choices.dump()
        files |= _ranking_files(model) | {"click_stats.safetensors": click_stats}
    if plan.entities:
        facts["panel"] = model.panel.model_dump() | {
            "buckets": model().panels.buckets,
            "ranked": bool(model().panels.ranker),
            "features": model().panels.features,
            "rule_weight": model().panels.rule_weight,
        }
        files |= _entity_files(model)
    serving_code.copy(out / "kernel")
    texts = {
        FACTS: json.dumps(facts | {"files": list(files)}),
        "requirements.txt": serving_code.REQUIREMENTS,
        "Dockerfile": serving_code.DOCKERFILE,
    }
    for name, content in (files | {name: text.encode() for name, text in texts.items()}).items():
        (out / name).write_bytes(content)
