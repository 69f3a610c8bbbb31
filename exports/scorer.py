"""The live ranker and query encoder as ONNX, with the kernel and the tables that they need."""

from __future__ import annotations

import io
import json
import shutil
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise import serving
from slatewise.features import artefacts
from slatewise.features.lexicon import Texts
from slatewise.features.ranking import batches, click_stats
from slatewise.features.ranking.featurizer import Featurizer
from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import Requests
from slatewise.infra.arrays import Arrays
from slatewise.infra.frames import map_columns
from slatewise.infra.plan import Plan
from slatewise.infra.store import pack, unpack
from slatewise.infra.text import key_rows, query_terms, signatures
from slatewise.scoring.release import INDEX, Model
from slatewise.scoring.rerank import SHARED_CROWD
from slatewise.serving import panels, ranking

MOST_COUNTERS = 5_000_000


def without_rare_queries(searches: DataFrame, common: DataFrame) -> DataFrame:
    """A rare query becomes a key that no query has, and that holds no words."""
    marked = searches.join(common.select("query", F.lit(True).alias("common")), "query", "left")
    return marked.withColumn("query", F.when(F.col("common"), F.col("query")).otherwise(" ")).drop("common")


def crowd_snapshot(totals: DataFrame) -> Arrays:
    """The counters with the most clicks and showings, from rows of `counters.TOTALS_SCHEMA`."""
    names = [f"total_{at}" for at in range(click_stats.TOTALS)]

    def columns(batch: pa.RecordBatch) -> dict[str, Any]:
        arrays = unpack(batch["payload"][0].as_py())
        return {"key": arrays["key"], **dict(zip(names, arrays["add"].T, strict=True))}

    rows = map_columns(totals, columns, ", ".join(f"{name} long" for name in ("key", *names)), 1)
    best = (
        rows.orderBy(F.desc(20 * F.col(names[click_stats.CLICKS]) + F.col(names[click_stats.SHOWN])), "key")
        .limit(MOST_COUNTERS)
        .toArrow()
    )
    return {
        "key": best["key"].to_numpy(),
        "add": np.stack([best[name].to_numpy() for name in names], axis=1).astype(np.float32),
    }


class _Positional(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *values: torch.Tensor) -> Any:
        return self.module(dict(zip(self.names, values, strict=True)))


def to_onnx(module: torch.nn.Module, example: Arrays, dynamic: bool = True) -> bytes:
    widest = {"f": np.float32, "i": np.int64, "b": bool}
    values = tuple(torch.from_numpy(value.astype(widest[value.dtype.kind])) for value in example.values())
    axes = {
        name: {
            axis: f"{name}_{axis}"
            for axis in range(min(value.ndim - (value.dtype.kind == "f" and value.ndim > 1 and name != "cosines"), 2))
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
            dynamic_axes=axes if dynamic else None,
            opset_version=17,
            dynamo=False,
        )
    return written.getvalue()


def _trees_to_onnx(text: str) -> bytes:
    import lightgbm
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    # The converter knows no ranking objective; a ranker's score is the same plain sum of leaves.
    booster = lightgbm.Booster(model_str=text.replace("objective=lambdarank", "objective=regression"))
    return bytes(
        convert_lightgbm(
            booster, initial_types=[("features", FloatTensorType([None, booster.num_feature()]))]
        ).SerializeToString()
    )


def _ranking_files(model: Model) -> dict[str, bytes]:
    loaded, folder = model(), model.files.place
    recipe, catalogue = loaded.ranking.recipe, loaded.files.catalogue
    history = History.of(
        [
            {"time": at * 10**10, "query": "a", "results": ["a"], "clicks": [{"doc_id": "a", "time": at * 10**10}]}
            for at in (1, 2, 3)
        ]
    )
    now, zero = np.array([10**11]), np.zeros(1, np.int64)
    request = Requests(zero, now, now, zero, query_terms(["a"]), signatures(["a"]), key_rows([["a", "b", "c"]]))
    lists = Featurizer(history, catalogue)(
        request, np.zeros((len(click_stats.lookups(request)[0]), click_stats.TOTALS))
    )
    files = {name: (folder / name).read() for name in (artefacts.SPACE, artefacts.CATALOGUE)}
    files |= {
        "click_stats.safetensors": model.weights(SHARED_CROWD).read(),
        "ranker.onnx": to_onnx(loaded.module("ranker"), batches.inputs(lists, catalogue)),
    }
    if recipe.trees:
        files["trees.onnx"] = _trees_to_onnx((folder / "trees.txt").read().decode())
    if size := recipe.slate_head:
        files["slate.onnx"] = to_onnx(
            loaded.module("slate"),
            batches.slate_inputs(ranking.heads(lists, ranking.logged(lists), size)[0], catalogue, size),
            False,
        )
    return files


def _entity_files(model: Model) -> dict[str, bytes]:
    loaded = model()
    files = {
        artefacts.ENTITIES: pack(loaded.files.entities.dump()),
        artefacts.KNOWLEDGE: pack(loaded.knowledge.dump()),
        INDEX: model.weights(INDEX).read(),
        "matcher.onnx": to_onnx(loaded.module("matcher"), Texts(["two words"]).encoder_inputs(loaded.panels.buckets)),
    }
    if loaded.panels.ranker:
        recalled, cosines = loaded.panels.candidates(["two words"], 10)
        files["panel.onnx"] = to_onnx(
            loaded.module("panel"), panels.padded(recalled.entities, recalled.features, cosines)
        )
    return files


def write(out: Path, model: Model, plan: Plan, timezone: str) -> None:
    """`model` is the shared one, and has its crowd snapshot."""
    facts: dict[str, Any] = {"release": plan.release, "until": plan.until, "timezone": timezone}
    files: dict[str, bytes] = {}
    if "lists" in plan.versions:
        facts["recipe"] = asdict(model().ranking.recipe)
        files |= _ranking_files(model)
    if plan.entities:
        facts["panel"] = model.panel.model_dump() | {
            "buckets": model().panels.buckets,
            "ranked": bool(model().panels.ranker),
        }
        files |= _entity_files(model)
    shutil.copytree(
        Path(serving.__file__).parent, out / "kernel", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    for name, content in (files | {"scorer.json": json.dumps(facts).encode()}).items():
        (out / name).write_bytes(content)
