"""The rows of `boosts`, and the order that they give a list."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.ranking import boost_features
from slatewise.features.ranking.boost_features import KINDS
from slatewise.infra.arrays import Array
from slatewise.scoring.candidates import Candidates, as_lists
from slatewise.scoring.release import runner
from slatewise.serving.rules import by_boosts

COLUMNS = "word string, boosts array<float>"  # beside `doc_ids`, until the lists are exploded
OF_RULE = 1000  # what a rule adds or takes away
MOST, LEAST = 50, 0.02  # bounds on the size of a learned boost; a smaller one is not worth its row


def _by_kind(candidates: Candidates, is_learned: bool) -> Array:
    """Return (candidates, `KINDS`): each one's boost for itself, for its user, and for its query's words."""
    batch, release = candidates.batch, candidates.release
    found = np.zeros((len(candidates.docs.values), len(KINDS)), np.float32)
    if is_learned and release.boosts:
        queries, public = (batch.request_rows[name].to_pylist() for name in ("query", "public_words"))
        words = boost_features.of_words(
            batch.requests, batch.totals, release.files.catalogue, queries, public, release.boosts.config.min_users
        )
        found = runner(release.boosts)({"features": candidates.lists["features"], "word_features": words}).clip(
            -MOST, MOST
        )
        found *= np.abs(found) >= LEAST
    found[:, KINDS.index("document")] += OF_RULE * candidates.rules.for_all_searches(batch.requests)
    return found


def boosted_lists(candidates: Candidates, is_learned: bool) -> dict[str, Any]:
    """Return `doc_ids` in the order that the published boosts would give each list, or null if it has none."""
    boosts = _by_kind(candidates, is_learned).sum(axis=1)
    doc_ids = candidates.ordered(by_boosts(candidates.docs.place, boosts))["doc_ids"].to_pylist()
    return {
        "doc_ids": [ids if some else None for ids, some in zip(doc_ids, candidates.docs.sum(boosts != 0), strict=True)]
    }


def columns(candidates: Candidates) -> dict[str, Any]:
    """Return the key, `doc_ids` and `boosts` of each request from `boost_requests`."""
    docs, rows = candidates.docs, candidates.batch.request_rows
    kind = np.array(list(map(KINDS.index, rows["boost_kind"].to_pylist())))
    boosts = _by_kind(candidates, True)[np.arange(len(docs.values)), kind[docs.owner]]
    return {name: rows[name] for name in ("user_id", "word", "market")} | {
        "doc_ids": rows["results"],
        "boosts": as_lists(docs, boosts),
    }


def boosts_of(rows: DataFrame) -> DataFrame:
    """Return the rows of `boosts`, from those that hold `columns` among others."""
    pairs = rows.select("user_id", "word", "market", F.inline(F.arrays_zip("doc_ids", "boosts")))
    return pairs.withColumnsRenamed({"doc_ids": "doc_id", "boosts": "boost"}).where("boost != 0")


def of_rules_alone(boosts: DataFrame) -> DataFrame:
    return boosts.where(F.abs("boost") > MOST).withColumn("boost", OF_RULE * F.signum("boost"))
