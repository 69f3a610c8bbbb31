"""Finds each entity's neighbours in the graph of relations and sessions, by random walks and skip-gram."""

from __future__ import annotations

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from slatewise.features.ranking.spark.vocabulary import skip_gram
from slatewise.infra.arrays import Array, Arrays, offsets_of
from slatewise.infra.clock import SESSION_GAP

NEIGHBOURS = 10
MOST_EDGES = 1_000_000
MOST_NODES = 50_000
WALK, WALKED_STEPS = 8, 800_000


def edges(relations: DataFrame, clicks: DataFrame, before: int) -> DataFrame:
    """Return (entity_id, related_id, time) for the relations, and for entities that two people clicked in turn.

    Only clicks earlier than `before` count.
    """
    in_turn = Window.partitionBy("user_id").orderBy("time", "entity_id")
    turns = clicks.where(F.isnotnull("user_id") & (F.col("time") < before)).withColumn(
        "next", F.lead(F.struct("entity_id", "time")).over(in_turn)
    )
    together = turns.where(
        (F.col("next.time") - F.col("time") <= SESSION_GAP) & (F.col("next.entity_id") != F.col("entity_id"))
    )
    first = together.groupBy("entity_id", F.col("next.entity_id").alias("related_id"), "user_id").agg(
        F.min("next.time").alias("time")
    )
    second = F.get(F.sort_array(F.collect_list("time")), 1)
    people = first.groupBy("entity_id", "related_id").agg(second.alias("time"), F.count("*").alias("people"))
    given = relations.select("entity_id", "related_id", F.lit(0).alias("time"), F.lit(1 << 30).alias("people"))
    both = given.union(people.where("people >= 2"))
    return both.orderBy(F.desc("people"), "entity_id", "related_id").limit(MOST_EDGES).drop("people")


def graph_before(edges: Arrays, part: int, size: int, seed: int) -> dict[str, Array]:
    """Return each entity's `neighbours` and `degree`, by the edges from the periods before `part`."""
    source, target = (edges[end][edges["part"] < part] for end in ("source", "target"))
    degree = np.bincount(np.concatenate([source, target]), minlength=size)
    return {"neighbours": neighbours(source, target, size, seed), "degree": degree}


def neighbours(source: Array, target: Array, size: int, seed: int) -> Array:
    """Return each node's neighbours (size, NEIGHBOURS), nearest first, with -1 where there is none."""
    import faiss

    result = np.full((size, NEIGHBOURS), -1, np.int32)
    source, target = np.concatenate([source, target]), np.concatenate([target, source])
    degree = np.bincount(source, minlength=size)
    nodes = np.argsort(-degree, kind="stable")[: min(MOST_NODES, np.count_nonzero(degree))]
    if len(nodes) < 2:
        return result
    target, first, random = (target[np.argsort(source, kind="stable")], offsets_of(degree), np.random.default_rng(seed))
    steps = [random.permutation(np.tile(nodes, int(np.clip(WALKED_STEPS / WALK / len(nodes), 1, 20))))]
    for _ in range(WALK - 1):
        steps.append(target[first[steps[-1]] + random.integers(degree[steps[-1]])])
    walks = np.stack(steps, axis=1)
    visits = np.bincount(walks.ravel(), minlength=size)
    vectors = skip_gram(
        walks.astype(str).tolist(), {str(node): int(visits[node]) for node in nodes}, 32, seed, epochs=2
    )
    found = faiss.knn(vectors, vectors, min(NEIGHBOURS + 1, len(nodes)), faiss.METRIC_INNER_PRODUCT)[1]
    others = np.argsort(found == np.arange(len(nodes))[:, None], axis=1, kind="stable")[:, :-1]
    result[nodes, : others.shape[1]] = nodes[np.take_along_axis(found, others, axis=1)]
    return result
