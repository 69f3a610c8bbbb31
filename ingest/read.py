"""The parsing of an input's files on the executors, and the checks that stop a run if they are unusable."""

from __future__ import annotations

import gc
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from slatewise.infra import record_batches
from slatewise.infra.delta import Table
from slatewise.infra.errors import BadInput
from slatewise.infra.frames import cached, empty
from slatewise.infra.ledger import FileStats
from slatewise.infra.record_batches import PackedBatch
from slatewise.infra.store import Place
from slatewise.ingest import events, nested, sql, tabular
from slatewise.ingest.files import is_delta, map_files
from slatewise.ingest.input_format import TIMED, InputFormat
from slatewise.ingest.parse import Parser
from slatewise.ingest.records import Block
from slatewise.ingest.tally import Sample

LOGS = tabular.LOGS | nested.LOGS
MOST_REJECTED = 0.05
LEAST_GAP = 5
_PLACE = [("file", pa.string()), ("line", pa.int64())]


@dataclass
class Parsed:
    """The cached result of parsing an input, and each file's statistics."""

    cache: DataFrame  # packed record batches
    input_format: InputFormat
    file_stats: dict[str, FileStats]  # by file
    sample: Sample

    @property
    def left_out(self) -> int:
        return sum(stats.left_out for stats in self.file_stats.values())

    @property
    def packed(self) -> DataFrame:
        """The record batches of rows, without those that hold file statistics."""
        return self.cache.where("kind != 'file_stats'")

    @property
    def rows(self) -> DataFrame:
        """The parsed rows of a catalogue or of a command's input, as ordinary Spark rows."""
        return record_batches.expand(self.cache.where("kind = 'row'"), _PLACE + self.input_format.fields)

    @property
    def kinds(self) -> Counter[str]:
        return sum((stats.kinds for stats in self.file_stats.values()), Counter())


def read(
    spark: SparkSession, parser: Parser, place: Place, files: dict[str, str], known_columns: Iterable[str] = ()
) -> Parsed:
    """Parse these files, as `discover` names them. Nothing has been written if this raises."""
    parser.input_format.names(parser.source)
    if parser.source.sql:
        return _read_query(spark, parser, place, files, known_columns)
    tables, storage = [url for url in files if is_delta(files[url])], place.storage
    tasks, urls_of = map_files(spark, {url: files[url] for url in files.keys() - set(tables)})

    def parse_files(batches: Iterable[pa.RecordBatch]) -> Iterator[PackedBatch]:
        gc.set_threshold(100_000)  # by default, Python searches each block's records for cycles many times over
        urls = urls_of(batches)
        parsed = (batch for url in urls for batch in parser.batches(url, parser.records(Place(url, storage))))
        return events.wrapped(parsed, parser.zone)

    frames = [record_batches.make(tasks, parse_files, events.LABELS)]
    frames += [_parse_frame(Table(Place(url, storage)).read_any(spark), parser, url) for url in tables]
    return _collected(reduce(DataFrame.union, frames), parser, known_columns)


def _read_query(
    spark: SparkSession, parser: Parser, place: Place, files: dict[str, str], known_columns: Iterable[str]
) -> Parsed:
    name = sql.name_of(parser.source)
    with ExitStack() as caches:
        rows, unreadable = sql.run(
            spark, parser.source, parser.zone.key, place, files, lambda frame: caches.enter_context(cached(frame))
        )
        parser.input_format.check(
            parser.source, name, [*rows.columns, *filter(lambda n: "." in n, parser.source.columns.values())]
        )
        packed = _parse_frame(rows, parser, name).union(_parse_frame(unreadable, parser, name, sql.unreadable_blocks))
        try:
            return _collected(packed, parser, [*known_columns, *rows.columns])
        except PySparkException as error:
            raise sql.refusal(parser.source, error) from None


def read_frame(rows: DataFrame, parser: Parser) -> Parsed:
    """Parse a DataFrame as a file of the same rows would be parsed."""
    parser.input_format.check(parser.source, parser.source.path, rows.columns)
    return _collected(_parse_frame(rows, parser, parser.source.path), parser)


def _parse_frame(
    rows: DataFrame,
    parser: Parser,
    name: str,
    blocks: Callable[[Iterable[pa.RecordBatch]], Iterable[Block]] = partial(map, Block.of_batch),  # noqa: B008
) -> DataFrame:
    def parse(batches: Iterable[pa.RecordBatch]) -> Iterator[PackedBatch]:
        return events.wrapped(parser.batches(name, blocks(batches)), parser.zone)

    return record_batches.make(rows, parse, events.LABELS)


def _collected(packed: DataFrame, parser: Parser, known_columns: Iterable[str] = ()) -> Parsed:
    """Run the parsing, cache its rows, and bring each file's statistics to the driver."""
    cache, known = packed.persist(), list(known_columns)
    stats_json = F.when(F.col("kind") == "file_stats", F.col("payload"))
    timed = F.when(F.col("kind").isin(*TIMED), F.col("day"))
    parsed = Parsed(cache, parser.input_format, {}, Sample())
    by_file = cache.groupBy("file").agg(F.collect_list(stats_json), F.collect_set(timed)).collect()
    for file, each, days in sorted(by_file):
        parts = [json.loads(bytes(part)) for part in each]
        parsed.file_stats[file] = reduce(merged, map(FileStats.model_validate, parts))
        parsed.file_stats[file].days = sorted(days)
        for part in parts:
            parsed.sample.add(Sample.model_validate(part["sample"]))
    try:
        every, source = parsed.file_stats.values(), parser.source
        if errors := [stats.error for stats in every if stats.error]:
            raise BadInput(errors[0])
        if source.where and not known and parsed.left_out and parsed.kinds.total() == parsed.kinds["rejected"] == 0:
            seen = "; ".join(
                f"'{name}' holds {', '.join(map(repr, [*values][:15])) or 'no other value'}"
                for name, values in parsed.sample.left_out.items()
            )
            raise BadInput(f"`where` keeps none of the {parsed.left_out:,} rows of {source.path}: {seen}. Correct it.")
        if found := [*known, *(name for stats in every for name in (*stats.columns, *stats.paths))]:
            parser.input_format.check(source, source.path, dict.fromkeys(found), parsed.sample.fields)
    except BadInput:
        cache.unpersist()
        raise
    return parsed


def merged(left: FileStats, right: FileStats) -> FileStats:
    """Merge the statistics of two parts of a Delta table, or of one file as two logs read it."""
    summed = ("kinds", "reasons", "positions", "finishes", "queries", "context", "result_attributes", "left_out")
    added = {name: getattr(left, name) + getattr(right, name) for name in summed}
    added["actions"] = {
        meaning: left.actions.get(meaning, Counter()) + right.actions.get(meaning, Counter())
        for meaning in left.actions | right.actions
    }
    either = {"error": left.error or right.error, "longest_gap": max(left.longest_gap, right.longest_gap)}
    both = {name: list(dict.fromkeys(getattr(left, name) + getattr(right, name))) for name in ("columns", "paths")}
    return left.model_copy(update=added | either | both | {"days": sorted({*left.days, *right.days})})


def rejected(parsed: DataFrame) -> DataFrame:
    """Return the rejected rows of these record batches."""
    fields = [*_PLACE, ("reason", pa.string()), ("raw", pa.string())]
    return record_batches.expand(parsed.where("kind = 'rejected'"), fields)


def reject_examples(parsed: DataFrame, values: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return the commonest reasons for rejection, each with its count, its first row and a value at fault."""
    first = F.min(F.struct("file", "line", F.substring("raw", 1, 200).alias("row")))
    reasons = rejected(parsed).groupBy("reason").agg(F.count("*").alias("rows"), first.alias("example"))
    commonest = reasons.orderBy(F.desc("rows"), "reason").limit(20).collect()
    return [row.asDict(True) | {"value": values.get(row["reason"])} for row in commonest]


def described(reject: dict[str, Any]) -> str:
    """Write one of `reject_examples`."""
    example, value = reject["example"], f"as for {reject['value']!r}, " if reject["value"] else ""
    where = f"row {example['line']} of {example['file']}: {example['row']!r}"
    return f"{reject['reason']}, {value}{reject['rows']:,} in all, such as {where}"


def _unusable(parsed: Parsed, what: str, file: str | None = None) -> BadInput:
    rows = parsed.packed.where(F.col("file") == file) if file else parsed.packed
    reasons = "; ".join(map(described, reject_examples(rows, parsed.sample.refused)[:3]))
    return BadInput(f"{what}: {reasons}. Correct the rows or the settings.")


def check_rejects(
    parsed: Parsed,
    path: str,
    most: float = MOST_REJECTED,
    fresh: Mapping[str, Counter[str]] | None = None,
    is_entire_log: bool = True,
) -> None:
    """Raise if too much is rejected: of all the rows, of the new ones, of one file, or of one day.

    `fresh` has the kinds of each file's rows that the lake does not hold yet. By default that is all of them.
    `is_entire_log` says that the lake holds no other files; otherwise, one bad row never stops the run.
    """
    kinds, limit = parsed.kinds, f", which is over {most:.0%}" if most else ""
    if kinds["rejected"] > max(most * kinds.total(), not is_entire_log):
        raise _unusable(parsed, f"{kinds['rejected']:,} of {kinds.total():,} rows of {path} cannot be used{limit}")
    fresh = {file: (fresh or {}).get(file, stats.kinds) for file, stats in parsed.file_stats.items()}
    new = sum(fresh.values(), Counter[str]())
    if new["rejected"] > max(1, most * new.total()):
        raise _unusable(parsed, f"{new['rejected']:,} of {new.total():,} new rows of {path} cannot be used{limit}")
    for file, stats in sorted(parsed.file_stats.items()):
        bad, (gap, line) = fresh[file]["rejected"], stats.longest_gap
        good = stats.kinds.total() - stats.kinds["rejected"]
        no_row_at_all = bad > good and not stats.unfinished and not stats.columns and not parsed.input_format.nested
        if no_row_at_all or bad > max(1, min(good, fresh[file].total() / 2)):
            what = f"{bad:,} of {fresh[file].total():,} new rows of {file} cannot be used"
        elif bad >= gap >= max(LEAST_GAP, good / max(len(stats.days), 1) / 2):
            what = (
                f"From row {line:,} of {file}, {gap:,} consecutive rows cannot be used, which is half a day's or more"
            )
        else:
            continue
        raise _unusable(parsed, what, file)


def nothing(spark: SparkSession, input_format: InputFormat) -> DataFrame:
    """Return an empty DataFrame with the columns that parsing gives."""
    return empty(spark, from_arrow_schema(pa.schema(_PLACE + input_format.fields)))
