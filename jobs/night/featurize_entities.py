"""The entity half of `featurize`: pairs, the graph, and the matcher's rows."""

from __future__ import annotations

import numpy as np
from pyspark.sql import functions as F

from slatewise.features import artefacts
from slatewise.features.artefacts import Artefacts
from slatewise.features.entities.spark import entity_graph, entity_pairs, entity_tables
from slatewise.features.entities.statistics import CLICK, DOCUMENT, TAG
from slatewise.features.ranking.spark import position_bias
from slatewise.infra import stream
from slatewise.infra.frames import partitions
from slatewise.infra.plan import Plan
from slatewise.jobs.context import Context
from slatewise.jobs.night.history import History


def featurize_entities(run: Context, plan: Plan, history: History) -> None:
    settings, folder, searches = run.settings, run.lake / "models" / plan.release, history.searches
    documents, relations = run.read("clean/documents"), run.read("clean/relations")
    catalogue = run.read("clean/entities") if settings.entities else None
    table = entity_tables.entity_table(catalogue, searches, documents, plan.stage, settings.matcher.max_entities)
    plan.entities = len(table["clicks"])
    if not plan.entities:
        plan.notes["entities"] = (
            "Skipped: there is no entity catalogue, and neither the log nor the documents name an entity."
        )
        return
    if catalogue is None:
        plan.notes["entities"] = (
            "There is no entity catalogue, so entities are bare ids, known only by the queries that led to them."
        )
    (folder / artefacts.ENTITIES).write_arrays(table)
    files = Artefacts(folder)
    entities = files().entities
    known = run.keep(run.spark.createDataFrame(entity_tables.id_table(entities)))

    of_documents = entity_pairs.document_entities(documents, lambda: files().link).join(known, "entity_id", "left_semi")
    run.lake.table("features/document_entities").write(of_documents)
    of_documents = run.read("features/document_entities")
    clicks = run.keep(entity_pairs.entity_clicks(searches, of_documents).join(known, "entity_id", "left_semi"))
    panels, slots = searches.where(f"size(entities) > 0 and time < {plan.stage}"), position_bias.Bias([], 0)
    if panels.head():
        slots = position_bias.estimate(panels, F.col("entities"), F.col("clicks.entity_id"))
    by_tag = (lambda: files().by_tag) if any(entities.tags) else None
    pairs = entity_pairs.pairs(searches, clicks, of_documents, plan, lambda: files().link, by_tag, slots.clipped())
    plan.versions["pairs"] = run.lake.table("features/pairs").write(pairs.join(known, "entity_id", "left_semi"))
    plan.versions["queries"] = run.lake.table("features/queries").write(entity_tables.typed_by(searches))
    pairs = run.read("features/pairs")

    graph = entity_graph.edges(relations, clicks.where(F.col("time") < plan.gate))
    edges = entity_tables.edge_arrays(entities, graph.withColumn("part", entity_pairs.period(plan)))
    (run.lake / artefacts.EDGES).write_arrays(edges)
    knowledge = entity_tables.make_knowledge(entities, pairs, run.read("features/queries"), edges, settings)
    (folder / artefacts.KNOWLEDGE).write_arrays(knowledge.dump())
    plan.facts["pairs"] = np.bincount(knowledge.pairs["kind"], minlength=TAG + 1).tolist()
    if not np.isin(knowledge.pairs["kind"], (CLICK, DOCUMENT)).any():
        plan.notes["entity clicks"] = "No click leads to an entity, so entities are matched by their own text alone."
    if settings.relations:
        joined = relations.join(known, "entity_id", "left_semi").join(
            known.toDF("related_id"), "related_id", "left_semi"
        )
        if unknown := run.ledger().catalogues["relations"]["kept"] - joined.count():
            plan.notes["relations"] = (
                f"{unknown:,} relations name an id that is not among the entities, and were left out."
            )

    live = run.plan_of(plan.warm_from) if plan.warm_from else None
    buckets = live.facts["buckets"] if live and live.entities else entity_tables.bucket_count(knowledge)
    plan.facts["buckets"] = buckets
    lessons = pairs.where("part >= 0") if live and live.entities else pairs
    if catalogue is not None and settings.relations:
        related = entity_tables.relation_pairs(relations, catalogue).join(known, "entity_id", "left_semi")
        lessons = lessons.unionByName(
            related.withColumns({"kind": F.lit(TAG), "part": F.lit(0), "weight": F.lit(1.0), "users": F.lit(2.0)}), True
        )
    count = partitions(run.spark, len(knowledge.pairs["kind"]), 1_000_000)
    rows = entity_pairs.matcher_rows(lessons, lambda: files().entity_rows, buckets, count, settings.seed, run.keep)
    plan.versions["matches"] = stream.write(run.lake.table("features/matches"), rows, count)
