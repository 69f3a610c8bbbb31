"""`forget`: erasing users. It works from their keyed hashes, so the next job can finish it after a crash."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from features.logs import events
from features.logs.forgotten import Forgotten
from infra import parcels
from infra.errors import BadInput
from infra.parcels import Parcel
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
    return rows.mapInArrow(lambda batches: map(forgotten.removed_from, batches), rows.schema)


def _events_without(stored: DataFrame, forgotten: Forgotten) -> DataFrame:
    def keep(batches: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
        for parcel, table in parcels.each(batches):
            if len(kept := forgotten.removed_from(table)):
                yield parcel | parcels.wrap(kept, "zstd") if len(kept) < len(table) else parcel

    return parcels.make(stored, keep, f"{events.LABELS}, log string")


def _count(run: Context) -> int:
    return int(run.read("events").agg(F.sum("rows")).collect()[0][0] or 0)


def erase(run: Context) -> int:
    ingest.migrate(run)
    forgotten, ledger, releases = Forgotten.load(run.forgotten_file), run.ledger(), Releases(run.lake)
    (run.lake / "features").remove()
    before = _count(run)
    run.lake.table("events").write(_events_without(run.read("events"), forgotten), partition=["day"], large_values=True)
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
    return before - _count(run)
