"""Finds each entity's neighbours in the graph of relations and sessions, by random walks and skip-gram."""

from __future__ import annotations

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from slatewise.features.ranking.spark.vocabulary import skip_gram
from slatewise.infra.arrays import Array, Arrays, indices, offsets_of, starts
from slatewise.infra.clock import SESSION_GAP

NEIGHBOURS = 10
MOST_EDGES = 1_000_000
MOST_NODES = 50_000
WALK, WALKED_STEPS = 8, 800_000


def edges(relations: DataFrame, clicks: DataFrame, before: int) -> DataFrame:
    """Return (entity_id, related_id, time, kind) for the relations, and for entities that two people clicked in turn.

    `kind` is a hash of the relation's type, or 0 for those. Only clicks earlier than `before` count.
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
    constants = F.lit(0).alias("time"), F.lit(1 << 30).alias("people")
    given = relations.select("entity_id", "related_id", *constants, F.xxhash64("relation").alias("kind"))
    both = given.union(people.where("people >= 2").withColumn("kind", F.lit(0)))
    return both.orderBy(F.desc("people"), "entity_id", "related_id", "kind").limit(MOST_EDGES).drop("people")


def graph_before(edges: Arrays, part: int, size: int, seed: int) -> dict[str, Array]:
    """Return each entity's `neighbours` and `degree`, by the edges from the periods before `part`."""
    source, target, kind = (edges[name][edges["part"] < part] for name in ("source", "target", "kind"))
    degree = np.bincount(np.concatenate([source, target]), minlength=size)
    return {"neighbours": neighbours(source, target, kind, size, seed), "degree": degree}


def walks_from(nodes: Array, source: Array, target: Array, kind: Array, random: np.random.Generator) -> Array:
    """Walk from each node. A step draws one of the node's kinds of edge, and then an edge of that kind.

    So a club's one stadium is reached as often as all of its hundred players.
    """
    order = np.lexsort((kind, source))
    first = indices(starts(source[order]) | starts(kind[order]))
    kinds, edges_of_kind = np.bincount(source[order][first]), np.diff(first, append=len(order))
    first_kind, steps = offsets_of(kinds), [nodes]
    for _ in range(WALK - 1):
        drawn = first_kind[steps[-1]] + random.integers(kinds[steps[-1]])
        steps.append(target[order[first[drawn] + random.integers(edges_of_kind[drawn])]])
    return np.stack(steps, axis=1)


def neighbours(source: Array, target: Array, kind: Array, size: int, seed: int) -> Array:
    """Return each node's neighbours (size, NEIGHBOURS), nearest first, with -1 where there is none."""
    import faiss

    result = np.full((size, NEIGHBOURS), -1, np.int32)
    source, target = np.concatenate([source, target]), np.concatenate([target, source])
    degree = np.bincount(source, minlength=size)
    nodes = np.argsort(-degree, kind="stable")[: min(MOST_NODES, np.count_nonzero(degree))]
    if len(nodes) < 2:
        return result
    random = np.random.default_rng(seed)
    first = random.permutation(np.tile(nodes, int(np.clip(WALKED_STEPS / WALK / len(nodes), 1, 20))))
    walks = walks_from(first, source, target, np.tile(kind, 2), random)
    visits = np.bincount(walks.ravel(), minlength=size)
    vectors = skip_gram(
        walks.astype(str).tolist(), {str(node): int(visits[node]) for node in nodes}, 32, seed, epochs=2
    )
    found = faiss.knn(vectors, vectors, min(NEIGHBOURS + 1, len(nodes)), faiss.METRIC_INNER_PRODUCT)[1]
    others = np.argsort(found == np.arange(len(nodes))[:, None], axis=1, kind="stable")[:, :-1]
    result[nodes, : others.shape[1]] = nodes[np.take_along_axis(found, others, axis=1)]
    return result
