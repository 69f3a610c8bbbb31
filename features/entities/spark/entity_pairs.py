"""Mines query-entity pairs from the log."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, Protocol

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.entities.statistics import CLICK, DOCUMENT, PANEL, QUERY, RESULT, TAG, Entities
from slatewise.features.lexicon import Texts
from slatewise.features.ranking.spark import position_bias
from slatewise.infra.clock import DAY, SESSION_GAP
from slatewise.infra.frames import ddl, map_columns
from slatewise.infra.plan import Plan

Link = Callable[[Texts], list[list[str]]]
RESULTS_USED = 10
RECENT = 3 * DAY


class EntityLookup(Protocol):
    """A release's entities, and the two ways to find them in a text."""

    @property
    def entities(self) -> Entities: ...

    def link(self, texts: Texts) -> list[list[str]]: ...

    def by_tag(self, texts: Texts) -> list[list[str]]: ...


def linked(rows: DataFrame, text: Column, link: Callable[[], Link]) -> DataFrame:
    """Add the column `linked` to `rows`: the ids of the entities that `link` finds in the text."""

    def add(batch: pa.RecordBatch) -> dict[str, Any]:
        return {name: batch[name] for name in kept} | {"linked": link()(Texts(batch["linked"].to_pylist(), 64))}

    kept = rows.columns
    return map_columns(rows.withColumn("linked", text), add, f"{ddl(rows)}, linked array<string>")


def among(rows: DataFrame, entity_ids: DataFrame) -> DataFrame:
    """Return the rows whose `entity_id` is one of the release's entities."""
    return rows.join(entity_ids, "entity_id", "left_semi")


def document_entities(documents: DataFrame, files: Callable[[], EntityLookup]) -> DataFrame:
    """Return (doc_id, entity_id): the entities that the catalogue gives a document, else those that it names.

    Names are looked for in the title and the start of the text.
    """
    given = documents.where("size(entity_ids) > 0").select("doc_id", F.explode("entity_ids").alias("entity_id"))
    rest = documents.where("size(entity_ids) = 0").select(
        "doc_id", F.concat_ws(" ", "title", F.substring("text", 1, 300)).alias("text")
    )
    return given.union(linked(rest, F.col("text"), lambda: files().link).select("doc_id", F.explode("linked")))


def entity_clicks(searches: DataFrame, of_documents: DataFrame) -> DataFrame:
    """Return a row for each click and its entity, whether that was clicked in the panel or through a document."""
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
    """Return a row's period: 1, 2 and 3 for stacking, validation and test; 0 and down for the slices of train."""
    passed = [
        (F.col("time") >= edge).cast("int")
        for edge in (*plan.slices, plan.stacking_from, plan.validation_from, plan.test_from)
    ]
    return reduce(Column.__add__, passed) - len(plan.slices)


def pairs(
    searches: DataFrame,
    clicks: DataFrame,
    of_documents: DataFrame,
    plan: Plan,
    files: Callable[[], EntityLookup],
) -> DataFrame:
    """Return the pairs of every kind, totalled by period, as (query, entity_id, kind, part, weight, users, recent)."""
    typed = searches.where("query != ''")
    slot_propensity = position_bias.of_panels(searches.where(F.col("time") < plan.stacking_from))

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
        lambda: files().link,
    )
    # One list for each query: its last of the train period, else its first since.
    nearest = F.when(F.col("time") < plan.stacking_from, -F.col("time")).otherwise(F.col("time"))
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
    # Impressions are many, and who saw them does not matter: with no user, they add up before the shuffle.
    no_user = F.lit(None).cast("string").alias("user_id")
    slots = typed.select("query", no_user, "time", F.posexplode("entities").alias("place", "entity_id"))
    propensity = F.get(F.lit(list(slot_propensity)), F.least("place", F.lit(len(slot_propensity) - 1)))
    kinds = [
        clicks.where("query != ''").select("query", "user_id", "time", "entity_id", "kind", F.lit(1.0).alias("weight")),
        of_kind(following, QUERY, F.explode("linked")),
        of_kind(ranked, RESULT, F.col("entity_id"), 1 / (1 + F.col("place"))),
        of_kind(slots, PANEL, F.col("entity_id"), propensity),
    ]
    if any(files().entities.tags):
        kinds.append(
            of_kind(linked(once.drop("top"), F.col("query"), lambda: files().by_tag), TAG, F.explode("linked"))
        )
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
