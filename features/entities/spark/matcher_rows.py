"""The matcher's training rows, from the query-entity pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from slatewise.features.entities.batches import pack_pairs
from slatewise.features.entities.spark.entity_pairs import among
from slatewise.features.entities.statistics import CLICK, DOCUMENT, PANEL, QUERY, RESULT, TAG
from slatewise.infra import stream
from slatewise.infra.plan import PARTS
from slatewise.infra.store import pack

ROW_PAIRS = 64
FREQUENT = 0.1  # an entity with more than this share of the pairs is sub-sampled


def _relation_pairs(relations: DataFrame, catalogue: DataFrame) -> DataFrame:
    """Pair each entity's name, as a query, with it and those related to it, so that they lie near each other."""
    both = relations.select("entity_id", "related_id").union(relations.select("related_id", "entity_id"))
    named = both.join(catalogue.select("entity_id", "name").where("name is not null"), "entity_id", "inner")
    own = named.select("name", "entity_id").distinct()
    return (
        named.select("name", "related_id")
        .union(own)
        .toDF("query", "entity_id")
        .join(catalogue, "entity_id", "left_semi")
    )


def with_relations(pairs: DataFrame, relations: DataFrame, catalogue: DataFrame, entity_ids: DataFrame) -> DataFrame:
    """Add the pairs that the catalogue's relations give, to the train period."""
    constants = {"kind": F.lit(TAG), "part": F.lit(0), "weight": F.lit(1.0), "users": F.lit(2.0)}
    return pairs.unionByName(among(_relation_pairs(relations, catalogue), entity_ids).withColumns(constants), True)


def rows(
    pairs: DataFrame,
    row_of: Callable[[], dict[str, int]],
    buckets: int,
    files: int,
    seed: int,
    keep: Callable[[DataFrame], DataFrame],
) -> DataFrame:
    """Filter the pairs, repeat each by how many people made it, and pack them as rows of `stream.SCHEMA`."""
    kind, users = F.col("kind"), F.col("users")
    pairs = pairs.withColumn("period", F.greatest("part", F.lit(0)))

    def so_far(*keys: str) -> WindowSpec:
        """Return a window over a pair's own period and those before, so that later clicks never select it."""
        return Window.partitionBy(*keys).orderBy("period").rangeBetween(Window.unboundedPreceding, Window.currentRow)

    exposure, clicks = (
        F.sum(F.when(kind == k, F.col("weight")).otherwise(0)).over(so_far("query", "entity_id"))
        for k in (PANEL, CLICK)
    )
    rated = pairs.withColumn("ignored", clicks < 0.02 * exposure).where("not ignored")
    good = rated.where(
        kind.isin(CLICK, DOCUMENT, TAG)
        | ((kind == QUERY) & (users >= 2))
        | ((kind == RESULT) & (F.col("weight") >= 0.5))
    )
    weighed = keep(good.withColumn("copies", F.least(F.ceil(F.pow(users, 0.6)), F.lit(200)).cast("int")))
    each = weighed.groupBy("entity_id", "period").agg(
        F.sum("copies").alias("pairs"), F.max(kind.isin(CLICK, DOCUMENT)).alias("clicked")
    )
    totals = each.withColumns(
        {"pairs": F.sum("pairs").over(so_far("entity_id")), "clicked": F.max("clicked").over(so_far("entity_id"))}
    )
    sums = F.array(*(F.sum(F.when(F.col("period") <= at, F.col("copies"))) for at in range(len(PARTS))))
    totals = totals.where("clicked or pairs >= 2").crossJoin(F.broadcast(weighed.agg(sums.alias("all"))))
    copies = weighed.join(totals, ["entity_id", "period"], "inner").withColumns(
        {"all": F.get("all", F.col("period")), "copy": F.explode(F.sequence(F.lit(1), "copies"))}
    )
    drawn = copies.withColumn("draw", F.xxhash64("query", "entity_id", "kind", "part", "copy", F.lit(seed)))
    kept = drawn.where(F.pmod("draw", F.lit(1000)) < 1000 * F.sqrt(FREQUENT * F.col("all") / F.col("pairs")))
    part = F.get(F.lit(list(PARTS)), F.col("period"))
    chosen = kept.select(
        "query",
        "entity_id",
        "draw",
        part.alias("part"),
        F.when(kind.isin(CLICK, DOCUMENT), 1.0).otherwise(0.5).alias("weight"),
    )

    def pack_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            found = []
            for name, group in batch.to_pandas().groupby("part"):
                every = pack_pairs(
                    group["query"].tolist(),
                    np.array([row_of()[e] for e in group["entity_id"]]),
                    group["weight"].to_numpy(),
                    buckets,
                )
                ends = np.append(0, np.cumsum(every["pieces_lengths"]))
                for start in range(0, len(group), ROW_PAIRS):
                    stop = min(start + ROW_PAIRS, len(group))
                    some = {key: values[start:stop] for key, values in every.items()} | {
                        "pieces": every["pieces"][ends[start] : ends[stop]]
                    }
                    found.append(
                        {
                            "part": name,
                            "size": stop - start,
                            "draw": int(group["draw"].iloc[start]),
                            "payload": pack(some),
                        }
                    )
            yield pa.RecordBatch.from_pylist(found, stream.ARROW)

    return chosen.repartition(files, "draw").sortWithinPartitions("part", "draw").mapInArrow(pack_rows, stream.SCHEMA)
