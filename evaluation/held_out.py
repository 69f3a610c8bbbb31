"""Ranks the held-out searches under each system, as the exported scorer and as last night's tables would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation.explain import attended_queries
from slatewise.evaluation.results import SHUFFLED
from slatewise.features import activity
from slatewise.features.ranking.batches import PURCHASED
from slatewise.features.ranking.spark.boost_requests import common_words, with_public_words
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.spark.request_batches import RequestBatch
from slatewise.features.ranking.spark.slate_requests import slate_requests
from slatewise.infra import clock
from slatewise.infra.frames import map_columns
from slatewise.infra.plan import Plan
from slatewise.infra.settings import Settings
from slatewise.scoring import boosts, slates
from slatewise.scoring.candidates import Candidates, as_lists
from slatewise.scoring.personal_tables import is_of_kinds
from slatewise.scoring.rankers import RANKERS
from slatewise.scoring.release import Model
from slatewise.serving.rules import COVERED, apply_slate

MOST_JUDGED, MOST_NIGHTS = 50_000, 16
# Judged before and after the last step. The trees that the network is blended with can hide a fault in it, so it is
# judged alone too, by MAP on the logged clicks, which shows damaged weights on far fewer searches than the estimate.
LAST_STEP = {"slate": "the scorer's clicks", "network": "the network's own MAP"}
# The slice of the searches that each kind of published row serves.
FOUND = {"personal": "personal slate", "shared": "shared slate", "boosts": "boosted slate"}
_OF_REQUEST = ("role", "search_key", "user_id", "query", "cutoff", "market", "sort", "pinned")
SCORED = (
    "role string, system string, search_key long, user_id string, query string, cutoff long, doc_ids array<string>, "
    "ranks array<int>, labels array<byte>, slots array<int>, docs array<int>, blend array<float>, "
    "sales array<float>, values array<float>, awaited array<float>, awaited_values array<float>, "
    "slices array<string>, attended array<string>, market string, "
    f"sort string, pinned array<string>, scores array<double>, {slates.COLUMNS}"
)


def in_test_period() -> Column:
    return F.arrays_overlap("slices", F.array(F.lit("all"), F.lit(SHUFFLED)))


def nights(plan: Plan, settings: Settings) -> list[int]:
    """Return when tables would have been written. Within the log's first day, each held-out period begins a night."""
    first = clock.day_of(plan.validation_from, settings.zone)
    midnights = [
        clock.midnight(first + timedelta(n), settings.zone)
        for n in range((clock.day_of(plan.last, settings.zone) - first).days + 1)
    ]
    later = [night for night in midnights if night > plan.first]
    later = later[:: len(later) // MOST_NIGHTS + 1]
    return sorted(
        {*later, *(start for start in (plan.validation_from, plan.test_from) if not later or start < later[0])}
    )


def night_of_test(plan: Plan, settings: Settings) -> int:
    """Return the night that the test period follows."""
    return max(night for night in nights(plan, settings) if night <= plan.test_from)


def last_night(plan: Plan, settings: Settings) -> Column:
    """Return the column `night`: the last one before a held-out search."""
    every = F.array(*(F.lit(night).cast("long") for night in nights(plan, settings)))
    return F.array_max(F.filter(every, lambda night: night <= F.col("time"))).alias("night")


def searches_of(searches: DataFrame, plan: Plan, settings: Settings, live_until: int) -> DataFrame:
    """Return the validation and test searches as requests, each with its `night` and its `slices`.

    Lists that their users sorted are among them, unchanged, so that a gain is a share of all that the site gets.
    """
    share = min(1, MOST_JUDGED / max(0.1 * plan.lists, 1))
    chosen = searches.where(
        (F.col("time") >= plan.validation_from) & activity.has_a_click() & activity.sampled(share, settings.seed)
    )
    in_test = F.col("time") >= plan.test_from
    slices = [
        F.when(in_test & F.col("shuffled"), SHUFFLED)
        .when(in_test, "all")
        .when(~F.col("shuffled").eqNullSafe(True), "validation"),
        F.when(in_test & (F.col("variant") == settings.traffic.control), "control arm"),
        F.when(in_test & (F.col("time") >= live_until), "since live"),
    ]
    return activity.as_requests(chosen, last_night(plan, settings), F.array_compact(F.array(*slices)).alias("slices"))


def as_scorer(held: DataFrame) -> DataFrame:
    """Return the requests with what the exported scorer knows of others: last night, without rare queries."""
    return held.withColumns({"counted_until": F.col("night"), "as_exported": F.lit(True)})


def requests(held: DataFrame, pipeline: FeaturePipeline, plan: Plan, has_boosts: bool) -> DataFrame:
    """Return the requests to score, each with a `role`.

    The held-out searches go to the `scorer`. The test searches come again for the `server`, which counts clicks
    up to the moment. All come as `stale` too, with last night as their cutoff. Each `slate` is one that they look up.
    """
    settings, needed = pipeline.window.settings, held.select("night", "user_id", "query")
    stale = held.withColumns({"role": F.lit("stale"), "cutoff": F.col("night")})
    public = with_public_words(stale, common_words(pipeline.searches, settings.min_users)) if has_boosts else None
    stale = stale.withColumn("public_words", F.array().cast("array<string>")) if public is None else public
    server = held.where(in_test_period()).withColumns({"role": F.lit("server"), "as_exported": F.lit(True)})
    lists = slate_requests(pipeline.searches, settings, nights(plan, settings), pipeline.keep, needed)
    return (
        as_scorer(held)
        .withColumn("role", F.lit("scorer"))
        .unionByName(server, True)
        .unionByName(stale, True)
        .unionByName(lists.withColumn("role", F.lit("slate")), True)
    )


def _slices(candidates: Candidates) -> list[list[str]]:
    """Return each request's slices, adding those of the HRNN paper for test searches."""
    names, first = (
        candidates.ranking.choices.features,
        candidates.lists["features"][candidates.batch.requests.docs.offsets[:-1]],
    )
    entropy, repeated = (first[:, names.index("query_entropy")] >= 1, first[:, names.index("own_query_count")] > 0)
    more = zip(
        np.where(entropy, "entropy 1 or more", "entropy below 1"),
        np.where(repeated, "repeated query", "new query"),
        np.where(candidates.lists["in_session"], "later in session", "first in session"),
        strict=True,
    )
    given = candidates.batch.request_rows["slices"].to_pylist()
    return [[*own, *map(str, extra)] if "all" in own else own for own, extra in zip(given, more, strict=True)]


@dataclass(frozen=True)
class HeldOutScorer:
    """Ranks a batch of held-out requests under each system, and yields rows of `SCORED`."""

    candidate: Model
    systems: Sequence[str]
    live: Model | None
    until: int  # the end of the log

    def __call__(self, batch: RequestBatch) -> Iterator[dict[str, Any]]:
        roles = batch.request_rows["role"].to_numpy()
        for role in np.unique(roles):
            yield from self._role(role, batch.take(np.flatnonzero(roles == role)))

    def _role(self, role: str, batch: RequestBatch) -> Iterator[dict[str, Any]]:
        candidates, count = Candidates(self.candidate(), batch, knows_today=role == "server"), len(batch.requests)
        common = {name: batch.request_rows[name] for name in _OF_REQUEST}
        ruled = ["ruled"] * bool(candidates.rules.rules)
        live = Candidates(self.live(), batch, candidates.rules) if self.live and role != "server" else None
        makers = {name: (candidates, name) for name in ("slate", *ruled)}
        for system, (maker, ranker) in (makers | ({"live release": (live, "slate")} if live else {})).items():
            if role == "slate":
                yield common | {"system": [system] * count} | slates.ranked_lists(maker, ranker)
            elif role == "stale":
                boosted = boosts.boosted_lists(maker, is_learned=ranker == "slate")
                yield common | {"role": ["boosts"] * count, "system": [system] * count} | boosted
        if role != "slate":
            yield from self._judged(role, candidates, live if role == "scorer" else None, common)

    def _judged(
        self, role: str, candidates: Candidates, live: Candidates | None, common: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        batch, docs, count = candidates.batch, candidates.docs, len(candidates.docs)
        if role == "scorer":
            systems = {
                name: RANKERS[name](candidates) for name in (*self.systems, *["ruled"] * bool(candidates.rules.rules))
            }
        else:
            systems = (
                {"server": RANKERS["slate"](candidates)} if role == "server" else {"dot": RANKERS["dot"](candidates)}
            )
        if role == "scorer" and self.candidate.judged:
            shipped, used = candidates.as_shipped(), candidates.ranking.choices.ranker == "personal"
            # A network that validation did not choose has no gain to lose, and its figures move by chance.
            for name in LAST_STEP if used else ("slate",):
                systems[f"judged {name}"] = systems[name] if name == "slate" else RANKERS[name](candidates, True)
                systems[f"shipped {name}"] = RANKERS[name](shipped, name != "slate")
        if live:
            systems["live release"] = RANKERS["slate"](live)
        outcomes = batch.outcomes() | {"docs": candidates.lists["docs"], "blend": candidates.blend}
        if candidates.release.files.space.attributes.has_purchases:
            stages, open_clicks = (
                candidates.ranking,
                (outcomes["labels"] > 0) & (outcomes["labels"] < PURCHASED),
            )
            purchases, revenue = stages.awaited(candidates.lists, self.until - batch.requests.time)
            more = {
                "sales": stages.sales(candidates.lists),
                "awaited": open_clicks * purchases,
                "awaited_values": open_clicks * revenue,
            }
            outcomes |= {name: values.astype(np.float32) for name, values in more.items()}
        common |= {name: as_lists(docs, values) for name, values in outcomes.items()}
        common["slices"] = _slices(candidates) if role == "scorer" else batch.request_rows["slices"]
        for system, values in systems.items():
            columns = common | {"system": [system] * count, "ranks": as_lists(docs, docs.ranks(values))}
            if system == "logged":
                columns["doc_ids"] = candidates.ordered(values)["doc_ids"]
            if role == "scorer" and system == "slate":
                columns["attended"] = attended_queries(candidates)
            yield columns


def slates_of(scored: DataFrame) -> DataFrame:
    """Return each system's slates for each `night`, with an empty `market` for none."""
    rows = scored.where("role = 'slate'").withColumnRenamed("cutoff", "night").fillna({"market": ""})
    return slates.merged(rows, ["system", "night", "user_id", "query", "market"])


def as_published(
    scored: DataFrame,
    tables: DataFrame,
    held: DataFrame,
    served: dict[str, bool],
    model: str,
    system: str,
    max_move: int | None,
) -> DataFrame:
    """Return the logged rows of `scored` as `system`, with the ranks that `model`'s slates and boosts give them.

    `tables` is from `slates_of`. In place of a kind that is not `served`, it has what holds the rules alone, or none.
    """

    def of_model(kind: str) -> Column:
        return F.col("system") == (model if served.get(kind, True) else "ruled")

    own, shared = (tables.where(is_of_kinds([kind]) & of_model(kind)) for kind in ("personal", "shared"))
    boosted = scored.where((F.col("role") == "boosts") & of_model("boosts"))
    keys = ["night", "query", "market"]
    logged = scored.where("role = 'scorer' and system = 'logged'").fillna({"market": ""})
    found = (
        logged.join(held.select("search_key", "night"), "search_key", "inner")
        .join(own.select(*keys, "user_id", F.col("doc_ids").alias("own")), [*keys, "user_id"], "left")
        .join(shared.select(*keys, F.col("doc_ids").alias("shared")), keys, "left")
        .join(boosted.select("search_key", F.col("doc_ids").alias("boosted")), "search_key", "left")
        .withColumns({kind: F.when(F.isnull("sort"), F.col(kind)) for kind in ("own", "shared", "boosted")})
    )
    slate = F.array_intersect(F.coalesce("own", "shared"), "doc_ids")
    covered = F.coalesce(F.size(slate), F.lit(0)) >= COVERED * F.size("doc_ids")
    uses_boosts = ~covered & F.isnotnull("boosted")
    # On validation, systems with and without boosts are compared, so a search must be in one slice under both.
    kind = (
        F.when(uses_boosts | (~covered & F.array_contains("slices", "validation")), FOUND["boosts"])
        .when(F.col("own").isNotNull(), FOUND["personal"])
        .when(F.col("shared").isNotNull(), FOUND["shared"])
        .otherwise("no slate")
    )
    period = F.when(F.array_contains("slices", "all"), "").otherwise(F.concat(F.get("slices", 0), F.lit(", ")))
    found = found.withColumns(
        {
            "slate": F.when(uses_boosts, F.col("boosted")).otherwise(slate),
            "system": F.lit(system),
            "slices": F.array_append("slices", F.concat(period, kind)),
        }
    )

    def apply(batch: pa.RecordBatch) -> dict[str, Any]:
        lists = zip(*(batch[name].to_pylist() for name in ("doc_ids", "slate", "pinned")), strict=True)
        places = (
            (results, {doc: at for at, doc in enumerate(apply_slate(results, slate, pinned, max_move))})
            for results, slate, pinned in lists
        )
        return dict(zip(batch.schema.names, batch.columns, strict=True)) | {
            "ranks": [[place[doc] for doc in results] for results, place in places]
        }

    return map_columns(found.drop("own", "shared", "boosted"), apply, SCORED)
