"""Small helpers for DataFrames and the Arrow batches that Python sees of them."""

from __future__ import annotations

import gc
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, GroupedData, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

_ARROW_NAMES = {"byte": "int8", "short": "int16", "integer": "int32", "long": "int64", "date": "date32"}


def partitions(spark: SparkSession, rows: int, per_partition: int) -> int:
    """Return a partition count that bounds each partition's size and is a multiple of the number of cores."""
    cores = spark.sparkContext.defaultParallelism
    return max(1, -(-rows // (per_partition * cores))) * cores


def spread(rows: DataFrame, label: str, count: int) -> GroupedData:
    """Group by `label` over `count` tasks. Spark sizes tasks by bytes, and makes too few for CPU-heavy groups."""
    return rows.repartition(count, label).groupBy(label)


def exempt_from_gc[Result](value: Result) -> Result:
    """Hide from the garbage collector what a worker has just loaded and will keep. It must have no reference cycle.

    Spark collects a worker's garbage after every task, and would visit all of Torch and of a catalogue each time.
    """
    if TaskContext.get():
        gc.collect()
        gc.freeze()
    return value


def on_executor[Result](spark: SparkSession, work: Callable[[], Result]) -> Result:
    """Run work that cannot be split, and whose result is of bounded size, as one task."""
    task = map_columns(spark.range(1, numPartitions=1), lambda _: {"result": [pickle.dumps(work())]}, "result binary")
    return cast(Result, pickle.loads(task.collect()[0][0]))


@contextmanager
def cached(frame: DataFrame) -> Iterator[DataFrame]:
    """Cache the frame within the block, with its query plan cut off.

    Spark walks nested cached plans once for each path to them, which grows exponentially. The RDD's
    lineage is kept, so unlike a local checkpoint this survives a lost executor.
    """
    spark, rows = frame.sparkSession, frame._jdf.queryExecution().toRdd()
    flat = DataFrame(spark._jsparkSession.internalCreateDataFrame(rows, frame._jdf.schema(), False), spark).persist()
    try:
        yield flat
    finally:
        flat.unpersist()


def empty(spark: SparkSession, schema: StructType | str) -> DataFrame:
    """Return an empty DataFrame, without starting a Python worker."""
    fields = StructType.fromDDL(schema) if isinstance(schema, str) else schema
    return spark.range(0).select([F.lit(None).cast(field.dataType).alias(field.name) for field in fields])  # type: ignore[attr-defined]


def attribute_values() -> Column:
    """Return a catalogue row's `numbers` and `categories` as one map from each name to its values as text."""
    numbers = F.transform_values("numbers", lambda _, number: F.array(number.cast("string")))
    return F.map_zip_with(numbers, "categories", lambda _, number, words: F.coalesce(number, words))


def ddl(frame: DataFrame) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in frame.dtypes)


def _arrow_type(kind: DataType) -> pa.DataType:
    if isinstance(kind, ArrayType):
        return pa.list_(pa.field("element", _arrow_type(kind.elementType)))
    if isinstance(kind, MapType):
        return pa.map_(_arrow_type(kind.keyType), _arrow_type(kind.valueType))
    if isinstance(kind, StructType):
        return pa.struct([(field.name, _arrow_type(field.dataType)) for field in kind])
    return (
        pa.timestamp("us", "UTC")
        if kind.typeName() == "timestamp"
        else pa.type_for_alias(_ARROW_NAMES.get(kind.typeName(), kind.typeName()))
    )


def arrow_schema(ddl: str) -> pa.Schema:
    """Return the Arrow schema that Spark expects from Python for these DDL columns."""
    return pa.schema(_arrow_type(StructType.fromDDL(ddl)))


def list_lengths(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return the length of each list, and 0 for a null."""
    return np.asarray(pc.fill_null(pc.list_value_length(lists), 0).to_numpy())


def column_or_nulls(rows: pa.Table, name: str) -> pa.ChunkedArray | pa.Array:
    return rows[name] if name in rows.column_names else pa.nulls(len(rows))


def table(columns: Mapping[str, Any], schema: pa.Schema) -> pa.Table:
    """Build an Arrow table with this schema. Columns that are left out are null."""
    size = len(next(iter(columns.values())))

    def column(field: pa.Field) -> pa.Array:
        values = columns[field.name] if field.name in columns else pa.nulls(size, field.type)
        return (
            values.cast(field.type) if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, field.type)
        )

    return pa.table([column(field) for field in schema], schema=schema)


def with_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the columns of this schema, with nulls for any that was declared after the rows were stored."""
    return table(dict(zip(rows.column_names, rows.columns, strict=True)), schema)


def map_columns(
    rows: DataFrame, work: Callable[[pa.RecordBatch], Mapping[str, Any]], schema: str, size: int = 10_000
) -> DataFrame:
    """Run `work` on the executors to turn each batch of at most `size` rows into columns of `schema`."""
    arrow = arrow_schema(schema)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for start in range(0, len(batch), size):
                yield from table(work(batch.slice(start, size)), arrow).to_batches()

    return rows.mapInArrow(run, schema)
