"""All that is measured of one held-out list in one order: metrics on its logged clicks, and estimates of each goal."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from slatewise.evaluation.counterfactual import REPORTING_FLOOR, Estimator
from slatewise.evaluation.metrics import METRICS, measure
from slatewise.features.ranking.batches import PURCHASED
from slatewise.features.ranking.spark.shards import list_offsets
from slatewise.infra.arrays import Arrays, Ragged
from slatewise.infra.frames import map_columns
from slatewise.scoring.release import Model
from slatewise.serving.ranking import Ranking

# A goal's estimate is reported with the same under more and less position bias: these many standard errors of it.
UNDER = {"": 0, "_if_steeper": 1.96, "_if_flatter": -1.96}
_MERITS = ("gate_merit", "merit", "expected_sales")  # for the gate, for close choices, and for a release for clicks
_OF_SALES = ("logged_purchases", "logged_revenue", "bought", "awaited")  # two merits by logged sales, and two counts
_PER_RESULT = ("ranks", "labels", "slots", "blend", "sales", "values", "awaited", "awaited_values")
_KEPT = "system string, search_key long, user_id string, query string, slices array<string>"


def measures(goals: Sequence[str]) -> list[str]:
    estimates = (goal + under for goal, under in product(goals, UNDER))
    return [*METRICS, *estimates, *_MERITS, *_OF_SALES * ("purchases" in goals), "hit"]


def _estimates(stages: Ranking, docs: Ragged, given: Arrays, goals: Sequence[str]) -> Arrays:
    choices, model, ranks, labels = stages.choices, stages.choices.click_model, given["ranks"], given["labels"]
    worth = 0.0 if choices.objective == "clicks" else given["sales"]
    estimator = Estimator(model, stages.catalogue, docs, given["slots"], labels > 0, given["blend"], worth)
    # Bias that the model misses favours the order that was shown, so the gate gives a new one the benefit of doubt.
    doubted = estimator.having(model=model.steeper())
    found = {"gate_merit": doubted.merit(ranks, REPORTING_FLOOR), "merit": estimator.merit(ranks)}
    if choices.objective == "clicks" and "conversion" in choices.sales:
        found["expected_sales"] = doubted.having(worth=given["sales"]).merit(ranks, REPORTING_FLOOR)
    outcomes = {"clicks": labels > 0}
    if "purchases" in goals:
        bought, values = labels == PURCHASED, given["values"]
        outcomes |= {"purchases": bought + given["awaited"], "revenue": values + given["awaited_values"]}
        found |= {"bought": docs.sum(bought), "awaited": docs.sum(given["awaited"])}
        for name, logged in (("logged_purchases", bought), ("logged_revenue", values)):
            merit = doubted.having(clicked=logged, worth=0).merit(ranks, REPORTING_FLOOR)
            found[name] = np.where(docs.sum(logged) > 0, merit, np.nan)
    for goal, (under, errors) in product(goals, UNDER.items()):
        biased = model.steeper(errors) if errors else model
        found[goal + under] = estimator.having(model=biased, clicked=outcomes[goal]).clicks(ranks)
    return found


def judged(rows: DataFrame, model: Model, goals: Sequence[str] = ()) -> DataFrame:
    """Return `measures(goals)` for each row of `held_out.SCORED` that has labels."""

    def work(batch: pa.RecordBatch) -> dict[str, Any]:
        given = {name: batch[name].flatten().to_numpy() for name in _PER_RESULT}
        docs = Ragged(batch["docs"].flatten().to_numpy(), list_offsets(pa.chunked_array([batch["docs"]])))
        return (
            dict(zip(batch.schema.names, batch.columns, strict=True))
            | measure(docs, given["ranks"], given["labels"], docs.ranks(-given["slots"]))
            | _estimates(model().ranking, docs, given, goals)
            | {"hit": np.sign(docs.sum(given["labels"]))}
        )

    schema = ", ".join([_KEPT, *(f"{name} double" for name in measures(goals))])
    return map_columns(rows.drop("doc_ids", "attended", "pinned"), work, schema)
