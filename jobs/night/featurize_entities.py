"""The entity half of `featurize`: the entities, their pairs with queries, their graph, and the matcher's rows."""

from __future__ import annotations

from dataclasses import replace

from pyspark.sql import DataFrame

from slatewise.features import activity, artefacts
from slatewise.features.artefacts import Artefacts
from slatewise.features.entities.spark import entity_graph, entity_pairs, entity_tables, matcher_rows
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra import stream
from slatewise.infra.frames import partitions
from slatewise.infra.plan import Plan
from slatewise.jobs.context import Context
from slatewise.jobs.night.encode import Encoding


def featurize_entities(run: Context, plan: Plan, pipeline: FeaturePipeline, encoding: Encoding | None) -> None:
    settings, folder, searches = run.settings, run.models(plan.release), pipeline.searches
    documents, relations = run.read("clean/documents"), run.read("clean/relations")
    catalogue = run.read("clean/entities") if settings.entities else None

    def stored(name: str, rows: DataFrame) -> DataFrame:
        plan.versions[name] = run.lake.table(f"features/{name}").write(rows)
        return run.read(f"features/{name}")

    table = entity_tables.entity_table(
        catalogue, searches, documents, plan.stacking_from, settings.matcher.max_entities
    )
    plan.entities = len(table["clicks"])
    if not plan.entities:
        plan.notes["entities"] = (
            "Skipped: there is no entity catalogue, and neither the log nor the documents name an entity."
        )
        return
    (folder / artefacts.ENTITIES).write_arrays(table)
    files = Artefacts(folder)
    entities = files().entities
    known = run.keep(run.spark.createDataFrame(entity_tables.id_table(entities)))

    of_documents = stored(
        "document_entities", entity_pairs.among(entity_pairs.document_entities(documents, files), known)
    )
    clicks = run.keep(entity_pairs.among(entity_pairs.entity_clicks(searches, of_documents), known))
    pairs = stored("pairs", entity_pairs.among(entity_pairs.pairs(searches, clicks, of_documents, plan, files), known))
    queries = stored("queries", activity.query_counts(searches))
    edges = entity_tables.edge_arrays(entities, entity_graph.edges(relations, clicks, plan.test_from), plan)
    (run.lake / artefacts.EDGES).write_arrays(edges)
    statistics = entity_tables.make_statistics(entities, pairs, queries, edges, settings)
    if encoding:
        encoding.index_entities(entities, known)
        statistics = replace(statistics, encodings=encoding.of_queries(statistics))
    (folder / artefacts.ENTITY_STATISTICS).write_arrays(statistics.dump())

    live = run.plan_of(plan.warm_from) if plan.warm_from else None
    plan.facts.buckets = (live.facts.buckets if live else 0) or entity_tables.bucket_count(statistics)
    if catalogue is not None and settings.relations:
        pairs = matcher_rows.with_relations(pairs, relations, catalogue, known)
    count = partitions(run.spark, len(statistics.pairs["kind"]), 1_000_000)
    rows = matcher_rows.rows(pairs, lambda: files().entity_rows, plan.facts.buckets, count, settings.seed, run.keep)
    plan.versions["matches"] = stream.write(run.lake.table("features/matches"), rows, count)

    if catalogue is None:
        plan.notes["entities"] = (
            "There is no entity catalogue, so entities are bare ids, known only by the queries that led to them."
        )
    if not statistics.has_clicks:
        plan.notes["entity clicks"] = "No click leads to an entity, so entities are matched by their own text alone."
    if settings.relations and (unknown := entity_tables.unknown_relations(relations, known)):
        plan.notes["relations"] = f"{unknown:,} relations name an id that is not among the entities, and were left out."
