"""`forget`: erasing users. It works from their keyed hashes, so the next job can finish it after a crash."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame

from features.logs.forgotten import Forgotten
from infra.errors import BadInput
from infra.releases import Releases, Staged
from infra.schemas import USER_TABLES
from jobs import ingest, publish
from jobs.context import Context
from scoring.rerank import SHARED_CROWD


def forget(run: Context, users: Sequence[str]) -> str:
    if not (run.lake / "lake.json").exists():
        raise BadInput(
            f"{run.lake.root} is not a lake yet, so there is nobody to forget. Check `lake` in the settings."
        )
    with run.writing():
        run.forgetting.write(b"")
        Forgotten.load(run.forgotten_file).adding(user.strip() for user in users).save(run.forgotten_file)
        erased = erase(run)
    return (
        f"Erased {erased:,} logged rows. The next night retrains from nothing; export again to bring other stores in"
        " line."
    )


def _without(rows: DataFrame, forgotten: Forgotten) -> DataFrame:
    def keep(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            raws = batch["raw"].to_pylist() if "raw" in batch.schema.names else [None] * len(batch)
            named = [
                user in forgotten or bool(raw and forgotten.named_in(raw))
                for user, raw in zip(batch["user_id"].to_pylist(), raws, strict=True)
            ]
            yield batch.filter(pa.array([not found for found in named], pa.bool_()))

    return rows.mapInArrow(keep, rows.schema)


def erase(run: Context) -> int:
    forgotten, ledger, releases = Forgotten.load(run.forgotten_file), run.ledger(), Releases(run.lake)
    (run.lake / "features").remove()
    before = run.read("events").count()
    run.lake.table("events").write(_without(run.read("events"), forgotten), partition=["day"])
    ledger.dirty_from = min(ledger.days, default=ledger.dirty_from)
    ledger.stale.add("rejected")
    ingest.rebuild(run, ledger)
    # The live release goes last, so that it is what a plain read gives afterwards.
    for release in sorted((r for r in releases.all if r.versions), key=lambda r: r.status == "live"):
        staged = Staged(run.lake, release.release)
        for name in staged.folders.keys() & USER_TABLES:
            staged.write(name, _without(staged.read(run.spark, name), forgotten))
        staged.commit()
        (run.lake / f"models/{release.release}/{SHARED_CROWD}.safetensors").remove()
        release.versions |= releases.copy(run.spark, release.release, USER_TABLES)
    if releases.all:
        releases.commit(run.spark)
    releases.repair(lambda: run.spark)
    publish.tidy(run, releases, None)
    run.forgetting.remove()
    return before - run.read("events").count()
