"""The `sql` setting: a Spark SQL query over all the files of an input, whose result is parsed in their place."""

from __future__ import annotations

import json
import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession

from slatewise.infra.delta import Table
from slatewise.infra.errors import BadInput
from slatewise.infra.plan import digest
from slatewise.infra.settings import Log, Source
from slatewise.infra.store import Place
from slatewise.ingest.columns import as_list
from slatewise.ingest.files import is_delta, map_files
from slatewise.ingest.records import Block, Fields, Records, is_parquet

logging.getLogger("SQLQueryContextLogger").disabled = True  # PySpark would print each error a second time, as JSON
_ZONE = "spark.sql.session.timeZone"
_LINES = pa.schema([("row", pa.string()), ("reason", pa.string()), ("error", pa.string())])


def name_of(source: Source) -> str:
    """Return the name under which the query's rows are stored, as if they were one file."""
    return f"{source.path} (sql for {getattr(source, 'format', 'a catalogue')})"


def as_one_file(source: Source, files: dict[str, str]) -> dict[str, str]:
    """Return the name and fingerprint of what is parsed: the query's result if there is a query, else each file."""
    return {name_of(source): f"sql {digest(files)}"} if source.sql and files else files


def refusal(source: Source, error: PySparkException) -> BadInput:
    return BadInput(f"The sql for {source.path} failed: {str(error).strip().splitlines()[0]}")


def _as_json(block: Block) -> list[str]:
    if isinstance(block.columns, Fields):
        return [block.written(at) for at in range(len(block.raw))]
    cells = zip(*map(as_list, block.columns.values()), strict=True) if block.columns else [()] * len(block.raw)
    named = (json.dumps({name: cell or None for name, cell in zip(block.columns, row, strict=True)}) for row in cells)
    return [block.written(at) if at in block.unreadable else row for at, row in enumerate(named)]


def _lines(file: Place, source: Source) -> Iterator[pa.RecordBatch]:
    """Yield a text file's rows as JSON, with the reason beside any that cannot be read."""
    try:
        for block in Records(file, source, len):
            reasons = [block.unreadable.get(at) for at in range(len(block.raw))]
            yield pa.record_batch([_as_json(block), reasons, [None] * len(reasons)], _LINES)
    except BadInput as error:
        yield pa.record_batch([[None], [None], [str(error)]], _LINES)


def unreadable_blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[Block]:
    """Turn the unreadable rows that `run` returns into blocks, so that they are rejected like any others."""
    for batch in batches:
        yield Block({}, [f"{row}\n" for row in batch["row"].to_pylist()], dict(enumerate(batch["reason"].to_pylist())))


@contextmanager
def _in_zone(spark: SparkSession, zone: str | None) -> Iterator[None]:
    """Set the time zone of the queries that are planned meanwhile, which they keep."""
    usual = spark.conf.get(_ZONE) or "UTC"
    spark.conf.set(_ZONE, zone or usual)
    try:
        yield
    finally:
        if zone:
            spark.conf.set(_ZONE, usual)


def run(
    spark: SparkSession,
    source: Source,
    zone: str,
    place: Place,
    files: dict[str, str],
    keep: Callable[[DataFrame], DataFrame],
) -> tuple[DataFrame, DataFrame]:
    """Return the query's result, and the rows of text files that could not be read for it."""
    tables = [url for url in files if is_delta(files[url])]
    parquet = [url for url in files if url not in tables and is_parquet(Place(url))]
    texts, storage = {url: files[url] for url in files.keys() - {*tables, *parquet}}, place.storage

    def read_texts(urls: Iterable[str]) -> Iterator[pa.RecordBatch]:
        return (batch for url in urls for batch in _lines(Place(url, storage), source))

    tasks, urls_of = map_files(spark, texts)
    lines = keep(tasks.mapInArrow(lambda ids: read_texts(urls_of(ids)), "row string, reason string, error string"))
    if failed := lines.where("error is not null").orderBy("error").head():
        raise BadInput(failed["error"])
    parts, view = [Table(Place(url, storage)).read_any(spark) for url in tables], f"input_{uuid.uuid4().hex}"
    try:
        parts += [spark.read.option("mergeSchema", True).parquet(*parquet)] if parquet else []
        parts += [spark.read.json(lines.where("reason is null").rdd.map(lambda row: row[0]))] if texts else []
        reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), parts).createTempView(view)
        query = (source.sql or "").strip().rstrip(";")
        with _in_zone(spark, zone if isinstance(source, Log) else None):
            rows = spark.sql(f"WITH input AS (SELECT * FROM {view}) SELECT * FROM (\n{query}\n)")
        return rows, lines.where("reason is not null")
    except AnalysisException as error:
        raise refusal(source, error) from None
    finally:
        spark.catalog.dropTempView(view)
