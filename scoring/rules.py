"""Turns the settings' rules into a release's, by finding the documents that their conditions match."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.spark.shards import requests_of
from slatewise.infra import settings
from slatewise.infra.arrays import IdMap
from slatewise.infra.clock import DAY
from slatewise.infra.frames import map_columns
from slatewise.infra.logged_values import number_of, spelt
from slatewise.infra.plan import Plan
from slatewise.infra.text import keys_of, query_key
from slatewise.serving.rules import Condition, Rule

LATELY = 7 * DAY


def _has(name: str, values: Sequence[str]) -> Column:
    words = F.array(*(F.lit(value.strip().lower()) for value in values))
    is_number = F.try_element_at("numbers", F.lit(name)).isin([number_of(spelt(value)) for value in values])
    return F.arrays_overlap(F.try_element_at("categories", F.lit(name)), words) | is_number


class Names(NamedTuple):
    """Where the attributes that a rule may name come from. One name may be in several."""

    logged: Collection[str]
    of_users: Collection[str]
    of_documents: Collection[str]


def resolved(rule: settings.RuleSettings, documents: DataFrame, names: Names) -> Rule:
    """Return a rule as it is served."""

    def condition(name: str, values: list[str]) -> Condition:
        if name == "doc_id":  # these need not be in the catalogue
            return Condition(name, docs=IdMap(keys_of(value.strip() for value in values)))
        found = documents.where(_has(name, values)).select("doc_id")
        docs = IdMap(keys_of(found.toArrow()["doc_id"].to_pylist() if name in names.of_documents else ()))
        asked = [spelt(value) or "" for value in values] * (name in names.logged or name in names.of_users)
        return Condition(name, asked, name in names.of_users and name not in names.logged, docs)

    query = None if rule.query is None else query_key(rule.query)
    return Rule(rule.action, tuple(starmap(condition, rule.where.items())), rule.position, query, rule.market)


def is_idle(rule: Rule, pipeline: FeaturePipeline, plan: Plan) -> bool:
    """Return whether a rule matches no result in the last week's searches that it could apply to."""
    searches = pipeline.searches.where((F.size("results") > 0) & (F.col("time") >= plan.last - LATELY))
    for column, wanted in (("query", rule.query), ("market", rule.market)):
        searches = searches if wanted is None else searches.where(F.col(column) == wanted)
    of_lists = replace(rule, conditions=tuple(each for each in rule.conditions if not each.is_of_user))

    def matches(batch: pa.RecordBatch) -> dict[str, Any]:
        rows = pa.Table.from_batches([batch])
        return {"found": [bool(of_lists.matches(requests_of(rows)).any())]}

    return not map_columns(activity.as_requests(searches), matches, "found boolean").where("found").head()
