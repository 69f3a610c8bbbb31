"""The FAISS file, and the rows of the three entity tables and of `recommend`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from slatewise.infra.arrays import Array
from slatewise.infra.frames import map_columns, on_executor, partitions
from slatewise.scoring import vector_index
from slatewise.scoring.personal_tables import vectors_column
from slatewise.scoring.release import INDEX, Model
from slatewise.serving.panels import Item, group

QUERIES_AT_ONCE = 500


def write_index(spark: SparkSession, model: Model, exact_below: int, seed: int) -> dict[str, Any]:
    """Embed every entity and index them, in one task; return what was measured."""

    def work() -> dict[str, Any]:
        import faiss

        index, facts = vector_index.build(model().entity_vectors("matcher"), exact_below, seed)
        model.weights(INDEX).write(faiss.serialize_index(index).tobytes())
        return facts

    return on_executor(spark, work)


def _each_entity(spark: SparkSession, count: int, work: Callable[[Array], dict[str, Any]], schema: str) -> DataFrame:
    rows = spark.range(count, numPartitions=partitions(spark, count, 200_000))
    return map_columns(rows, lambda batch: work(batch["id"].to_numpy()), schema, 10_000)


def _ids(model: Model, rows: Array) -> list[str]:
    ids = model.files().entities.ids
    return [ids[row] for row in rows.tolist()]


def entity_vectors(spark: SparkSession, model: Model, count: int) -> DataFrame:
    def work(rows: Array) -> dict[str, Any]:
        return {
            "entity_id": _ids(model, rows),
            "vector": vectors_column(model().index.reconstruct_batch(rows)),
            "faiss_id": rows,
        }

    return _each_entity(spark, count, work, "entity_id string, vector array<float>, faiss_id long")


def entity_neighbours(spark: SparkSession, model: Model, count: int) -> DataFrame:
    def work(rows: Array) -> dict[str, Any]:
        rows = model().visiting_order[rows]
        entity, rank, neighbour, score = vector_index.neighbours(model().index, rows, model.panel.size)
        return {"entity_id": _ids(model, entity), "rank": rank, "neighbour_id": _ids(model, neighbour), "score": score}

    return _each_entity(spark, count, work, "entity_id string, rank long, neighbour_id string, score float")


def panels(queries: DataFrame, model: Model, top: int) -> DataFrame:
    """Return the panel of each of these distinct query keys, as (query, entity_ids, scores, sources, concepts)."""

    def work(batch: pa.RecordBatch) -> dict[str, Any]:
        entities = model.files().entities
        found: list[list[Item]] = model().panels(batch["query"].to_pylist(), top)
        return {
            "query": batch["query"],
            "entity_ids": [[entities.ids[item.entity] for item in panel] for panel in found],
            "scores": [[item.score for item in panel] for panel in found],
            "sources": [[item.source for item in panel] for panel in found],
            "concepts": [group([entities.concepts[item.entity] for item in panel]) for panel in found],
        }

    schema = (
        "query string, entity_ids array<string>, scores array<double>, sources array<string>, concepts array<string>"
    )
    spread = queries.select("query").repartition(queries.sparkSession.sparkContext.defaultParallelism, "query")
    return map_columns(spread.sortWithinPartitions("query"), work, schema, QUERIES_AT_ONCE)


def recommended(requests: DataFrame, model: Model, top: int) -> DataFrame:
    """Return each parsed query's panel, with the query as it was typed."""
    found = requests.join(panels(requests.select("query").distinct(), model, top), "query", "inner")
    return found.withColumn("query", F.col("typed"))


def query_entities(typed: DataFrame, model: Model, min_users: int) -> DataFrame:
    """Return the panels of the commonest queries that enough people typed, and of the empty query."""
    common = typed.where((F.col("people") >= min_users) & (F.col("query") != ""))
    queries = common.orderBy(F.desc("searches"), "query").limit(model.panel.queries).select("query")
    queries = queries.union(typed.sparkSession.range(1).select(F.lit("")))
    items = panels(queries, model, model.panel.size).selectExpr(
        "query", "posexplode(arrays_zip(entity_ids, scores, sources, concepts))"
    )
    return items.selectExpr(
        "query",
        "pos + 1 as rank",
        "col.entity_ids as entity_id",
        "col.scores as score",
        "col.concepts as concept",
        "col.sources as source",
    )
