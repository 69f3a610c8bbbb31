"""Query-entity pairs from the log, and the matcher's training rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.entities.batches import pack_pairs
from slatewise.features.entities.statistics import CLICK, DOCUMENT, PANEL, QUERY, RESULT, TAG
from slatewise.features.lexicon import Texts
from slatewise.infra import stream
from slatewise.infra.arrays import Ragged
from slatewise.infra.clock import DAY, SESSION_GAP
from slatewise.infra.frames import ddl, map_columns
from slatewise.infra.plan import PARTS, Plan
from slatewise.infra.store import pack

Link = Callable[[Texts], list[list[str]]]
RESULTS_USED = 5
RECENT = 3 * DAY
ROW_PAIRS = 64
FREQUENT = 0.1  # an entity with more than this share of the pairs is sub-sampled


def linked(rows: DataFrame, text: Column, link: Callable[[], Link]) -> DataFrame:
    """`rows` with `linked`: the entities that `link` finds in the text."""

    def add(batch: pa.RecordBatch) -> dict[str, Any]:
        return {name: batch[name] for name in kept} | {"linked": link()(Texts(batch["linked"].to_pylist(), 64))}

    kept = rows.columns
    return map_columns(rows.withColumn("linked", text), add, f"{ddl(rows)}, linked array<string>")


def ids_of(rows: Ragged, ids: list[str]) -> list[list[str]]:
    return [[ids[at] for at in rows[row].tolist()] for row in range(len(rows))]


def document_entities(documents: DataFrame, link: Callable[[], Link]) -> DataFrame:
    """(doc_id, entity_id): as the catalogue gives them, else as the title and summary name them."""
    given = documents.where("size(entity_ids) > 0").select("doc_id", F.explode("entity_ids").alias("entity_id"))
    rest = documents.where("size(entity_ids) = 0").select(
        "doc_id", F.concat_ws(" ", "title", F.substring("text", 1, 300)).alias("text")
    )
    return given.union(linked(rest, F.col("text"), link).select("doc_id", F.explode("linked")))


def entity_clicks(searches: DataFrame, of_documents: DataFrame) -> DataFrame:
    """Each click's entities, in the panel or through its document."""
    clicks = searches.select("search_key", "user_id", "query", F.col("time").alias("searched"), F.inline("clicks"))
    direct = clicks.where("entity_id is not null").withColumn("kind", F.lit(CLICK))
    through = (
        clicks.where("entity_id is null")
        .drop("entity_id")
        .join(of_documents, "doc_id", "inner")
        .withColumn("kind", F.lit(DOCUMENT))
    )
    return direct.unionByName(through).select("search_key", "user_id", "query", "searched", "time", "entity_id", "kind")


def period(plan: Plan) -> Column:
    """1, 2 and 3 for the held-out parts; 0 and down for slices of the fit period."""
    passed = [(F.col("time") >= edge).cast("int") for edge in (*plan.slices, plan.stage, plan.valid, plan.gate)]
    return reduce(Column.__add__, passed) - len(plan.slices)


def pairs(
    searches: DataFrame,
    clicks: DataFrame,
    of_documents: DataFrame,
    plan: Plan,
    link: Callable[[], Link],
    by_tag: Callable[[], Link] | None,
    slot_seen: tuple[float, ...],
) -> DataFrame:
    """(query, entity_id, kind, part, weight, users, recent)"""
    typed = searches.where("query != ''")

    def of_kind(rows: DataFrame, kind: int, entity: Column, weight: Column | None = None) -> DataFrame:
        return rows.select(
            "query",
            "user_id",
            "time",
            entity.alias("entity_id"),
            F.lit(kind).alias("kind"),
            (F.lit(1.0) if weight is None else weight).alias("weight"),
        )

    in_turn = Window.partitionBy("user_id").orderBy("time", "search_key")
    turns = typed.where("user_id is not null").select(
        "query", "user_id", "time", F.lead(F.struct("query", "time")).over(in_turn).alias("next")
    )
    moved = turns.where((F.col("next.time") - F.col("time") <= SESSION_GAP) & (F.col("next.query") != F.col("query")))
    following = linked(
        moved.select("query", "user_id", F.col("next.time").alias("time"), F.col("next.query").alias("next")),
        F.col("next"),
        link,
    )
    # One list for each query: its last of the fit period, else its first since.
    nearest = F.when(F.col("time") < plan.stage, -F.col("time")).otherwise(F.col("time"))
    once = (
        typed.groupBy("query")
        .agg(
            F.min_by(
                F.struct("user_id", "time", F.slice(activity.engine_order(), 1, RESULTS_USED).alias("top")),
                F.struct(nearest, "search_key"),
            ).alias("one")
        )
        .select("query", "one.*")
    )
    ranked = once.select("query", "user_id", "time", F.posexplode("top").alias("place", "doc_id")).join(
        of_documents, "doc_id", "inner"
    )
    # Showings are many, and who saw them does not matter: with no user, they add up before the shuffle.
    nobody = F.lit(None).cast("string").alias("user_id")
    slots = typed.select("query", nobody, "time", F.posexplode("entities").alias("place", "entity_id"))
    seen = F.get(F.lit(list(slot_seen)), F.least("place", F.lit(len(slot_seen) - 1)))
    kinds = [
        clicks.where("query != ''").select("query", "user_id", "time", "entity_id", "kind", F.lit(1.0).alias("weight")),
        of_kind(following, QUERY, F.explode("linked")),
        of_kind(ranked, RESULT, F.col("entity_id"), 1 / (1 + F.col("place"))),
        of_kind(slots, PANEL, F.col("entity_id"), seen),
    ]
    if by_tag:
        kinds.append(of_kind(linked(once.drop("top"), F.col("query"), by_tag), TAG, F.explode("linked")))
    decayed = F.col("weight") * F.exp((F.col("time") - plan.last) / RECENT)
    each = reduce(DataFrame.union, kinds).groupBy("query", "entity_id", "kind", period(plan).alias("part"), "user_id")
    by_user = each.agg(F.sum("weight").alias("weight"), F.sum(decayed).alias("recent"), F.count("*").alias("rows"))
    # A visitor with no id is a new person each time.
    people = F.when(F.isnull("user_id"), F.col("rows")).otherwise(1)
    return by_user.groupBy("query", "entity_id", "kind", "part").agg(
        *(
            F.sum(value).cast("float").alias(name)
            for name, value in (("weight", F.col("weight")), ("users", people), ("recent", F.col("recent")))
        )
    )


def matcher_rows(
    pairs: DataFrame,
    row_of: Callable[[], dict[str, int]],
    buckets: int,
    files: int,
    seed: int,
    keep: Callable[[DataFrame], DataFrame],
) -> DataFrame:
    """Pairs that pass the filters, repeated by how many people made them, as rows of `stream.SCHEMA`."""
    kind, users = F.col("kind"), F.col("users")
    pairs = pairs.withColumn("period", F.greatest("part", F.lit(0)))

    def so_far(*keys: str) -> WindowSpec:
        """A pair is filtered and sampled by its own period and those before, never by clicks that will judge it."""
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
    rows = kept.select(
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

    return rows.repartition(files, "draw").sortWithinPartitions("part", "draw").mapInArrow(pack_rows, stream.SCHEMA)
