"""Gives each request its user's attributes, and its results' earlier ones, as they were at its time."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.infra.clock import NEVER
from slatewise.infra.frames import attribute_values
from slatewise.infra.logged_values import PAST
from slatewise.infra.search_columns import SQL_TYPES

_REQUEST = ["search_key", "time"]


def _at_the_time(asked: DataFrame, versions: DataFrame, key: str) -> DataFrame:
    """Return, for each request and id of `asked`, the `values` of each attribute in its first version to outlast it."""
    later = asked.join(versions.select(key, "name", "values", "until", "version"), key, "inner").where("until > time")
    first = F.min_by("values", F.struct("until", "version")).alias("values")
    return later.groupBy(*_REQUEST, key, "name").agg(first)


def _entry(name: Column, doc: Column, value: Column) -> Column:
    return F.struct(name.alias("name"), doc.cast("string").alias("doc_id"), value.alias("value")).alias("entry")


@dataclass(frozen=True)
class Attributes:
    """The rows of `clean/users` and of `clean/past_values`, where the site has any."""

    users: DataFrame | None = None
    past: DataFrame | None = None

    def __bool__(self) -> bool:
        return self.users is not None or self.past is not None

    def _of_users(self, requests: DataFrame, users: DataFrame) -> DataFrame:
        now = users.select("user_id", F.explode(attribute_values()).alias("name", "values"))
        versions = now.withColumns({"until": F.lit(NEVER), "version": F.lit(0)})
        if self.past is not None:
            versions = versions.unionByName(self.past.where("user_id is not null").select(versions.columns))
        found = _at_the_time(requests.select(*_REQUEST, "user_id"), versions, "user_id")
        # A whole number is spelt as a log's would be.
        value = F.regexp_replace("value", r"^(-?[0-9]+)\.0$", "$1")
        each = found.withColumn("value", F.explode("values"))
        return each.select(*_REQUEST, _entry(F.col("name"), F.lit(None), value))

    def _of_documents(self, requests: DataFrame, past: DataFrame) -> DataFrame:
        found = _at_the_time(requests.select(*_REQUEST, F.explode("results").alias("doc_id")), past, "doc_id")
        name, value = F.concat(F.lit(PAST), "name"), F.concat("name", F.lit("="), "value")
        each = found.withColumn("value", F.explode_outer("values"))
        return each.select(*_REQUEST, _entry(name, F.col("doc_id"), value))

    def added_to(self, requests: DataFrame) -> DataFrame:
        """Add entries to the requests' `attributes`. A result's attribute that has not changed since gets none."""
        parts = [] if self.users is None else [self._of_users(requests, self.users)]
        parts += [] if self.past is None else [self._of_documents(requests, self.past)]
        if not parts:
            return requests
        entries = parts[0] if len(parts) == 1 else parts[0].union(parts[1])
        more = entries.groupBy(*_REQUEST).agg(F.sort_array(F.collect_list("entry")).alias("more"))
        none = F.array().cast(SQL_TYPES["attributes"])
        both = F.concat(F.coalesce("attributes", none), F.coalesce("more", none))
        return requests.join(more, _REQUEST, "left").withColumn("attributes", both).drop("more")
