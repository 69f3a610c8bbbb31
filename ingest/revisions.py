"""The reconciling of stored events with log files that have changed, or have reappeared under another name.

A stored row is dropped in three cases. It has just been read again, from whatever file. Or its own file has a new
version that covers its time and has edited it out: it stood between two rows that are still there, or a row of the same
search has taken its place. Or its file is gone, and new files hold a version of it and of most rows of its day.
All else stays, so rows that rotation or truncation cut from either end of a file are kept.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Row, Window
from pyspark.sql import functions as F

from slatewise.infra import record_batches
from slatewise.infra.clock import SECOND
from slatewise.infra.errors import BadInput
from slatewise.infra.frames import arrow_schema, table
from slatewise.infra.ledger import FileStats
from slatewise.infra.record_batches import PackedBatch
from slatewise.ingest import events
from slatewise.ingest.hashing import hashed, hashed_together
from slatewise.ingest.input_format import NOT_UNDERSTOOD, TIMED

MOST_LOST, LEAST_LOST = 0.2, 5  # a share of a day's rows; a number of rows
STRAGGLERS = 5  # old rows that may come again at the head of a rotated file without saying what period it covers
# Two versions of one row have the same second and position, and the same search id or the same user and query.
_MATCH_KEYS = ("by_id", "by_user")
_ROWS = (
    "file string, kind string, day date, batch_id long, at int, line long, time long, reason string, key long,"
    " origin long, by_id long, by_user long, identified boolean"
)


@dataclass(frozen=True)
class Changes:
    """What is known of the files before their rows are compared."""

    revised: list[str]  # stored files that have other content now
    reread: list[str]  # stored files with the same content, read with other settings
    vanished: list[str]  # stored files that no log holds any more
    may_shrink: list[str]  # files that replace their whole period, whatever is lost
    finished: list[int]  # origins of stored rows that were half written, and have now been read in full
    other_settings: bool  # whether any stored row may have been read with other settings


@dataclass
class Revision:
    """The effect of newly read rows on the stored events."""

    fresh: defaultdict[str, Counter[str]]  # by file, the kinds of the rows that the lake did not hold
    days: set[date] = field(default_factory=set)  # the days whose searches or clicks change
    # The statistics of the rows that stay, for each stored file that must be rewritten.
    remaining: dict[str, FileStats] = field(default_factory=dict)
    packed: DataFrame | None = None  # the record batches of those rows


def _with_ids(stored: DataFrame) -> DataFrame:
    return stored.withColumn("batch_id", F.xxhash64("file", "payload"))


def _rows(stored: DataFrame) -> DataFrame:
    schema = arrow_schema(_ROWS)

    def expand(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for packed_batch, rows in record_batches.each(batches):
            found = {
                name: pa.repeat(pa.scalar(packed_batch[name], schema.field(name).type), len(rows))
                for name in schema.names[:4]
            }
            found |= {name: rows[name] for name in ("line", "time", "reason", "key", "origin")}
            when = [rows["kind"], pc.divide(rows["time"], SECOND), rows["position"]]
            named, timed = hashed(rows["search_id"]) != 0, np.full(len(rows), packed_batch["kind"] in TIMED)
            found["by_id"] = pa.array(hashed_together([*when, rows["search_id"]]), mask=~named)
            found["by_user"] = pa.array(hashed_together([*when, rows["user_id"], rows["query"]]), mask=~timed)
            found["identified"] = named | (hashed(rows["user_id"]) != 0)
            yield from table(found | {"at": np.arange(len(rows))}, schema).to_batches()

    return _with_ids(stored).mapInArrow(expand, _ROWS).withColumn("used", ~F.col("kind").isin(*NOT_UNDERSTOOD))


def _is_true(condition: Column) -> Column:
    return F.coalesce(condition, F.lit(False))


def _matched(old: DataFrame, new: DataFrame, changes: Changes) -> DataFrame:
    """Flag the stored rows that match new ones.

    `same`: a new row has its content. `again`: it has been read again. `anchor`: it has been read again from its own
    file.
    """
    ids = ["key", *["origin"] * changes.other_settings]
    for name in ids:
        old = old.join(new.groupBy(name).agg(F.collect_set("file").alias(f"files_by_{name}")), name, "left")
    files = F.flatten(F.array_compact(F.array(*(f"files_by_{name}" for name in ids))))
    return old.withColumns(
        {
            "same": F.isnotnull("files_by_key"),
            "again": (F.size(files) > 0) | F.col("file").isin(changes.reread) | F.col("origin").isin(changes.finished),
            "anchor": F.col("used") & F.array_contains(files, F.col("file")),
        }
    ).drop(*(f"files_by_{name}" for name in ids))


def _edited(old: DataFrame, new: DataFrame, changes: Changes) -> DataFrame:
    """Flag as `dropped` the rows that their file's new version edited out, and as `lost` those with no replacement.

    A stored row has a `twin` if one of the file's new rows is another version of it.
    """
    line, time, used, missing = F.col("line"), F.col("time"), F.col("used"), ~F.col("again")
    new = new.where(used & F.col("file").isin(changes.revised))
    for name in _MATCH_KEYS:
        added = new.where("fresh").select("file", name, F.lit(True).alias(f"twin_{name}")).distinct()
        old = old.join(added, ["file", name], "left")
    old = old.withColumn("twin", used & _is_true(F.coalesce(*(f"twin_{name}" for name in _MATCH_KEYS))))
    before = (
        old.where(used)
        .groupBy("file")
        .agg(
            F.min(F.when(F.col("anchor"), line)).alias("first_anchor"),
            F.max(F.when(F.col("anchor"), line)).alias("last_anchor"),
            (F.avg(F.col("twin").cast("int")) > 0.5).alias("mostly_twins"),
            F.min(line).alias("first_line"),
            F.count_if("anchor").alias("kept"),
            F.min(time).alias("began"),
            F.max(time).alias("ended"),
        )
    )
    within = F.col("fresh") & (time > F.col("began")) & (time < F.col("ended"))
    after = (
        new.join(before, "file", "inner")
        .groupBy(*before.columns)
        .agg(
            F.min(time).alias("begins"),
            F.max(time).alias("ends"),
            F.collect_set("day").alias("days"),
            F.min_by("fresh", "line").alias("opens_fresh"),
            (F.avg(within.cast("int")) > 0.5).alias("same_period"),
        )
    )
    on_its_days = F.isnull("day") | F.array_contains("days", F.col("day"))
    covered = F.isnull(time) | (time.between(F.col("begins"), F.col("ends")) & on_its_days)
    anchored = F.isnotnull("first_anchor")
    at_an_edited_end = (line > F.col("last_anchor")) | ((line < F.col("first_anchor")) & F.col("opens_fresh"))
    inside = line.between(F.col("first_anchor"), F.col("last_anchor"))
    # A file that has lost its head covers a period only from where the rows that it kept outnumber those it did not.
    vote = F.when(F.col("anchor"), 1).when(inside & used & ~F.col("twin"), -1).otherwise(0)
    lead = F.sum(vote).over(Window.partitionBy("file").orderBy("line"))
    among_stragglers = inside & (F.col("first_anchor") > F.col("first_line")) & (lead < STRAGGLERS) & ~F.col("twin")
    edited = (inside & ~among_stragglers) | (F.col("twin") & at_an_edited_end) | ~used
    forced = F.col("file").isin(changes.may_shrink)
    replaced = F.when(anchored, edited).otherwise(F.col("mostly_twins")) | forced
    # Other rows for the same period may be a correction or another server's log. Only the user can say.
    doubtful = ~anchored & F.col("same_period") & ~F.col("mostly_twins")
    doubtful |= among_stragglers & (F.col("ends") <= F.col("ended")) & (F.col("kept") > STRAGGLERS)
    return old.join(after, "file", "left").withColumns(
        {
            "dropped": _is_true(missing & covered & replaced),
            "lost": _is_true(missing & covered & used & ~forced & (doubtful | (replaced & ~F.col("twin")))),
        }
    )


def _superseded(old: DataFrame, new: DataFrame, changes: Changes) -> DataFrame:
    """Also mark as `dropped` the rows of vanished files that have been written again, corrected, under other names."""
    fresh = new.where(F.col("fresh") & F.col("used"))
    by_id = fresh.select("by_id", F.lit(True).alias("same_id")).distinct()
    by_user = fresh.groupBy("by_user").agg(F.bool_or(F.isnull("by_id")).alias("has_no_id"))
    # Where both rows have a search id, only that can say that they are one search.
    same_user = F.isnotnull("has_no_id") & (F.col("has_no_id") | F.isnull("by_id"))
    twin = F.col("file").isin(changes.vanished) & F.col("used") & (F.isnotnull("same_id") | same_user)
    found = F.when(F.col("identified") & F.col("used"), (twin | F.col("again")).cast("int"))
    most = F.avg(found).over(Window.partitionBy("file", "day")) > 0.5
    joined = old.join(by_id, "by_id", "left").join(by_user, "by_user", "left")
    return joined.withColumn("dropped", F.col("dropped") | _is_true(twin & most))


def _check_losses(outcomes: list[Row]) -> None:
    held, lost = Counter[tuple[str, date]](), Counter[tuple[str, date]]()
    for row in outcomes:
        held[row.file, row.day] += row.rows * (row.kind not in NOT_UNDERSTOOD)
        lost[row.file, row.day] += row.lost
    heavy_losses = Counter[str]()
    for (file, day), count in lost.items():
        heavy_losses[file] += count * (count > MOST_LOST * held[file, day])
    for file, count in heavy_losses.most_common(1):
        if count >= LEAST_LOST:
            raise BadInput(
                f"{file} has changed, and {count:,} rows that it held for the period that it still covers are gone. If"
                " they are meant to go, run once with allow_shrink = true for its log. To keep them beside the new"
                " rows, put the new rows under another name."
            )


def _taken(stored: DataFrame, rows: DataFrame) -> DataFrame:
    def take(batches: Iterable[pa.RecordBatch]) -> Iterator[PackedBatch]:
        for packed_batch, batch_rows in record_batches.each(batches):
            yield (
                packed_batch
                if len(packed_batch["at"]) == len(batch_rows)
                else packed_batch | record_batches.wrap(batch_rows.take(packed_batch["at"]), "zstd")
            )

    chosen = rows.groupBy("batch_id").agg(F.sort_array(F.collect_set("at")).alias("at"))
    return record_batches.make(
        _with_ids(stored).join(chosen, "batch_id", "inner"), take, f"{events.LABELS}, log string"
    )


def revise(stored: DataFrame, arrived: DataFrame, changes: Changes, keep: Callable[[DataFrame], DataFrame]) -> Revision:
    """Compare the rows that have just been read with all those of the stored files that they may bear on."""
    old, new = keep(_rows(stored)), _rows(arrived)
    known = old.select("key", F.lit(False).alias("fresh")).distinct()
    new = keep(new.join(known, "key", "left").fillna({"fresh": True}))
    revision = Revision(defaultdict(Counter))
    for file, kind, day, count in new.where("fresh").groupBy("file", "kind", "day").count().collect():
        revision.fresh[file][kind] += count
        revision.days |= {day} if kind in TIMED else set()

    old = keep(_matched(old, new, changes))
    missing = old.where(~F.col("again") & (F.col("used") | F.col("file").isin(changes.revised)))
    incomplete = {file for (file,) in missing.select("file").distinct().collect()}
    if incomplete.intersection(changes.revised):
        old = keep(_edited(old, new, changes))
    else:
        old = old.withColumns({"dropped": F.lit(False), "lost": F.lit(False)})
    if incomplete.intersection(changes.vanished):
        old = keep(_superseded(old, new, changes))
    stays = ~F.col("again") & ~F.col("dropped")
    counts = {"rows": F.lit(True), "stay": stays, "lost": F.col("lost"), "differ": ~stays & ~F.col("same")}
    outcomes = (
        old.groupBy("file", "kind", "day", "reason")
        .agg(*(F.count_if(condition).alias(name) for name, condition in counts.items()))
        .collect()
    )
    _check_losses(outcomes)

    rewritten = {*changes.revised, *changes.reread, *(row.file for row in outcomes if row.stay < row.rows)}
    revision.remaining = {file: FileStats() for file in rewritten}
    for row in outcomes:
        revision.days |= {row.day} if row.differ and row.kind in TIMED else set()
        if row.stay and row.file in rewritten:
            stats = revision.remaining[row.file]
            stats.kinds[row.kind] += row.stay
            stats.reasons += Counter({row.reason: row.stay * (row.kind == "rejected")})
            stats.days = sorted({*stats.days, *[row.day] * (row.kind in TIMED)})
    if staying := [file for file, stats in revision.remaining.items() if stats.kinds]:
        revision.packed = _taken(stored, old.where(stays & F.col("file").isin(staying)))
    return revision
