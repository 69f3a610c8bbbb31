"""The rows of `user_profiles`, `slates` and `document_vectors`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.features.activity import CleanLog
from slatewise.features.ranking import batches
from slatewise.features.ranking.history import History
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.spark.request_batches import BatchFunction, RequestBatch
from slatewise.features.ranking.spark.slate_requests import slate_requests
from slatewise.infra.arrays import Array, Ragged, largest, offsets_of
from slatewise.infra.clock import DAY
from slatewise.infra.frames import column_or_nulls, map_columns
from slatewise.infra.schemas import TABLES
from slatewise.infra.store import pack
from slatewise.scoring import boosts, published_vectors, slates
from slatewise.scoring.candidates import Candidates, as_lists
from slatewise.scoring.release import RANKING_CHOICES, Model
from slatewise.serving.ranking import RankingChoices

TOP_TERMS = 8
SCHEMA = ", ".join(
    f"{name} {kind}" for name, (kind, _) in (TABLES["user_profiles"].columns | TABLES["slates"].columns).items()
)
SCHEMA += f", {slates.COLUMNS}, {boosts.COLUMNS}"


def profile_requests(pipeline: FeaturePipeline) -> DataFrame:
    """Return one request for each user's profile. Its null query tells it apart from a slate's request."""
    tables, until = (pipeline.searches, pipeline.log.views, pipeline.attributes.users), pipeline.window.until
    users = reduce(DataFrame.union, (rows.select("user_id") for rows in tables if rows is not None))
    users = users.where("user_id is not null").distinct()
    constants = {
        "time": F.lit(until + DAY // 2),
        "cutoff": F.lit(until),
        "query": F.lit(None).cast("string"),
        "results": F.array(F.lit("")),
    }
    return users.withColumns({"search_key": F.xxhash64("user_id"), **constants})


def map_users(
    pipeline: FeaturePipeline, model: Model, per_batch: BatchFunction, schema: str, more: DataFrame | None = None
) -> DataFrame:
    """Run `per_batch` over the requests for tonight's slates and profiles, and any `more` from `boost_requests`."""
    window = pipeline.window
    requests = slate_requests(pipeline.searches, window.settings, [window.until], pipeline.keep)
    requests = requests.unionByName(profile_requests(pipeline), allowMissingColumns=True)
    requests = requests if more is None else requests.unionByName(more, allowMissingColumns=True)
    encoded = pipeline.encode(requests, window.first_day, lambda: model.files().engine, pipeline.size // 2)
    return pipeline.map_batches(encoded, pipeline.totals_until, per_batch, schema)


def slates_of(rows: DataFrame) -> DataFrame:
    """Return the rows of `slates`, from those of `profiles_and_slates`."""
    return slates.merged(rows.where("query is not null"), ["user_id", "query", "market"])


def is_of_kinds(kinds: list[str]) -> Column:
    """Return the condition that a slate is of one of these kinds, each of which is `personal` or `shared`."""
    return F.when(F.isnull("user_id"), "shared").otherwise("personal").isin(kinds)


def vectors_column(vectors: Array) -> pa.ListArray:
    return as_lists(Ragged(vectors, np.arange(len(vectors) + 1) * vectors.shape[1]), vectors.astype(np.float32).ravel())


def _top_terms(history: History, users: Array, model: Model) -> list[list[str]]:
    files = model.files()
    clicked = files.catalogue.terms.take(files.catalogue.rows(history.click_doc))
    user = np.concatenate([history.user[history.terms.owner], history.click_user[clicked.owner]])
    word = files.space.words(terms := np.concatenate([history.terms.values, clicked.values]))
    is_telling = (word > 0) & (files.catalogue.documents_with(terms) <= max(len(files.catalogue.vectors) / 3, 10))
    cells, counts = np.unique((user * len(files.space.words) + word)[is_telling], return_counts=True)
    user, word = np.divmod(cells, len(files.space.words))
    order = np.lexsort((-counts * files.space.idf[word], user))
    top = Ragged(word[order] - 1, offsets_of(np.bincount(user, minlength=users.max() + 1))).head(TOP_TERMS)
    return [[files.names["words"][at] for at in top[user].tolist()] for user in users.tolist()]


def _profiles(candidates: Candidates, rows: Array) -> dict[str, object]:
    history, users, loaded = candidates.batch.history, candidates.batch.requests.user[rows], candidates.release
    long, short = published_vectors.of(loaded).profiles(candidates.batch, batches.take(candidates.lists, rows), rows)
    views, kept = history.views, history.truncated()
    size = int(max(each.max(initial=0) for each in (users, history.user, views.user))) + 1
    opens = (np.diff(history.session, prepend=0) != 0) | (np.diff(history.user, prepend=-1) != 0)
    events = (history.user, history.time), (history.click_user, history.click_time), (views.user, views.time)
    last_seen = np.max([largest(user, time, size) for user, time in events], axis=0)[users]
    entries = candidates.batch.requests.attributes.take(rows)
    attributes = ({"attributes": entries[row]} if entries.lengths[row] else {} for row in range(len(rows)))
    release = np.frombuffer(candidates.release.model.files.place.name.encode(), np.uint8)
    origin = {"release": release, "until": candidates.batch.requests.cutoff[rows[:1]]}
    return {
        "user_id": candidates.batch.request_rows["user_id"].take(rows),
        "vector": vectors_column(long),
        "long_term": vectors_column(long),
        "short_term": vectors_column(short),
        "top_terms": _top_terms(kept, users, candidates.release.model),
        "sessions": np.bincount(history.user[opens], minlength=size)[users],
        "last_seen": pa.array(last_seen, mask=last_seen == 0),
        "state": [pack(own | more | origin) for own, more in zip(kept.of_each(users), attributes, strict=True)],
    }


def profiles_and_slates(model: Model, ranker: str, batch: RequestBatch) -> Iterator[dict[str, object]]:
    """Yield the columns of `user_profiles`, `slates` and `boosts` for a batch of tonight's requests."""
    is_boost = np.asarray(column_or_nulls(batch.request_rows, "boost_kind").is_valid())
    if is_boost.any():
        yield boosts.columns(Candidates(model(), batch.take(np.flatnonzero(is_boost))))
        batch = batch.take(np.flatnonzero(~is_boost))
    if is_boost.all():
        return
    candidates, rows = Candidates(model(), batch), batch.request_rows
    is_slate = rows["query"].is_valid().to_numpy()
    if not is_slate.all():
        yield _profiles(candidates, np.flatnonzero(~is_slate))
    columns = {name: rows[name] for name in ("user_id", "query", "market")} | slates.ranked_lists(candidates, ranker)
    yield {name: values.filter(pa.array(is_slate)) for name, values in columns.items()}


def document_vectors(documents: DataFrame, log: CleanLog, model: Model) -> DataFrame:
    """Return (doc_id, vector) for the catalogue, and for the ids outside it that have a learned vector."""

    def embed(batch: pa.RecordBatch) -> dict[str, object]:
        vectors = published_vectors.of(model()).documents(batch.to_pylist())
        is_kept = np.asarray(batch["is_listed"].is_valid()) | vectors.any(axis=1)
        return {"doc_id": batch["doc_id"].filter(is_kept), "vector": vectors_column(vectors[is_kept])}

    spark, every = documents.sparkSession, documents.withColumn("is_listed", F.lit(True))
    if RankingChoices.load((model.files.place / RANKING_CHOICES).read_json()).vectors == "sequence":
        others = log.clicks.select("doc_id").where("doc_id is not null")
        others = (others if log.views is None else others.union(log.views.select("doc_id"))).distinct()
        every = every.select("doc_id", "is_listed")
    else:
        others = spark.createDataFrame(pa.table({"doc_id": pa.array(model.files().names["embedded"], pa.string())}))
    every = every.join(others, "doc_id", "full").repartition(spark.sparkContext.defaultParallelism, "doc_id")
    return map_columns(every, embed, "doc_id string, vector array<float>")
