"""Comparisons that run on Spark. Each works in a warm session, so start-up counts for neither side."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
from pyspark.sql import Window
from pyspark.sql import functions as F

from benchmarks.comparisons import Work, release_of
from slatewise.features import activity
from slatewise.features.ranking import click_stats
from slatewise.features.ranking.featurizer import Featurizer
from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import Requests
from slatewise.features.ranking.spark import training_rows
from slatewise.features.ranking.spark.request_batches import RequestBatch
from slatewise.infra import stream
from slatewise.infra.launch import launch
from slatewise.infra.settings import Settings
from slatewise.infra.store import pack, unpack
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines
from slatewise.training import ranker
from slatewise.training.trainer import Trainer, TrainingRun, train_in_turn

FEATURIZED = 20_000


def context(lake: Path) -> Context:
    return Context(Settings(lake=str(lake), logs=[{"format": "searches", "path": "unused"}]))


def featurize_against_sql(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """The features of the log's first days, against Spark SQL with windows and a Python UDF for each user"""
    run, (plan, model) = context(lake), release_of(lake)
    times = run.read("clean/searches").select(F.unix_micros("time").alias("time"))
    until = times.orderBy("time").limit(FEATURIZED).agg(F.max("time")).collect()[0][0]
    pipeline = pipelines.open_window(run, plan.start, until, [])

    def ours() -> None:
        def described(request_batch: RequestBatch) -> Iterator[dict]:
            yield training_rows.packed("train", np.zeros(1, int), [1], [request_batch.lists(model.files().catalogue)])

        with run.caches:
            requests = activity.as_requests(pipeline.activity().where("size(results) > 0"))
            pipeline.map_requests(requests, plan.first, described, stream.SCHEMA).write.parquet(
                f"{scratch}/a", "overwrite"
            )

    def loaded(rows: list) -> tuple[History, Requests]:
        searches = [row.asDict(True) for row in rows]
        whole, (queries, results) = (
            History.of(searches),
            ([each[name] for each in searches] for name in ("query", "results")),
        )
        return whole, Requests.of(queries, results, whole.time)

    def counted(rows: list) -> list:
        whole, requests = loaded(rows)
        events, (key, asked) = click_stats.events(whole), click_stats.lookups(requests)
        adds = np.column_stack([events["key"], events["time"], np.full(len(events["key"]), -1), events["add"]])
        asks = np.column_stack([key, requests.time[asked], np.arange(len(key)), np.zeros((len(key), 4), int)])
        return np.vstack([adds, asks]).tolist()

    def features(rows: list, answers: list) -> bytes:
        whole, requests = loaded(rows)
        return pack(Featurizer(whole, model.files().catalogue)(requests, np.array(answers, np.float32)[:, 1:] / 64))

    def peer() -> None:
        clicks = F.filter("clicks", lambda click: click["doc_id"].isNotNull()).alias("clicks")
        results = F.coalesce("results", F.array()).alias("results")
        searches = F.sort_array(F.collect_list(F.struct("time", "search_key", "query", results, clicks))).alias(
            "searches"
        )
        with run.caches:
            users = run.keep(pipeline.activity().groupBy("user_id").agg(searches))
            rows = users.select("user_id", F.explode(F.udf(counted, "array<array<long>>")("searches")).alias("row"))
            before = Window.partitionBy(F.col("row")[0]).orderBy(F.col("row")[1]).rangeBetween(-(2**63), -1)
            totals = [F.coalesce(F.sum(F.col("row")[at]).over(before), F.lit(0)) for at in range(3, 7)]
            answers = rows.select("user_id", F.array(F.col("row")[2], *totals).alias("answer")).where("answer[0] >= 0")
            gathered = answers.groupBy("user_id").agg(F.sort_array(F.collect_list("answer")).alias("answers"))
            described = users.join(gathered, "user_id").select(F.udf(features, "binary")("searches", "answers"))
            described.toDF("payload").write.parquet(f"{scratch}/b", "overwrite")

    def sums(folder: str) -> np.ndarray:
        payloads = pyarrow.parquet.read_table(scratch / folder)["payload"].to_pylist()
        return sum(np.abs(unpack(payload)["features"]).sum(axis=0, dtype=float) for payload in payloads)

    ours(), peer()
    np.testing.assert_allclose(sums("a"), sums("b"), rtol=1e-4, err_msg="The two sides made different features")
    return ours, peer


def _epoch(lake: Path, scratch: Path) -> tuple[Context, TrainingRun]:
    run, plan = context(lake), release_of(lake)[0]
    first = ranker.training_runs(Trainer(run.spark, run.lake, run.settings, plan), "benchmark", "personal")[0]
    torch.set_num_threads(1)
    schedule = replace(first.schedule, epochs=2)
    return run, replace(first, validation=None, result=run.place(f"{scratch}/result"), schedule=schedule)


def _launched(run: Context, training_run: TrainingRun, processes: int) -> Work:
    train = run.settings.train.model_copy(update={"processes": processes})
    return lambda: launch(run.spark, train, train_in_turn, [training_run])[training_run.label]["curve"][-1]["seconds"]


def two_processes(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """A second epoch of the personal ranker on two processes, against one process with one thread"""
    run, training_run = _epoch(lake, scratch)
    return _launched(run, training_run, 2), _launched(run, training_run, 1)


def _unheard(training_run: TrainingRun) -> float:
    torch.set_num_threads(1)
    return train_in_turn(torch.device("cpu"), [training_run])[training_run.label]["curve"][-1]["seconds"]


def two_processes_against_silence(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """The same two processes, against two that never talk: the most that these cores allow (1 is level)"""
    run, training_run = _epoch(lake, scratch)

    def apart() -> float:
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            return max(pool.map(_unheard, [training_run] * 2)) / 2

    return _launched(run, training_run, 2), apart


ALL = (featurize_against_sql, two_processes, two_processes_against_silence)
