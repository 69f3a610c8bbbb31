"""`rerank` and `score` in a warm session, against their features and forward pass alone, in memory on the same cores.

That side is handed its histories as arrays, and each request's click statistics already counted.
"""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.comparisons import Work, release_of
from benchmarks.pipeline import context
from slatewise.features.ranking.spark.request_batches import BatchFunction, RequestBatch
from slatewise.infra.lake import Lake
from slatewise.infra.releases import Staged
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines
from slatewise.jobs.night.score import score_users
from slatewise.jobs.project import Project
from slatewise.scoring import personal_tables, rerank


def _saved(batch: RequestBatch) -> list[dict]:
    return [{"batch": [pickle.dumps(replace(batch, _labels=None))]}]


def _in_memory(per_batch: BatchFunction, file: Path) -> float:
    torch.set_num_threads(1)
    batches = pickle.loads(file.read_bytes())
    list(per_batch(replace(batches[0], _featurizers={})))
    started = time.perf_counter()
    for batch in batches:
        list(per_batch(batch))
        batch._featurizers.clear()
    return time.perf_counter() - started


def _alone(run: Context, saved: Callable[[], DataFrame], per_batch: BatchFunction, scratch: Path) -> Work:
    with run.caches:
        batches = [pickle.loads(row[0]) for row in saved().toLocalIterator()]
    cores = run.spark.sparkContext.defaultParallelism
    files = [scratch / f"{core}.pickle" for core in range(cores)]
    for core, file in enumerate(files):
        file.write_bytes(pickle.dumps(batches[core::cores]))

    def alone() -> float:
        with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
            return max(pool.map(partial(_in_memory, per_batch), files))

    return alone


def rerank_against_memory(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """`rerank` of every logged search, against the features and the forward pass alone (1 is level)"""
    run, (plan, model) = context(lake), release_of(lake)
    asked = run.read("clean/searches").where("size(results) > 1").withColumnRenamed("search_id", "request_id")
    asked.select("request_id", "user_id", "time", "query", "results").write.parquet(f"{scratch}/asked")
    requests = rerank.requests(asked.withColumns({"file": F.lit(""), "line": F.lit(0), "time": F.unix_micros("time")}))

    def saved() -> DataFrame:
        pipeline = pipelines.open_window(run, plan.start, run.ledger().until, plan.excluded)
        return pipeline.map_requests(requests, plan.first, _saved, "batch binary")

    ours = partial(Project(run.settings).rerank_file, f"{scratch}/asked", f"{scratch}/answered.parquet")
    ours()
    return ours, _alone(run, saved, rerank.Reranker(model, "slate"), scratch)


def score_against_memory(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """`score`'s profiles and slates, against the features and the forward pass alone (1 is level)"""
    run, (plan, model) = context(lake), release_of(lake)
    staged = Staged(Lake(run.settings.model_copy(update={"lake": str(scratch)})), plan.release)

    def ours() -> None:
        with run.caches:
            score_users(run, plan, model, staged)

    def saved() -> DataFrame:
        return personal_tables.map_users(pipelines.open_for(run, plan), model, _saved, "batch binary")

    ours()
    return ours, _alone(run, saved, partial(personal_tables.profiles_and_slates, model, "slate"), scratch)


ALL = (rerank_against_memory, score_against_memory)
