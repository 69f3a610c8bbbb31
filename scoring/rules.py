"""Turns the settings' rules into a release's, by finding the documents that their conditions match."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.infra import settings
from slatewise.infra.arrays import IdMap
from slatewise.infra.logged_values import number_of, spelt
from slatewise.infra.text import keys_of, query_key
from slatewise.serving.rules import Rule


def _has(name: str, values: Sequence[str]) -> Column:
    if name == "doc_id":
        return F.col(name).isin(*values)
    words = F.array(*(F.lit(value.strip().lower()) for value in values))
    is_number = F.try_element_at("numbers", F.lit(name)).isin([number_of(spelt(value)) for value in values])
    return F.arrays_overlap(F.try_element_at("categories", F.lit(name)), words) | is_number


def resolved(rule: settings.Rule, documents: DataFrame, logged: Collection[str]) -> Rule:
    """Return a rule as it is served. Its conditions on the names in `logged` are left for each request to answer."""
    fixed = {name: values for name, values in rule.where.items() if name == "doc_id" or name not in logged}
    ids = fixed.get("doc_id")  # these need not be in the catalogue
    if fixed.keys() - {"doc_id"}:
        for name, values in fixed.items():
            documents = documents.where(_has(name, values))
        ids = documents.select("doc_id").toArrow()["doc_id"].to_pylist()
    return Rule(
        rule.action,
        rule.position,
        None if rule.query is None else query_key(rule.query),
        rule.market,
        {name: [spelt(value) or "" for value in values] for name, values in rule.where.items() if name not in fixed},
        None if ids is None else IdMap(keys_of(ids)),
    )
