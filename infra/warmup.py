"""A script that runs a little of each kind of Spark work, so that Java can archive the classes that it loads.

Mapping that archive takes a third off a short command. Java checks it at each start, and does without a stale one.
"""

from __future__ import annotations

import tempfile
import uuid
from datetime import date
from typing import Any

from pyspark import SparkContext
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

from slatewise.infra import java, session
from slatewise.infra.delta import Table
from slatewise.infra.frames import cached, map_columns, spread
from slatewise.infra.store import Place

KEPT = "id long, words array<string>"


def warm_up(spark: SparkSession, table: Table) -> None:
    day, words = F.lit(date(2026, 1, 1)), F.array(F.nullif(F.col("id"), F.lit(0)).cast("string"))
    rows = spark.range(10).withColumns({"day": day, "time": F.timestamp_micros("id"), "words": words})
    for _ in range(2):
        table.write(rows.hint("rebalance", "day"), "day >= '2026-01-01'", partition=["day"])
    rows = table.read(spark).withColumn("time", F.unix_micros("time")).where("size(words) > 0")
    gathered = rows.groupBy("id").agg(F.sort_array(F.collect_list(F.struct("time"))).alias("times"))
    joined = rows.join(gathered, "id", "left").join(rows.select("id").hint("merge"), "id", "left_semi")
    with cached(joined.withColumn("rank", F.row_number().over(Window.partitionBy("day").orderBy("time")))) as kept:
        both = spread(kept, "id", 2).cogroup(spread(kept.toDF(*kept.columns), "id", 2))
        paired = both.applyInArrow(lambda left, _: left.select(["id", "words"]), KEPT)
        grouped = paired.groupBy("id").applyInArrow(lambda group: group, KEPT)
        mapped = map_columns(grouped.union(paired), lambda batch: {"words": batch["words"]}, "words array<string>")
        list(mapped.orderBy("words").select(F.to_json(F.struct("words"))).toLocalIterator())
        kept.select("id", F.explode("words")).agg(F.countDistinct("col"), F.max_by("col", "id")).toArrow()


if __name__ == "__main__":
    java.find()
    archive = java.class_archive()
    partial = archive.with_suffix(f".{uuid.uuid4().hex}")  # Java would crash on half an archive
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, session.create(None, partial) as spark:
        warm_up(spark, Table(Place(folder)))
    gateway: Any = SparkContext._gateway
    gateway.proc.communicate()  # it ends, and writes the archive, when its input closes
    if partial.exists():  # not every build of Java can
        partial.replace(archive)
        for stale in set(archive.parent.glob("[0-9a-f]" * 16 + ".*")) - {archive}:
            stale.unlink()
