"""Judging orders on held-out searches: live, and as last night's tables would have served them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation.explain import attended_queries
from slatewise.evaluation.figures import Figure, Figures
from slatewise.evaluation.metrics import METRICS, measure
from slatewise.features import activity
from slatewise.features.ranking.spark.request_batches import Piece
from slatewise.features.ranking.spark.shards import list_offsets
from slatewise.features.ranking.spark.slate_requests import slate_requests
from slatewise.infra import clock
from slatewise.infra.arrays import Ragged
from slatewise.infra.frames import map_columns
from slatewise.infra.plan import Plan
from slatewise.infra.settings import Settings
from slatewise.scoring.rankers import Scores, as_lists, ordered
from slatewise.scoring.release import Model
from slatewise.serving.ranking import apply_slate

MOST_JUDGED = 50_000
LEAST_SERVED, NEGLIGIBLE = 20, 0.003
# Judged before and after the last step. The trees that the network is blended with can hide a fault in it.
LAST_STEP = {"slate": "live MAP", "network": "the network's own MAP", "dot": "the MAP of the dot product"}
VISITED = (
    "role string, system string, search_key long, user_id string, query string, cutoff long, doc_ids array<string>, "
    "ranks array<int>, labels array<byte>, shown_at array<int>, slices array<string>, attended array<string>"
)
_JUDGED = "system string, search_key long, user_id string, query string, slices array<string>"


def nights(plan: Plan, settings: Settings) -> list[int]:
    """When tables would have been written. Within the log's first day, each held-out period begins a night."""
    first = clock.day_of(plan.valid, settings.zone)
    midnights = [
        clock.midnight(first + timedelta(n), settings.zone)
        for n in range((clock.day_of(plan.last, settings.zone) - first).days + 1)
    ]
    later = [night for night in midnights if night > plan.first]
    return sorted({*later, *(start for start in (plan.valid, plan.gate) if not later or start < later[0])})


def held_out(searches: DataFrame, plan: Plan, settings: Settings, live_until: int) -> DataFrame:
    """The validation and gate searches as requests, each with its `night` and its `slices`."""
    share = min(1, MOST_JUDGED / max(0.1 * plan.lists, 1))
    chosen = searches.where(
        (F.col("time") >= plan.valid) & activity.rankable() & activity.sampled(share, settings.seed)
    )
    night = F.array_max(
        F.filter(F.array(*(F.lit(n).cast("long") for n in nights(plan, settings))), lambda n: n <= F.col("time"))
    )
    gate = F.col("time") >= plan.gate
    slices = [
        F.when(gate, "all").otherwise("validation"),
        F.when(gate & (F.col("variant") == settings.traffic.control), "control arm"),
        F.when(gate & (F.col("time") >= live_until), "since live"),
    ]
    return activity.as_requests(chosen, night.alias("night"), F.array_compact(F.array(*slices)).alias("slices"))


def requests(held: DataFrame, history: DataFrame, plan: Plan, settings: Settings) -> DataFrame:
    """Each held-out search as seen live and as seen last night, and the slates that they would look up."""
    stale = held.where(F.array_contains("slices", "all")).withColumns(
        {"role": F.lit("stale"), "cutoff": F.col("night")}
    )
    slates = slate_requests(history, settings, nights(plan, settings), held.select("night", "user_id", "query"))
    return (
        held.withColumn("role", F.lit("live"))
        .unionByName(stale)
        .unionByName(slates.withColumn("role", F.lit("slate")), True)
    )


def _slices(scores: Scores) -> list[list[str]]:
    """The paper's slices, for gate searches."""
    names, first = (
        scores.loaded.ranking.recipe.features,
        scores.lists["features"][scores.piece.requests.docs.offsets[:-1]],
    )
    entropy, repeated = (first[:, names.index("query_entropy")] >= 1, first[:, names.index("own_query_count")] > 0)
    more = zip(
        np.where(entropy, "entropy 1 or more", "entropy below 1"),
        np.where(repeated, "repeated query", "new query"),
        np.where(scores.lists["in_session"], "later in session", "first in session"),
        strict=True,
    )
    given = scores.piece.request_rows["slices"].to_pylist()
    return [[*own, *map(str, extra)] if "all" in own else own for own, extra in zip(given, more, strict=True)]


@dataclass(frozen=True)
class Visitor:
    candidate: Model
    systems: tuple[str, ...]
    live: Model | None

    def __call__(self, piece: Piece) -> Iterator[dict[str, Any]]:
        roles = piece.request_rows["role"].to_numpy()
        for role in np.unique(roles):
            yield from self._role(role, piece.take(np.flatnonzero(roles == role)))

    def _role(self, role: str, piece: Piece) -> Iterator[dict[str, Any]]:
        scores, docs, count = Scores(self.candidate, piece), piece.requests.docs, len(piece.requests)
        common = {name: piece.request_rows[name] for name in ("role", "search_key", "user_id", "query", "cutoff")}
        systems = {name: scores(name) for name in {"live": self.systems, "stale": ("dot",), "slate": ("slate",)}[role]}
        if role == "live":
            shipped, used = scores.as_shipped(), scores.loaded.ranking.recipe.ranker == "personal"
            for name in LAST_STEP if used else ("slate", "dot"):
                systems[f"judged {name}"] = systems[name] if name in systems else scores(name)
                systems[f"shipped {name}"] = shipped(name)
        if self.live and role != "stale":
            systems["live release"] = Scores(self.live, piece)("slate")
        if role != "slate":
            outcomes = piece.outcomes()
            common |= {name: as_lists(docs, values) for name, values in outcomes.items()}
            common["slices"] = _slices(scores) if role == "live" else piece.request_rows["slices"]
        for system, values in systems.items():
            columns = common | {"system": [system] * count, "ranks": as_lists(docs, docs.ranks(values))}
            if role == "slate" or system == "logged":
                columns["doc_ids"] = ordered(piece, values)["doc_ids"]
            if role == "live" and system == "slate":
                columns["attended"] = attended_queries(scores)
            yield columns


def as_published(visited: DataFrame, held: DataFrame, served: dict[str, bool], model: str, system: str) -> DataFrame:
    """Logged rows of `visited`, with the ranks that the rule for applying a slate gives them."""
    slates = visited.where((F.col("role") == "slate") & (F.col("system") == model)).withColumnRenamed("cutoff", "night")
    own = slates.where(F.col("user_id").isNotNull() & F.lit(served["personal"])).select(
        "night", "user_id", "query", F.col("doc_ids").alias("own")
    )
    shared = slates.where(F.col("user_id").isNull() & F.lit(served["shared"])).select(
        "night", "query", F.col("doc_ids").alias("shared")
    )
    logged = visited.where("role = 'live' and system = 'logged'").join(
        held.select("search_key", "night"), "search_key", "inner"
    )
    found = logged.join(own, ["night", "user_id", "query"], "left").join(shared, ["night", "query"], "left")
    kind = (
        F.when(F.col("own").isNotNull(), "personal slate")
        .when(F.col("shared").isNotNull(), "shared slate")
        .otherwise("no slate")
    )
    period = F.when(F.array_contains("slices", "all"), "").otherwise("validation, ")
    found = found.withColumns(
        {
            "slate": F.coalesce("own", "shared"),
            "system": F.lit(system),
            "slices": F.array_append("slices", F.concat(period, kind)),
        }
    )

    def apply(batch: pa.RecordBatch) -> dict[str, Any]:
        lists = zip(batch["doc_ids"].to_pylist(), batch["slate"].to_pylist(), strict=True)
        places = (
            (results, {doc: at for at, doc in enumerate(apply_slate(results, slate))}) for results, slate in lists
        )
        return dict(zip(batch.schema.names, batch.columns, strict=True)) | {
            "ranks": [[place[doc] for doc in results] for results, place in places]
        }

    return map_columns(found, apply, VISITED)


def judged(rows: DataFrame) -> DataFrame:
    """The metrics of each row that has `ranks` and `labels`."""

    def work(batch: pa.RecordBatch) -> dict[str, Any]:
        ranks, labels, shown = (batch[name].flatten().to_numpy() for name in ("ranks", "labels", "shown_at"))
        docs = Ragged(ranks, list_offsets(pa.chunked_array([batch["ranks"]])))
        return (
            dict(zip(batch.schema.names, batch.columns, strict=True))
            | measure(docs, ranks, labels, shown)
            | {"hit": np.sign(docs.sum(labels))}
        )

    return map_columns(
        rows.drop("doc_ids", "attended"), work, ", ".join([_JUDGED, *(f"{name} double" for name in (*METRICS, "hit"))])
    )


def choose_served(visited: DataFrame, held: DataFrame) -> dict[str, bool]:
    """A kind of slate is published unless it did harm on the validation searches that it would have served."""
    validation = held.where(F.array_contains("slices", "validation"))
    both = as_published(visited, validation, {"personal": True, "shared": True}, "slate", "published")
    unchanged: Column = F.transform("ranks", lambda _, place: place)
    figures = Figures(
        judged(both.union(both.withColumns({"system": F.lit("logged"), "ranks": unchanged}))), ["map_any_click"]
    )
    gains = {
        kind: figures.gain("published", "logged", f"validation, {kind} slate", "map_any_click")
        for kind in ("personal", "shared")
    }
    return {kind: not (gain and gain["count"] >= LEAST_SERVED and _harmful(gain)) for kind, gain in gains.items()}


def of_last_step() -> Column:
    return F.col("system").rlike("^(judged|shipped) ")


def last_step(visited: DataFrame) -> dict[str, Figure | None]:
    """What the shipped weights gain over the judged ones, on the validation and gate searches together."""
    figures = Figures(judged(visited.where(of_last_step()).withColumn("slices", F.array(F.lit("all")))), ["map"])
    return {label: figures.gain(f"shipped {name}", f"judged {name}", "all", "map") for name, label in LAST_STEP.items()}


def _harmful(gain: Figure) -> bool:
    return bool(gain["high"] < 0 or gain["value"] < -NEGLIGIBLE)


def summarise(figures: Figures) -> dict[str, Any]:
    """The `ranking` part of metrics.json."""
    control = figures.totals("logged", "control arm", "map")[1].sum() >= 200
    within = "control arm" if control else "all"

    def table(name: str) -> dict[str, Any]:
        rows = figures.table(name, "logged", "map")
        for row in rows.values():
            better, worse, pairs = (row.pop(count) for count in ("better", "worse", "pairs"))
            searches = figures.totals("logged", name, "pairs")[1].sum()
            row |= {
                "better": round(better * searches),
                "worse": round(worse * searches),
                "p_improve": (better - worse) / pairs if pairs else None,
            }
            del row["hit"]
        return {system: row for system, row in rows.items() if not system.startswith("live release")}

    count = figures.totals("logged", "all", "hit")[1].sum()
    hidden = ("all", "since live", "personal slate", "shared slate", "no slate")
    return {
        "judged_on": within,
        "searches": int(count),
        "click_among_candidates": figures.mean("logged", "all", "hit"),
        "served": {
            kind: float(figures.totals("published", f"{kind} slate", "hit")[1].sum() / max(count, 1))
            for kind in ("personal", "shared")
        },
        "systems": table(within),
        "slices": {
            name: table(name) for name in figures.slices if name not in hidden and not name.startswith("validation")
        },
        "against_live_release": {
            "live": figures.gain("slate", "live release", "since live", "map"),
            "as_published": figures.gain("published", "live release, published", "since live", "map"),
        },
    }
