"""The capped tables that a release keeps about entities."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.features.entities.spark import entity_graph
from slatewise.features.entities.spark.entity_pairs import among, period
from slatewise.features.entities.statistics import CLICK, DOCUMENT, Entities, EntityStatistics
from slatewise.infra.arrays import Array, Arrays
from slatewise.infra.frames import on_executor
from slatewise.infra.plan import PARTS, Plan
from slatewise.infra.settings import Settings


def capped(rows: DataFrame, most: int, *best_first: Column | str) -> pa.Table:
    """Collect the best `most` rows on the driver. They are sorted only when there are more than that."""
    return (rows if rows.count() <= most else rows.orderBy(*best_first).limit(most)).toArrow()


def entity_table(
    catalogue: DataFrame | None, searches: DataFrame, documents: DataFrame, before: int, most: int
) -> Arrays:
    """Return the arrays of at most `most` entities, with each one's clicks earlier than `before`.

    They come from the catalogue, or without one are the bare ids that the log and the documents mention.
    """
    clicks = searches.select(F.inline("clicks")).where("entity_id is not null").groupBy("entity_id")
    counts = clicks.agg(F.count_if(F.col("time") < before).alias("clicks"))
    if catalogue is None:
        mentioned = searches.select(F.explode("entities").alias("entity_id")).union(
            documents.select(F.explode("entity_ids"))
        )
        catalogue = mentioned.union(counts.select("entity_id")).distinct()
    rows = capped(
        catalogue.join(counts, "entity_id", "left").fillna({"clicks": 0}), most, F.desc("clicks"), "entity_id"
    ).sort_by("entity_id")

    def column(name: str, missing: Any) -> list[Any]:
        return (
            [value or missing for value in rows[name].to_pylist()]
            if name in rows.column_names
            else [missing] * len(rows)
        )

    names = [
        list(dict.fromkeys(filter(None, [name, *aliases])))
        for name, aliases in zip(column("name", ""), column("aliases", []), strict=True)
    ]
    entities = Entities(
        column("entity_id", ""), names, column("concepts", []), column("tags", []), column("description", "")
    )
    return entities.dump() | {"clicks": rows["clicks"].to_numpy()}


def _rows_of(ids: pa.ChunkedArray, entities: Entities) -> Array:
    return np.asarray(pc.fill_null(pc.index_in(ids, pa.array(entities.ids, pa.string())), -1).to_numpy())


def edge_arrays(entities: Entities, edges: DataFrame, plan: Plan) -> Arrays:
    """Return the `source`, `target`, `kind` and `part` of the edges between these entities. The caller caps them."""
    graph = edges.withColumn("part", period(plan)).toArrow()
    source, target = (_rows_of(graph[name], entities).astype(np.int64) for name in ("entity_id", "related_id"))
    known = (source >= 0) & (target >= 0)
    return {
        "source": source[known],
        "target": target[known],
        **{name: graph[name].to_numpy()[known] for name in ("kind", "part")},
    }


def make_statistics(
    entities: Entities, pairs: DataFrame, queries: DataFrame, edges: Arrays, settings: Settings
) -> EntityStatistics:
    """Collect the best pairs on the driver, and add the entity graph as it stood before the test period."""
    marked = pairs.join(
        queries.select("query", (F.col("people") >= settings.min_users).alias("common")), "query", "inner"
    )
    keys = ["query", "entity_id", "kind", "part"]
    best_first = (F.desc(F.col("kind").isin(CLICK, DOCUMENT)), F.desc("users"), F.desc("recent"), *map(F.col, keys))
    table = capped(marked, settings.matcher.max_pairs, *best_first).sort_by([(name, "ascending") for name in keys])
    typed = pc.dictionary_encode(table["query"].combine_chunks())
    columns = {name: table[name].to_numpy() for name in ("kind", "part", "weight", "users", "recent")}
    columns |= {"query": typed.indices.to_numpy(), "entity": _rows_of(table["entity_id"], entities)}
    common = np.zeros(len(typed.dictionary), bool)
    common[columns["query"]] = table["common"].to_numpy()

    size, seed = len(entities), settings.seed
    graph = on_executor(pairs.sparkSession, lambda: entity_graph.graph_before(edges, PARTS.index("test"), size, seed))
    return EntityStatistics(
        entities, typed.dictionary.to_pylist(), common, columns, graph["neighbours"], graph["degree"]
    )


def unknown_relations(relations: DataFrame, entity_ids: DataFrame) -> int:
    """Count the relations that have an end which is not among these entities."""
    ends = entity_ids.toDF("related_id")
    return relations.count() - among(relations, entity_ids).join(ends, "related_id", "left_semi").count()


def id_table(entities: Entities) -> pa.Table:
    return pa.table({"entity_id": pa.array(entities.ids, pa.string())})


def bucket_count(statistics: EntityStatistics) -> int:
    """Return the number of embedding rows for the matcher's hashed words and n-grams: enough that few share one."""
    return 1 << int(np.clip(np.log2(8 * (len(statistics.queries) + 3 * len(statistics.entities))) + 1, 14, 18))
