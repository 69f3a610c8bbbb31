"""Comparisons that run on Spark. Each works in a warm session, so start-up counts for neither side."""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from pyspark.sql import Window
from pyspark.sql import functions as F

from benchmarks.comparisons import Work, release_of
from features import activity, examples
from features.kernel import crowd
from features.kernel.history import History as Searches
from features.kernel.lists import Featurizer
from features.kernel.text import key_rows, signatures
from features.kernel.view import Requests
from features.pieces import Piece
from infra import stream
from infra.launch import launch
from infra.settings import Settings
from infra.store import pack
from jobs.context import Context
from jobs.history import History
from jobs.serve import rerank_file
from scoring import rerank
from scoring.training import ranker
from scoring.training.lessons import School, teach

FEATURIZED = 20_000


def _context(lake: Path) -> Context:
    return Context(Settings(lake=str(lake), logs=[{"format": "searches", "path": "unused"}]))


def featurize_against_sql(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """The features of the log's first days, against Spark SQL with windows and a Python UDF for each user"""
    run, (plan, model) = _context(lake), release_of(lake)
    times = run.read("clean/searches").select(F.unix_micros("time").alias("time"))
    until = times.orderBy("time").limit(FEATURIZED).agg(F.max("time")).collect()[0][0]
    history = History(run, plan.start, until, [])

    def ours() -> None:
        def described(piece: Piece) -> Iterator[dict]:
            yield examples.packed("fit", np.zeros(1, int), [1], [piece.lists(model.files().catalogue)])

        with run.caches:
            requests = activity.as_requests(history.describer.activity().where("size(results) > 0"))
            history.describe(requests, plan.first, described, stream.SCHEMA).write.parquet(f"{scratch}/a", "overwrite")

    def loaded(rows: list) -> tuple[Searches, Requests]:
        searches = [row.asDict(True) for row in rows]
        whole, docs = Searches.of(searches), key_rows(search["results"] for search in searches)
        typed = signatures([search["query"] for search in searches])
        return whole, Requests(whole.user, whole.time, whole.time, whole.query, whole.terms, typed, docs)

    def counted(rows: list) -> list:
        whole, requests = loaded(rows)
        events, (key, asked) = crowd.events(whole), crowd.lookups(requests)
        adds = np.column_stack([events["key"], events["time"], np.full(len(events["key"]), -1), events["add"]])
        asks = np.column_stack([key, requests.time[asked], np.arange(len(key)), np.zeros((len(key), 4), int)])
        return np.vstack([adds, asks]).tolist()

    def features(rows: list, answers: list) -> bytes:
        whole, requests = loaded(rows)
        return pack(Featurizer(whole, model.files().catalogue)(requests, np.array(answers, np.float32)[:, 1:] / 64))

    def peer() -> None:
        clicks = F.filter("clicks", lambda click: click["doc_id"].isNotNull()).alias("clicks")
        searches = F.sort_array(F.collect_list(F.struct("time", "query", "results", clicks))).alias("searches")
        with run.caches:
            users = run.keep(history.describer.activity().where("size(results) > 0").groupBy("user_id").agg(searches))
            rows = users.select("user_id", F.explode(F.udf(counted, "array<array<long>>")("searches")).alias("row"))
            before = Window.partitionBy(F.col("row")[0]).orderBy(F.col("row")[1]).rangeBetween(-(2**63), -1)
            totals = [F.coalesce(F.sum(F.col("row")[at]).over(before), F.lit(0)) for at in range(3, 7)]
            answers = rows.select("user_id", F.array(F.col("row")[2], *totals).alias("answer")).where("answer[0] >= 0")
            gathered = answers.groupBy("user_id").agg(F.sort_array(F.collect_list("answer")).alias("answers"))
            described = users.join(gathered, "user_id").select(F.udf(features, "binary")("searches", "answers"))
            described.toDF("payload").write.parquet(f"{scratch}/b", "overwrite")

    ours()
    return ours, peer


def _in_memory(lake: Path, file: Path) -> float:
    torch.set_num_threads(1)
    pieces, visitor = pickle.loads(file.read_bytes()), rerank.Visitor(release_of(lake)[1], "slate")
    list(visitor(replace(pieces[0], _featurizers={})))
    started = time.perf_counter()
    for piece in pieces:
        list(visitor(piece))
        piece._featurizers.clear()
    return time.perf_counter() - started


def rerank_against_kernel(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """`rerank` of every logged search, against the kernel and the forward pass alone, in memory (1 is level)"""
    run, plan = _context(lake), release_of(lake)[0]
    asked = run.read("clean/searches").where("size(results) > 1").withColumnRenamed("search_id", "request_id")
    asked.select("request_id", "user_id", "time", "query", "results").write.parquet(f"{scratch}/asked")
    requests = rerank.requests(asked.withColumns({"file": F.lit(""), "line": F.lit(0), "time": F.unix_micros("time")}))
    with run.caches:
        history = History(run, plan.start, run.ledger().until, plan.excluded)
        saved = history.describe(
            requests,
            plan.first,
            lambda piece: [{"piece": [pickle.dumps(replace(piece, _labels=None))]}],
            "piece binary",
        )
        pieces = [pickle.loads(row[0]) for row in saved.toLocalIterator()]
    cores = run.spark.sparkContext.defaultParallelism
    files = [scratch / f"{core}.pickle" for core in range(cores)]
    for core, file in enumerate(files):
        file.write_bytes(pickle.dumps(pieces[core::cores]))

    def alone() -> float:
        with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
            return max(pool.map(_in_memory, [lake] * cores, files))

    return lambda: rerank_file(run, f"{scratch}/asked", f"{scratch}/answered.parquet"), alone


def two_processes(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """An epoch of the personal ranker on two processes, against one process with one thread"""
    run, plan = _context(lake), release_of(lake)[0]
    first = ranker.lessons(School(run.spark, run.lake, run.settings, plan), "benchmark", "personal")[0]
    lesson = replace(
        first, valid=None, result=run.place(f"{scratch}/result"), schedule=replace(first.schedule, epochs=1)
    )
    torch.set_num_threads(1)

    def epoch(processes: int) -> Work:
        train = run.settings.train.model_copy(update={"processes": processes})
        return lambda: launch(run.spark, train, teach, [lesson])[lesson.label]["curve"][0]["seconds"]

    return epoch(2), epoch(1)


ALL = (featurize_against_sql, rerank_against_kernel, two_processes)
