"""Conversion of a caller's DataFrame into Slatewise's session, and of the result back into one like theirs."""

from __future__ import annotations

from typing import Any

import pandas
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from slatewise.infra.errors import BadInput


def _in_session(frame: DataFrame, spark: SparkSession) -> DataFrame:
    """Return the same rows in another session of the same cluster. They are still computed by the frame's own."""
    return DataFrame(spark._jsparkSession.createDataFrame(frame._jdf.rdd(), frame._jdf.schema()), spark)


def take(frame: Any, spark: SparkSession) -> DataFrame:
    """Return a caller's Spark or pandas DataFrame as a DataFrame of this session."""
    if isinstance(frame, pandas.DataFrame):
        try:
            table = pa.Table.from_pandas(frame, preserve_index=False)
        except pa.ArrowException as error:
            raise BadInput(f"The DataFrame has a column of mixed types: {error.args[-1]}.") from None
        texts = [field.with_type(pa.string()) if field.type == pa.null() else field for field in table.schema]
        return spark.createDataFrame(table.cast(pa.schema(texts))).coalesce(1)  # one partition keeps the rows in order
    if not isinstance(frame, DataFrame):
        raise BadInput(f"Give a Spark or pandas DataFrame, and not a {type(frame).__module__}.{type(frame).__name__}.")
    return _in_session(frame, spark)


def give(answers: DataFrame, columns: list[str], like: Any) -> Any:
    """Return the answers as the same kind of DataFrame as `like`.

    They are computed at once, since the files that they come from may be gone after the next night.
    """
    if isinstance(like, pandas.DataFrame):
        rows = answers.select("line", *columns).toArrow().sort_by("line").select(columns)
        return pandas.DataFrame(rows.to_pydict(), index=like.index)
    return _in_session(answers.select(columns).localCheckpoint(), like.sparkSession)
