"""Evaluates panels on the held-out entity clicks, beside their baselines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.sparse import csr_matrix

from slatewise.evaluation.figures import Figures
from slatewise.evaluation.held_out import MOST_JUDGED
from slatewise.evaluation.results import (
    EntityResult,
    SystemFigures,
)
from slatewise.evaluation.rival import Rival
from slatewise.features import activity
from slatewise.features.entities.spark import entity_pairs
from slatewise.features.lexicon import Texts, top_of_rows
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra.frames import map_columns
from slatewise.infra.plan import Plan
from slatewise.scoring.entity_tables import QUERIES_AT_ONCE
from slatewise.scoring.release import Model
from slatewise.serving.panels import group

PANEL, DEPTH = 10, 30
HITS = (1, PANEL, 20, DEPTH)  # the paper calls these hit rates P@M
METRICS = ("mrr", *(f"hit_at_{depth}" for depth in HITS), "recall_at_10", "concept_coverage")


def _best(scores: csr_matrix, prior: np.ndarray) -> list[list[int]]:
    scores = csr_matrix((scores.data * (1 + 0.1 * prior[scores.indices]), scores.indices, scores.indptr), scores.shape)
    top = top_of_rows(scores, DEPTH)
    return [
        top.indices[a:b][np.argsort(-top.data[a:b], kind="stable")].tolist()
        for a, b in zip(top.indptr, top.indptr[1:], strict=False)
    ]


def _coverage(concepts: list[list[str]]) -> float:
    """Return the share of a panel's entities that are shown under a concept."""
    return sum(map(bool, group(concepts))) / max(len(concepts), 1)


@dataclass(frozen=True)
class Systems:
    """Finds the top entities for a batch of queries under each system that is compared."""

    candidate: Model
    live: Model | None
    encoders: Sequence[str] = ()  # trained by `evaluate --compare`

    def __call__(self, batch: pa.RecordBatch) -> dict[str, Any]:
        queries, loaded = batch["query"].to_pylist(), self.candidate()
        panels, texts = loaded.panels, Texts(queries)
        recall, prior = panels.recall, panels.recall.priors["popularity"]
        signals, _ = recall.signals(queries, texts)
        words = signals["name_words"] + signals["led_words"] + 0.3 * signals["about"]
        shipped = loaded.shipped.panels_from(recall)  # the same recall, which has not seen these clicks
        found = {
            "shipped panel": [[item.entity for item in panel] for panel in shipped(queries, PANEL)],
            "shipped matcher": shipped.index.search(shipped.vectors(texts), DEPTH)[1].tolist(),
            "panel": [[item.entity for item in panel] for panel in panels(queries, PANEL, DEPTH - PANEL)],
            "matcher alone": panels.index.search(panels.vectors(texts), DEPTH)[1].tolist(),
            "popularity": [recall.popular[:DEPTH].tolist()] * len(queries),
            "past clicks": _best(signals["own_clicks"], 0 * prior),
            "bm25": _best(words, prior),
            "past clicks, then bm25": _best(1e6 * signals["own_clicks"] + words, prior),
            "linking and co-occurrence": _best(10 * signals["linked"] + signals["graph"], prior),
        }
        found |= {
            f"encoder: {name}": loaded.nearest(f"compare/{name}", texts, DEPTH).tolist() for name in self.encoders
        }
        ids = loaded.files.entities.ids
        named = {system: [[ids[at] for at in row if at >= 0] for row in rows] for system, rows in found.items()}
        concepts = loaded.files.entities.concepts
        coverage = [
            _coverage([concepts[at] for at in row[:PANEL] if at >= 0]) for rows in found.values() for row in rows
        ]
        if self.live:
            coverage += [0] * len(queries)
            ids = self.live.files().entities.ids
            named["live release"] = [
                [ids[item.entity] for item in panel] for panel in self.live().panels(queries, PANEL)
            ]
        known, linked = np.diff(recall.past_queries(queries).indptr), np.diff(signals["linked"].indptr)
        slices = [
            ["all", "seen query" if seen else "new query", "names an entity" if link else "names no entity"]
            for seen, link in zip(known, linked, strict=True)
        ]
        return {
            "query": queries * len(named),
            "slices": slices * len(named),
            "system": [system for system in named for _ in queries],
            "concept_coverage": coverage,
            "entity_ids": [row for rows in named.values() for row in rows],
        }


def _measure(clicks: DataFrame, systems: Systems, live_until: int) -> EntityResult:
    """Return the `entities` part of metrics.json. `clicks` are held out, and name their entities."""
    searches = clicks.groupBy("search_key", "user_id", "query", "searched").agg(
        F.collect_set("entity_id").alias("clicked")
    )
    queries = (
        searches.select("query").distinct().repartition(clicks.sparkSession.sparkContext.defaultParallelism, "query")
    )
    found = map_columns(
        queries,
        systems,
        "query string, slices array<string>, system string, concept_coverage double, entity_ids array<string>",
        QUERIES_AT_ONCE,
    )
    ranks = F.filter(
        F.transform("clicked", lambda entity: F.array_position("entity_ids", entity)), lambda rank: rank > 0
    )
    in_panel = F.filter(ranks, lambda rank: rank <= PANEL)
    rows = searches.join(found, "query", "inner").withColumns(
        {
            "mrr": F.coalesce(1 / F.array_min(in_panel), F.lit(0)),
            **{f"hit_at_{depth}": F.coalesce(F.array_min(ranks) <= depth, F.lit(False)) for depth in HITS},
            "recall_at_10": F.size(in_panel) / F.size("clicked"),
            "slices": (
                F.when(F.col("searched") >= live_until, F.array_append("slices", "since live")).otherwise(
                    F.col("slices")
                )
            ),
        }
    )
    figures = Figures(rows, METRICS)

    def table(name: str) -> dict[str, SystemFigures]:
        return {
            system: row
            for system, row in figures.table(name, "past clicks, then bm25", "mrr").items()
            if not system.startswith(("live release", "shipped"))
        }

    return EntityResult(
        searches=int(figures.totals("panel", "all", "mrr")[1].sum()),
        systems=table("all"),
        slices={name: table(name) for name in figures.slices if name not in ("all", "since live")},
        last_step={
            "entity MRR": figures.gain("shipped panel", "panel", "all", "mrr"),
            "the matcher's MRR": figures.gain("shipped matcher", "matcher alone", "all", "mrr"),
        },
        against_popularity=figures.gain("panel", "popularity", "all", "mrr"),
        against_live_release=figures.gain("panel", "live release", "since live", "mrr"),
    )


def evaluate(
    pipeline: FeaturePipeline,
    plan: Plan,
    candidate: Model,
    live: Rival | None,
    of_documents: DataFrame,
    catalogue: DataFrame | None,
    encoders: Sequence[str] = (),
) -> EntityResult:
    """Return the figures of the panels and their baselines, on a sample of the test period's entity clicks."""
    share, rival = min(1, MOST_JUDGED / (0.05 * pipeline.size + 1)), live if live and live.plan.entities else None
    searches = pipeline.since(plan.test_from).where(activity.sampled(share, pipeline.window.settings.seed))
    clicks = pipeline.keep(entity_pairs.entity_clicks(searches, of_documents))
    if rival and catalogue is not None:  # an entity that has left the catalogue counts for neither
        clicks = entity_pairs.among(clicks, catalogue)
    return _measure(
        clicks, Systems(candidate, rival.model if rival else None, encoders), rival.unseen_from if rival else plan.until
    )
