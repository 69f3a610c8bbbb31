"""The values that documents' and users' attributes had before they changed: the rows of `clean/past_values`.

A row has `doc_id` or `user_id`, an attribute's `name`, its `values` as text, and the instant `until` which they held.
"""

from __future__ import annotations

from collections.abc import Collection

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from slatewise.infra.frames import attribute_values

_IDS = ("doc_id", "user_id")


def _stored(rows: DataFrame, key: str, source: str, until: Column, version: Column) -> DataFrame:
    """Select the table's columns. Of two rows with one `until`, the lower `version` held first."""
    return rows.select(
        *((F.col(key) if name == key else F.lit(None).cast("string")).alias(name) for name in _IDS),
        *("name", "values", until.cast("long").alias("until"), version.cast("long").alias("version")),
        F.lit(source).alias("source"),
        F.to_date(F.timestamp_micros(until)).alias("day"),
    )


def between_snapshots(
    old: DataFrame, new: DataFrame, key: str, names: Collection[str], until: int, version: int
) -> DataFrame:
    """Return the old snapshot's values of these attributes, where the new one has others for the same id."""
    before, after = (
        rows.select(key, attribute_values().alias(side)) for rows, side in ((old, "before"), (new, "after"))
    )
    both = before.join(after, key, "inner").withColumn("name", F.explode(F.array(*map(F.lit, names))))
    was, now = (F.try_element_at(side, F.col("name")) for side in ("before", "after"))
    changed = both.where(~was.eqNullSafe(now)).withColumn("values", was)
    return _stored(changed, key, "snapshots", F.lit(until), F.lit(version))


def between_events(updates: DataFrame, key: str, source: str) -> DataFrame:
    """Return each value that a later update changed, from the rows of `snapshots.of_events`."""
    cleared = F.transform(F.filter("cleared", lambda name: name.startswith("@")), lambda name: F.substr(name, F.lit(2)))
    given = updates.withColumn("all", attribute_values())
    each = given.withColumn("name", F.explode(F.array_union(F.map_keys("all"), F.coalesce(cleared, F.array()))))
    in_turn = Window.partitionBy(key, "name").orderBy("time", "key")
    followed = each.withColumn("values", F.try_element_at("all", F.col("name"))).withColumns(
        {"until": F.lead("time").over(in_turn), "next": F.lead("values").over(in_turn)}
    )
    changed = followed.where(F.col("until").isNotNull() & ~F.col("values").eqNullSafe(F.col("next")))
    return _stored(changed, key, source, F.col("until"), F.col("time"))
