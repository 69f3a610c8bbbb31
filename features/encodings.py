"""Encodes texts on the executors, and keeps the result in the lake, so that a text is encoded only when it is new."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.features.sentence_encoder import SentenceEncoder
from slatewise.infra.arrays import Array
from slatewise.infra.delta import Table
from slatewise.infra.frames import empty, map_columns, partitions

SCHEMA = "key long, encoding binary"
LONGEST_TEXT = 6000


def joined_text(first: str, second: str) -> Column:
    """Return a title or name with its description as one text, or an empty one where there is neither."""
    parts = (F.nullif(F.trim(name), F.lit("")) for name in (first, second))
    return F.substring(F.concat_ws(". ", *parts), 1, LONGEST_TEXT)


def as_vectors(encodings: pa.Array | pa.ChunkedArray, dim: int) -> Array:
    """Return a column of encodings as a matrix, with zeros for a null."""
    blank = bytes(2 * dim)
    return np.frombuffer(b"".join(each or blank for each in encodings.to_pylist()), np.float16).reshape(-1, dim)


def encoded(texts: DataFrame, count: int, encode: Callable[[list[str]], Array]) -> DataFrame:
    """Turn `count` rows of (key, text) into rows of `SCHEMA`."""

    def work(batch: pa.RecordBatch) -> dict[str, Any]:
        return {"key": batch["key"], "encoding": [row.tobytes() for row in encode(batch["text"].to_pylist())]}

    spread = texts.repartition(partitions(texts.sparkSession, count, 20_000), "key").sortWithinPartitions("key")
    return map_columns(spread, work, SCHEMA)


@dataclass(frozen=True)
class Encodings:
    """The lake's table of encoded `documents` and `words`. Each kind is a partition, and names the encoder's method."""

    table: Table
    identity: str  # of the encoder
    encoder: Callable[[], SentenceEncoder]

    def _key(self, text: Column) -> Column:
        return F.xxhash64(text, F.lit(self.identity)).alias("key")

    def _stored(self, like: DataFrame, kind: str) -> DataFrame:
        spark = like.sparkSession
        if not self.table.exists():
            return empty(spark, SCHEMA)
        return self.table.read(spark).where(F.col("kind") == kind).drop("kind")

    def update(self, kind: str, texts: DataFrame, keep: Callable[[DataFrame], DataFrame]) -> int:
        """Encode those of a column of texts that are new, and return their number. The rest of that kind then go."""
        wanted = keep(texts.toDF("text").where("text != ''").distinct().select(self._key(F.col("text")), "text"))
        stored, encoder = self._stored(texts, kind), self.encoder
        if count := (new := wanted.join(stored, "key", "left_anti")).count():
            made = encoded(new, count, lambda some: getattr(encoder(), kind)(some))
            rows = stored.join(wanted, "key", "left_semi").union(made).withColumn("kind", F.lit(kind))
            self.table.write(rows, f"kind = '{kind}'", partition=["kind"])
        return count

    def added_to(self, rows: DataFrame, kind: str, text: Column) -> DataFrame:
        """Add the column `encoding`, which is null where the text is empty."""
        return rows.withColumn("key", self._key(text)).join(self._stored(rows, kind), "key", "left").drop("key")
