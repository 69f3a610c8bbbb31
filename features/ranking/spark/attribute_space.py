"""Chooses, from the train period, which logged attributes and values become features."""

from __future__ import annotations

from collections import defaultdict
from itertools import chain, islice, zip_longest

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.ranking.attributes import Attribute, AttributeSpace
from slatewise.features.ranking.spark.as_of import Attributes
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra.plan import Plan

MOST_SEARCHES, MOST_NAMES, MOST_VALUES, MOST_TRAITS, MOST_ACTIONS = 100_000, 24, 48, 24, 6
LEAST_PEOPLE, LEAST_SHARE = 30, 0.005  # that have a value, for it to be a feature; the share is of the commonest's
FEW_NUMBERS = 12  # a number with no more values than this may be a code, so each is a feature too
QUANTILES = np.linspace(0, 1, 17).tolist()


def _in_turn(lists: dict[str, list[str]], most: int) -> set[tuple[str, str]]:
    """Return the first `most` (name, item), taking from each name's list in turn."""
    turns = zip_longest(*([(name, item) for item in items] for name, items in lists.items()))
    return set(islice(filter(None, chain.from_iterable(turns)), most))


def _logged(entries: DataFrame, min_users: int) -> dict[str, Attribute]:
    """Describe the commonest names among these (person, name, value)."""
    number = F.col("value").try_cast("double")
    number = F.when(F.abs(number) < 1e300, number)
    names = entries.groupBy("name").agg(
        F.count("*").alias("count"),
        F.count(number).alias("numbers"),
        F.approx_count_distinct("value").alias("distinct"),
        F.percentile_approx(number, QUANTILES, 10_000).alias("quantiles"),
    )
    found = names.orderBy(F.desc("count"), "name").limit(MOST_NAMES).collect()
    if not found:
        return {}
    numeric = {row["name"]: row for row in found if 2 * row["numbers"] > row["count"]}
    coded = [row["name"] for row in found if row["name"] not in numeric or row["distinct"] <= FEW_NUMBERS]
    counts = entries.where(F.col("name").isin(coded)).groupBy("name", "value").agg(F.countDistinct("person").alias("n"))
    rank = F.row_number().over(Window.partitionBy("name").orderBy(F.desc("n"), "value"))
    top = counts.where(F.col("n") >= max(LEAST_PEOPLE, min_users)).withColumn("rank", rank)
    rows, values = (
        top.where(F.col("rank") <= MOST_VALUES).orderBy("name", "rank").collect(),
        defaultdict[str, list[str]](list),
    )
    for row in rows:
        values[row["name"]] += [row["value"]] * (row["n"] >= LEAST_SHARE * max(each["n"] for each in rows))
    chosen = _in_turn(values, MOST_VALUES)
    return {
        name: Attribute(
            numeric[name]["quantiles"] if name in numeric else [], [v for v in values[name] if (name, v) in chosen]
        )
        for name in sorted(row["name"] for row in found)
    }


def _traits(documents: DataFrame) -> list[str]:
    each = documents.select(F.explode("categories").alias("name", "values"))
    traits = each.withColumn("value", F.explode("values")).groupBy(F.concat_ws("=", "name", "value").alias("trait"))
    return sorted(row[0] for row in traits.count().orderBy(F.desc("count"), "trait").limit(MOST_TRAITS).collect())


def fit(pipeline: FeaturePipeline, plan: Plan, documents: DataFrame) -> AttributeSpace:
    """Return what this site logs beyond searches and clicks. For a site with nothing more, it runs no Spark job."""
    days, settings, views = pipeline.window.days.values(), pipeline.window.settings, pipeline.log.views
    context, results, actions = {}, {}, []
    if any(day.with_attributes for day in days) or pipeline.attributes.users is not None:
        share = min(1, MOST_SEARCHES / max(pipeline.size, 1))
        chosen = pipeline.searches.where((F.col("time") < plan.stacking_from) & activity.sampled(share, settings.seed))
        person = activity.visitor().alias("person")
        requests = Attributes(pipeline.attributes.users).added_to(activity.as_requests(chosen))
        entries = pipeline.keep(requests.select(person, F.inline("attributes")))
        context, results = (_logged(entries.where(f"doc_id is {no} null"), settings.min_users) for no in ("", "not"))
    if views is not None:
        named = views.groupBy("action").count().where(F.col("count") >= LEAST_PEOPLE)
        actions = sorted(row[0] for row in named.orderBy(F.desc("count"), "action").limit(MOST_ACTIONS).collect())
    has_purchases = any(day.purchases for day in days)
    return AttributeSpace(
        context=context,
        results=results,
        traits=_traits(documents) if context or has_purchases else [],
        view_actions=actions * (len(actions) > 1),
        has_views=any(day.views for day in days),
        has_purchases=has_purchases,
        has_pins=any(day.with_pins for day in days),
    )
