"""`forget`: the erasure of users. It works from their keyed hashes, so the next job can finish it after a crash."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.artefacts import ENTITY_STATISTICS, NAMES, LoadedArtefacts
from slatewise.features.ranking.spark import boost_requests
from slatewise.infra import record_batches
from slatewise.infra.errors import BadInput, Busy
from slatewise.infra.lake import ENCODINGS, FEATURE_FILES, InUse
from slatewise.infra.record_batches import PackedBatch
from slatewise.infra.releases import Release, Releases, Staged
from slatewise.infra.schemas import USER_TABLES
from slatewise.infra.store import Place
from slatewise.ingest import events
from slatewise.ingest.forgotten import Forgotten
from slatewise.ingest.input_format import TIMED
from slatewise.jobs.context import Context
from slatewise.jobs.night import ingest, pipelines, publish, reporting
from slatewise.scoring.release import SHARED_CLICK_STATS


def forget(run: Context, users: Sequence[str]) -> int:
    """Erase these users, and return the number of logged rows that were erased."""
    if not (run.lake / "lake.json").exists():
        raise BadInput(
            f"{run.lake.root} is not a lake yet, so there is nobody to forget. Check `lake` in the settings."
        )
    if run.lake.in_use().since:
        raise Busy("Another command is reading the lake. Run `forget` again when it has finished.")
    run.forgetting.write(b"")
    Forgotten.load(run.forgotten_file).adding(user.strip() for user in users).save(run.forgotten_file)
    return erase(run)


def _without(rows: DataFrame, forgotten: Forgotten) -> DataFrame:
    return rows.mapInArrow(lambda batches: map(forgotten.removed_from, batches), rows.schema)


def _events_without(stored: DataFrame, forgotten: Forgotten) -> DataFrame:
    def keep(batches: Iterable[pa.RecordBatch]) -> Iterator[PackedBatch]:
        for packed_batch, table in record_batches.each(batches):
            if len(kept := forgotten.removed_from(table)):
                yield packed_batch | record_batches.wrap(kept, "zstd") if len(kept) < len(table) else packed_batch

    return record_batches.make(stored, keep, f"{events.LABELS}, log string")


def _with_their_searches(stored: DataFrame, forgotten: Forgotten) -> Forgotten:
    def keys(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _, table in record_batches.each(batches):
            yield pa.record_batch({"key": forgotten.searches_in(table)})

    found = stored.where(F.col("kind").isin(*TIMED)).mapInArrow(keys, "key long").distinct().toArrow()
    return replace(forgotten, searches=forgotten.searches.union(found["key"].to_pylist()))


def _count(run: Context) -> int:
    return int(run.read("events").agg(F.sum("rows")).collect()[0][0] or 0)


def erase(run: Context) -> int:
    """Remove every forgotten user from the lake, and return the number of logged rows that were erased."""
    forgotten, ledger, releases = Forgotten.load(run.forgotten_file), run.ledger(), Releases(run.lake)
    run.drop_training_rows()
    for name in FEATURE_FILES:
        (run.lake / "features" / name).remove()
    run.lake.table(pipelines.CLICK_TOTALS).drop()
    if (encodings := run.lake.table(ENCODINGS)).exists():  # a word may be there only because they typed it
        encodings.write(run.read(ENCODINGS).limit(0), "kind = 'words'", partition=["kind"])
    before = _count(run)
    (forgotten := _with_their_searches(run.read("events"), forgotten)).save(run.forgotten_file)
    run.lake.table("events").write(_events_without(run.read("events"), forgotten), partition=["day"], large_values=True)
    ledger.mark_dirty(ledger.days)
    ledger.stale.add("rejected")
    ingest.rebuild(run, ledger)
    _erase_from_users(run, forgotten)
    logged = run.keep(_logged_queries(run))
    for release in (release for release in releases.all if release.versions):
        _erase_from_models(run, run.models(release.release), logged)
        _erase_from_tables(run, releases, release, forgotten, logged)
    if releases.all:
        releases.commit(run.spark)
    releases.repair(lambda: run.spark)
    _erase_from_reports(run, logged)
    publish.tidy(run, releases, None, InUse(set(), {}))
    run.forgetting.remove()
    return before - _count(run)


def _erase_from_users(run: Context, forgotten: Forgotten) -> None:
    if not run.lake.table("clean/users").exists():
        return
    run.lake.table("clean/users").write(_without(run.read("clean/users"), forgotten))
    if (past := run.lake.table("clean/past_values")).exists():
        past.write(_without(past.read(run.spark), forgotten), partition=["day"])
    rejected = run.read("clean/rejected").where("input = 'users'").withColumnRenamed("row", "raw")
    kept = _without(rejected, forgotten).withColumnRenamed("raw", "row")
    run.lake.table("clean/rejected").write(kept, "input = 'users'", partition=["input"])


def _logged_queries(run: Context) -> DataFrame:
    """Return (query, common) for each query still in the log; `common` if enough people typed it to share it."""
    searches, clicks = (run.read(f"clean/{name}").select("user_id", "query") for name in ("searches", "clicks"))
    people = activity.query_counts(searches.union(clicks).fillna({"query": ""}))
    return people.select("query", (F.col("people") >= run.settings.min_users).alias("common"))


def _public_words(run: Context) -> DataFrame:
    """Return (word, is_public) for the words that enough people have still typed, or that a document has."""
    typed = (run.read(f"clean/{name}").select("user_id", "time", "query") for name in ("searches", "clicks"))
    common = boost_requests.common_words(DataFrame.union(*typed), run.settings.min_users).select("word")
    words = common.union(boost_requests.document_words(run.read("clean/documents")).select("word"))
    return words.distinct().withColumn("is_public", F.lit(True))


def _are_common(run: Context, queries: list[str], logged: DataFrame) -> dict[str, bool]:
    """Return whether each of these queries is common. One that nobody in the log has typed is left out."""
    asked = run.spark.createDataFrame(pa.table({"query": pa.array(queries, pa.string())}))
    found = logged.join(asked, "query", "left_semi").toArrow()
    return dict(zip(found["query"].to_pylist(), found["common"].to_pylist(), strict=True))


def _erase_from_models(run: Context, folder: Place, logged: DataFrame) -> None:
    """Erase the words and the forgotten users' queries from a release's model files.

    A release keeps queries for entity recall, and its words for a warm start, which `forget` rules out.
    """
    files = LoadedArtefacts(folder)
    (folder / f"{SHARED_CLICK_STATS}.safetensors").remove()
    if (folder / NAMES).exists():
        (folder / NAMES).write_json(files.names | {"words": [""] * len(files.names["words"])})
    if (folder / ENTITY_STATISTICS).exists():
        statistics, is_common = files.statistics, _are_common(run, files.statistics.queries, logged)
        stays = np.array([query in is_common for query in statistics.queries], bool)
        common = statistics.common & np.array([is_common.get(query, False) for query in statistics.queries], bool)
        (folder / ENTITY_STATISTICS).write_arrays(
            replace(statistics, common=common).where(stays[statistics.pairs["query"]]).dump()
        )


def _erase_from_tables(
    run: Context, releases: Releases, release: Release, forgotten: Forgotten, logged: DataFrame
) -> None:
    """Erase forgotten users, and shared queries that are no longer common, from a release's tables.

    Only the live release is published again, since a plain read gives whatever was written last. An older one gives up
    its versions of the tables that change. `rollback` still restores it whole, from `staged/`.
    """
    staged, common = Staged(run.lake, release.release), logged.where("common")
    names = sorted(staged.folders.keys() & {*USER_TABLES, "query_entities"})
    counts = {}
    for name in names:
        rows = staged.read(run.spark, name)
        kept = _without(rows, forgotten) if name in USER_TABLES else rows
        if "query" in rows.columns:
            own = (F.col("query") == "") | (F.isnotnull("user_id") if name in USER_TABLES else F.lit(False))
            kept = kept.join(common, "query", "left").where(own | F.isnotnull("common"))
        if "word" in rows.columns:
            kept = kept.join(_public_words(run), "word", "left").where("word is null or is_public")
        counts[name] = (kept := run.keep(kept)).count()
        if counts[name] < rows.count():
            staged.write(name, kept)
    staged.commit()
    for name in release.versions.keys() & names:
        if run.read(f"published/{name}", release.versions[name]).count() > counts[name]:
            del release.versions[name]
            if release.status == "live":
                release.versions |= releases.copy(run.spark, release.release, [name])


def _erase_from_reports(run: Context, logged: DataFrame) -> None:
    """Remove from the reports' examples any query that is no longer common without the forgotten users."""
    files = (reporting.metrics_file(run, folder.name) for folder in run.lake.release_folders("reports"))
    reports = {file: metrics for file in files if (metrics := file.read_json())}
    rows = [row for metrics in reports.values() for kind in metrics["examples"].values() for row in kind]
    common = _are_common(run, [query for row in rows for query in (row["query"], *row.get("attended", ()))], logged)
    for file, metrics in reports.items():
        examples = {
            kind: [
                row | ({"attended": list(filter(common.get, row["attended"]))} if "attended" in row else {})
                for row in shown
                if common.get(row["query"])
            ]
            for kind, shown in metrics["examples"].items()
        }
        if examples != metrics["examples"]:
            if "release" in metrics:
                reporting.write_page(run, metrics | {"examples": examples})
            file.write_json(metrics | {"examples": examples})
