"""Turns a catalogue's parsed rows into one row for each id, with one type for each attribute."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from slatewise.infra import record_batches
from slatewise.infra.amounts import MISSING
from slatewise.ingest.catalogues import ATTRIBUTE
from slatewise.ingest.input_format import DOCUMENT, TEXTS
from slatewise.ingest.records import Record

Fields = Sequence[tuple[str, pa.DataType]]
_MAPS = ("numbers", "categories")
MOST_ATTRIBUTES = 1000


def _natural(value: Any) -> Any:
    """Return a sort key under which `part-9` comes before `part-10`."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), value) if isinstance(value, str) else value


def updated(rows: list[Record], fields: Fields) -> Record:
    """Apply one id's rows in order. A row sets the fields that it has, and a blank clears only an earlier file's."""
    held: dict[str, tuple[str, Any]] = {}  # each field's file and value
    for row in sorted(rows, key=lambda row: row["order"]):
        for name in (*(row["cleared"] or ()), *(n for n in row["blank"] or () if held.get(n, "?")[0] != row["file"])):
            held.pop(name, None)
        numbers, categories = (dict(row.get(name) or ()) for name in _MAPS)
        held |= {name: (row["file"], row[name]) for name, _ in fields if name not in _MAPS and row[name]}
        held |= {ATTRIBUTE + n: (row["file"], (numbers.get(n), categories.get(n))) for n in numbers | categories}
    attributes = sorted((name[1:], both) for name, (_, both) in held.items() if name.startswith(ATTRIBUTE))
    return {name: held[name][1] if name in held else [] if kind == TEXTS else None for name, kind in fields} | {
        name: [(key, both[at]) for key, both in attributes if both[at] is not None] for at, name in enumerate(_MAPS)
    }


def merged(rows: DataFrame, keys: Sequence[str], fields: Fields, order: Sequence[str] = ("file", "line")) -> DataFrame:
    """Return one row for each id, from rows with `fields`, `file`, `cleared`, `blank` and the columns of `order`."""
    names, schema = [name for name, _ in fields], pa.schema(fields)
    row = F.struct(*names, "file", "cleared", "blank", *(F.col(name).alias(f"by_{name}") for name in order))
    groups = rows.groupBy(*keys).agg(F.collect_list(row).alias("rows"))

    def apply(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            each = (
                [row | {"order": [_natural(row[f"by_{name}"]) for name in order]} for row in rows]
                for rows in batch["rows"].to_pylist()
            )
            yield pa.RecordBatch.from_pylist([updated(rows, fields) for rows in each], schema)

    alone = groups.where("size(rows) = 1").select(F.inline("rows")).select(names)
    return alone.union(groups.where("size(rows) > 1").select("rows").mapInArrow(apply, from_arrow_schema(schema)))


def of_events(events: DataFrame, kind: str) -> DataFrame:
    """Return the updates that the events of this kind make to documents or users, as rows with `time` and `key`."""
    fields = [("time", pa.int64()), ("key", pa.int64()), ("cleared", TEXTS), ("document", pa.struct(DOCUMENT))]
    rows = record_batches.expand(events.where(f"day is null and kind = '{kind}'"), fields)
    return rows.select("*", "document.*", F.col("document.doc_id").alias("user_id")).drop("document")


def with_updates(catalogue: DataFrame, updates: DataFrame, fields: Fields) -> DataFrame:
    """Add to a catalogue what the rows of `of_events` say of the ids that it lacks."""
    rows, key = updates.withColumns({"file": F.lit(""), "blank": F.col("cleared")}), fields[0][0]
    return catalogue.unionByName(merged(rows, [key], fields, ("time", "key")).join(catalogue, key, "left_anti"))


def typed(documents: DataFrame, categories: Sequence[str]) -> tuple[DataFrame, dict[str, dict[str, Any]]]:
    """Keep each attribute as a number if most of its values are, and else as a category. Also return what was chosen.

    The parser gives a value that can be a number in both forms. `categories` names attributes that are never numbers.
    """
    names = F.explode(F.array_union(F.map_keys("numbers"), F.map_keys("categories"))).alias("name")
    is_number, first = F.expr("map_contains_key(numbers, name)"), F.expr("get(categories[name], 0)")
    is_text = ~is_number & ~first.isin(*MISSING)
    counts = (
        documents.select(names, *_MAPS)
        .groupBy("name")
        .agg(F.count_if(is_number), F.count_if(is_text), F.min(F.when(is_text, first)))
    )
    found = {
        name: {"type": "number" if numbers > texts and name not in categories else "category"}
        | {"numbers": numbers, "texts": texts, "example": example and example[:40]}
        for name, numbers, texts, example in counts.orderBy("name").limit(MOST_ATTRIBUTES).collect()
    }
    numeric = [name for name, each in found.items() if each["type"] == "number"]

    def only_a_number(name: Column, _: Column) -> Column:
        return name.isin(numeric) | ~F.array_contains(F.map_keys("categories"), name)

    kept = {
        "numbers": F.map_filter("numbers", only_a_number),
        "categories": F.map_filter("categories", lambda name, _: ~name.isin(numeric)),
    }
    return documents.withColumns(kept), found
