"""Reads what is new in the logs and catalogues, for `ingest` and `validate`. Writes nothing."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from features.logs import clean, read, summary
from features.logs.catalogues import CATALOGUES
from features.logs.files import discover
from features.logs.forgotten import Forgotten
from features.logs.parse import Parser
from features.logs.shape import Shape
from infra.errors import BadInput
from infra.plan import Ledger, digest
from infra.releases import side_by_side
from infra.settings import Source
from jobs.context import Context, say

MOST_SHRINK = 0.2
CATALOGUE_KEYS = {
    "documents": ["doc_id"],
    "entities": ["entity_id"],
    "relations": ["entity_id", "related_id", "relation"],
}


def parse(
    run: Context,
    shape: Shape,
    source: Source,
    files: dict[str, str],
    known_columns: tuple[str, ...] = (),
    forget: bool = True,
) -> read.Parsed:
    parser = Parser(shape, source, run.zone, Forgotten.load(run.forgotten_file) if forget else Forgotten())
    parsed = read.read(run.spark, parser, run.place(source.path), files, known_columns)
    run.caches.callback(parsed.cache.unpersist)
    return parsed


def files_of(run: Context, source: Source) -> dict[str, str]:
    if not (files := discover(run.place(source.path))):
        cause = "holds no data" if run.place(source.path).exists() else "does not exist"
        raise BadInput(f"{source.path} {cause}. Check the path: in the settings, it is relative to that file.")
    return files


@dataclass
class NewEvents:
    parcels: DataFrame | None
    files: dict[str, dict]
    by_log: dict[str, read.Parsed]


def new_events(run: Context, ledger: Ledger) -> NewEvents:
    """The events of each log file that is new or has changed, with the files' accounts."""
    accounts: dict[str, dict] = {}
    frames, by_log = [], {}
    for log in run.settings.logs:
        earlier = [account for account in ledger.files.values() if account["log"] == log.path]
        files = discover(run.place(log.path)) if earlier else files_of(run, log)
        how = digest(log.model_dump(), run.settings.timezone, run.settings.traffic.history_days)
        changed = {
            url: mark
            for url, mark in files.items()
            if url in ledger.pending or ledger.files.get(url, {}).get("fingerprint") != f"{mark} {how}"
        }
        if not files:
            say(f"ingest: {log.path} holds no files now; its earlier rows are kept")
        if changed:
            known = tuple(
                name
                for url, account in ledger.files.items()
                if account in earlier and url not in changed
                for name in account["columns"]
            )
            by_log[log.path] = parsed = parse(run, read.LOGS[log.format], log, changed, known)
            frames.append(parsed.parcels.withColumn("log", F.lit(log.path)))
            accounts |= {
                url: account | {"log": log.path, "fingerprint": f"{changed[url]} {how}"}
                for url, account in parsed.accounts.items()
            }
    return NewEvents(reduce(DataFrame.union, frames) if frames else None, accounts, by_log)


@dataclass
class Snapshot:
    rows: DataFrame
    parsed: read.Parsed | None
    account: dict


def _snapshot(
    run: Context, spark: SparkSession, name: str, files: dict[str, str], fingerprint: str, earlier: dict
) -> Snapshot:
    shape, source = CATALOGUES[name], getattr(run.settings, name)
    parsed = parse(run, shape, source, files) if source else None
    every = parsed.rows if parsed else read.nothing(spark, shape)
    rows = run.keep(clean.snapshot(every, CATALOGUE_KEYS[name], [column for column, _ in shape.fields]))
    kept, content = rows.agg(F.count("*"), summary.content_digest(rows)).collect()[0] if parsed else (0, 0)
    if source and kept < (1 - MOST_SHRINK) * earlier.get("kept", 0) and not source.allow_shrink:
        raise BadInput(
            f"{source.path} has shrunk from {earlier['kept']:,} to {kept:,} {name}. If that is meant, run once with"
            f" --set {name}.allow_shrink=true."
        )
    kinds = parsed.total("kinds") if parsed else {"row": 0, "rejected": 0}
    counts = {
        "read": kinds["row"] + kinds["rejected"],
        "kept": kept,
        "duplicates": kinds["row"] - kept,
        "rejected": kinds["rejected"],
    }
    return Snapshot(rows, parsed, counts | {"fingerprint": fingerprint, "digest": int(content or 0)})


def new_catalogues(run: Context, ledger: Ledger, reread: bool = False) -> dict[str, Snapshot]:
    """Each catalogue that has changed. One that the settings do not name is empty."""
    changed = {}
    for name in CATALOGUES:
        source, earlier = getattr(run.settings, name), ledger.catalogues.get(name, {})
        files = files_of(run, source) if source else {}
        fingerprint = digest(files, source and source.model_dump(exclude={"allow_shrink"}))
        if fingerprint != earlier.get("fingerprint") or (reread and name == "documents"):
            changed[name] = partial(_snapshot, run, run.spark, name, files, fingerprint, earlier)
    return side_by_side(lambda name: changed[name](), changed)


def check(run: Context, events: NewEvents, snapshots: dict[str, Snapshot], ledger: Ledger) -> None:
    """Stop if too much was rejected, or if there is nothing at all. `ledger` includes the new files."""
    for path, parsed in events.by_log.items():
        read.check_rejects(parsed, path)
    for name, snapshot in snapshots.items():
        if snapshot.parsed:
            read.check_rejects(snapshot.parsed, getattr(run.settings, name).path)
    if not ledger.event_days():
        paths = " and ".join(log.path for log in run.settings.logs)
        raise BadInput(f"The log is empty: {paths} holds no searches or clicks. Check its path and format.")
