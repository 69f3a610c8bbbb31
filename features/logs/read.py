"""Parsing an input's files on the executors, and stopping if they are not fit to use."""

from __future__ import annotations

import gc
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from features.logs import events, nested, tabular
from features.logs.parse import Parser
from features.logs.records import Block
from features.logs.shape import Shape
from infra import parcels
from infra.delta import Table
from infra.errors import BadInput
from infra.frames import empty
from infra.parcels import Parcel
from infra.store import Place

LOGS = {
    "searches": tabular.SEARCHES,
    "clicks": tabular.CLICKS,
    "results": tabular.RESULTS,
    "ubi": nested.UBI,
    "metarank": nested.METARANK,
}
MOST_REJECTED = 0.05
_PLACE = [("file", pa.string()), ("line", pa.int64())]


@dataclass
class Parsed:
    cache: DataFrame  # parcels
    shape: Shape
    accounts: dict[str, dict[str, Any]]  # by file

    @property
    def parcels(self) -> DataFrame:
        return self.cache.where("kind != 'account'")

    @property
    def rows(self) -> DataFrame:
        """Of a catalogue, or of a command's input."""
        return parcels.expand(self.cache.where("kind = 'row'"), _PLACE + self.shape.fields)

    def total(self, field: str) -> Counter[str]:
        return sum((Counter(account[field]) for account in self.accounts.values()), Counter())


def read(
    spark: SparkSession, parser: Parser, place: Place, files: dict[str, str], known_columns: Iterable[str] = ()
) -> Parsed:
    """Parse these files, as `discover` names them. Nothing has been written if this raises."""
    parser.shape.names(parser.source)
    tables = [url for url, fingerprint in files.items() if fingerprint.startswith("delta")]
    plain = sorted(files.keys() - set(tables), key=lambda url: -int(files[url].split()[0]))
    tasks = max(1, min(len(plain), 4 * spark.sparkContext.defaultParallelism))
    storage = place.storage

    def parse_files(batches: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
        gc.set_threshold(100_000)  # by default, Python searches each block's records for cycles many times over
        urls = (url for batch in batches for task in batch["id"].to_pylist() for url in plain[task::tasks])
        parsed = (batch for url in urls for batch in parser.batches(url, parser.records(Place(url, storage))))
        return events.wrapped(parsed, parser.zone)

    def parse_table(url: str, batches: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
        return events.wrapped(parser.batches(url, map(Block.of_batch, batches)), parser.zone)

    frames = [parcels.make(spark.range(tasks, numPartitions=tasks), parse_files, events.LABELS)]
    for url in tables:
        frames.append(
            parcels.make(Table(Place(url, storage)).read_any(spark), partial(parse_table, url), events.LABELS)
        )
    cache = reduce(DataFrame.union, frames).persist()
    told = F.when(F.col("kind") == "account", F.col("payload"))
    accounts = {
        file: reduce(_merge, map(json.loads, each)) | {"days": sorted(map(str, days))}
        for file, each, days in cache.groupBy("file").agg(F.collect_list(told), F.collect_set("day")).collect()
    }
    parsed = Parsed(cache, parser.shape, accounts)
    try:
        if errors := [account["error"] for _, account in sorted(accounts.items()) if account["error"]]:
            raise BadInput(errors[0])
        if found := [*known_columns, *(name for account in accounts.values() for name in account["columns"])]:
            parser.shape.check(parser.source, parser.source.path, dict.fromkeys(found))
    except BadInput:
        cache.unpersist()
        raise
    return parsed


def _merge(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    """The accounts of two partitions of one Delta table."""
    return {name: left[name] or right[name] for name in left} | {
        "kinds": Counter(left["kinds"]) + Counter(right["kinds"]),
        "reasons": Counter(left["reasons"]) + Counter(right["reasons"]),
    }


def rejected(parsed: DataFrame) -> DataFrame:
    """The rejected rows of some parcels."""
    fields = [*_PLACE, ("reason", pa.string()), ("raw", pa.string())]
    return parcels.expand(parsed.where("day is null and kind = 'rejected'"), fields)


def reject_examples(parsed: DataFrame) -> list[dict[str, Any]]:
    """The commonest reasons, each with its count and its first row."""
    first = F.min(F.struct("file", "line", F.substring("raw", 1, 200).alias("row")))
    reasons = rejected(parsed).groupBy("reason").agg(F.count("*").alias("rows"), first.alias("example"))
    return [row.asDict(True) for row in reasons.orderBy(F.desc("rows"), "reason").limit(20).collect()]


def check_rejects(parsed: Parsed, path: str, most: float = MOST_REJECTED) -> None:
    kinds = parsed.total("kinds")
    if kinds["rejected"] > most * kinds.total():
        reasons = "; ".join(
            f"{r['reason']} ({r['rows']:,}, such as row {r['example']['line']} of {r['example']['file']}:"
            f" {r['example']['row']!r})"
            for r in reject_examples(parsed.parcels)[:3]
        )
        limit = f", which is over {most:.0%}" if most else ""
        raise BadInput(
            f"{kinds['rejected']:,} of {kinds.total():,} rows of {path} cannot be used{limit}: {reasons}. Correct the"
            " rows or the settings."
        )


def nothing(spark: SparkSession, shape: Shape) -> DataFrame:
    """No rows, with the columns that parsing gives."""
    return empty(spark, from_arrow_schema(pa.schema(_PLACE + shape.fields)))
