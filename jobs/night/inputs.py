"""The reading of what is new in the logs and catalogues, for `ingest` and `validate`. Nothing here writes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from slatewise.infra.errors import BadInput
from slatewise.infra.lake import FORMAT
from slatewise.infra.ledger import FileStats, Ledger
from slatewise.infra.plan import digest
from slatewise.infra.progress import say
from slatewise.infra.releases import in_parallel
from slatewise.infra.search_columns import SEARCH_COLUMNS
from slatewise.infra.settings import Log, Settings, Source, nearest
from slatewise.ingest import actions, read, snapshots, sql, summary
from slatewise.ingest.catalogues import CATALOGUES, UPDATE
from slatewise.ingest.files import discover
from slatewise.ingest.forgotten import Forgotten
from slatewise.ingest.input_format import UPDATED_BY, chosen_columns
from slatewise.ingest.parse import Parser
from slatewise.jobs.context import Context

MOST_SHRINK = 0.2
CATALOGUE_KEYS = {
    "documents": ["doc_id"],
    "entities": ["entity_id"],
    "relations": ["entity_id", "related_id", "relation"],
    "users": ["user_id"],
}


def parse(run: Context, parser: Parser, files: dict[str, str], known_columns: Iterable[str] = ()) -> read.Parsed:
    parsed = read.read(run.spark, parser, run.place(parser.source.path), files, known_columns)
    run.caches.callback(parsed.cache.unpersist)
    return parsed


def files_of(run: Context, source: Source) -> dict[str, str]:
    if not (files := discover(run.place(source.path), run.lake.root)):
        cause = "holds no data" if run.place(source.path).exists() else "does not exist"
        raise BadInput(f"{source.path} {cause}. Check the path: in the settings, it is relative to that file.")
    return files


@dataclass
class NewEvents:
    """The events and statistics of the log files that are new or have changed."""

    packed: DataFrame | None
    files: dict[str, FileStats]
    parsed: list[tuple[Log, read.Parsed]]
    present: set[str]  # every file that the logs hold now
    settings: str  # a digest of the settings that decide how the logs are read


def new_events(run: Context, ledger: Ledger) -> NewEvents:
    """Parse each log file that is new or has changed, or whose settings have."""
    settings, logs_with_rows = run.settings, {stats.log for stats in ledger.files.values()}
    found = [
        discover(run.place(log.path), run.lake.root) if log.path in logs_with_rows else files_of(run, log)
        for log in settings.logs
    ]
    shared = (settings.timezone, settings.traffic.history_days, FORMAT, SEARCH_COLUMNS)
    read_with: dict[str, str] = {}  # a file may be in several logs
    digests = [digest(log.model_dump(exclude={"allow_shrink"}), shared) for log in settings.logs]
    parts = [sql.as_one_file(log, files) for log, files in zip(settings.logs, found, strict=True)]
    for log_digest, files in zip(digests, parts, strict=True):
        read_with |= {url: read_with.get(url, "") + log_digest for url in files}
    new = NewEvents(None, {}, [], set(read_with), digest(digests))
    forgotten = Forgotten.load(run.forgotten_file)
    contents = {url: content for files in parts for url, content in files.items()}
    unfinished = tuple(
        a.unfinished for url, a in ledger.files.items() if a.unfinished and a.content != contents.get(url)
    )
    for log, on_disk, files in zip(settings.logs, found, parts, strict=True):
        changed = {
            url: content
            for url, content in files.items()
            if not (stored := ledger.files.get(url)) or (stored.content, stored.settings) != (content, read_with[url])
        }
        if not files:
            say(f"ingest: {log.path} holds no files now; its earlier rows are kept")
        if not changed:
            continue
        known = (a.columns + a.paths for url, a in ledger.files.items() if a.log == log.path and url not in changed)
        headers = {tuple(a.columns) for a in ledger.files.values() if a.log == log.path and a.columns}
        usual_header = list(headers.pop()) if len(headers) == 1 else None
        parser = Parser(read.LOGS[log.format], log, run.zone, forgotten, unfinished, usual_header)
        new.parsed.append(
            (log, parsed := parse(run, parser, on_disk if log.sql else changed, chain.from_iterable(known)))
        )
        labelled = parsed.packed.withColumn("log", F.lit(log.path))
        new.packed = labelled if new.packed is None else new.packed.union(labelled)
        for url, stats in parsed.file_stats.items():
            stats.log, stats.content, stats.settings = log.path, changed[url], read_with[url]
            new.files[url] = read.merged(new.files[url], stats) if url in new.files else stats
    return new


@dataclass
class CatalogueSnapshot:
    """A catalogue's deduplicated rows, and the counts and digests that the ledger keeps of it."""

    rows: DataFrame
    parsed: read.Parsed | None
    stats: dict
    updates: DataFrame | None = None  # its events, as `snapshots.of_events` gives them


def _snapshot(
    run: Context,
    spark: SparkSession,
    name: str,
    files: dict[str, str],
    fingerprint: str,
    earlier: dict,
    updates: DataFrame | None,
) -> CatalogueSnapshot:
    input_format, source = CATALOGUES[name], getattr(run.settings, name)
    parsed = (
        parse(run, Parser(input_format, source, run.zone, Forgotten.load(run.forgotten_file)), files)
        if source
        else None
    )
    all_rows = parsed.rows if parsed else read.nothing(spark, input_format)
    keys, fields = CATALOGUE_KEYS[name], [each for each in input_format.fields if each not in UPDATE]
    rows = unmerged = run.keep(all_rows).select([column for column, _ in fields])
    totals = (F.countDistinct(F.struct(*keys)), summary.content_digest(rows))
    kept, content = rows.agg(*totals).collect()[0] if parsed else (0, 0)
    if parsed and kept < parsed.kinds["row"]:
        rows = snapshots.merged(all_rows, keys, fields) if input_format.updates else rows.distinct()
    if updates is not None:
        rows = snapshots.with_updates(rows, updates, fields)
    if rows is not unmerged:
        content = (rows := run.keep(rows)).agg(totals[1]).collect()[0][0]
    attributes: dict[str, dict] = {}
    if updates is not None or getattr(source, "all_attributes", None):
        rows, attributes = snapshots.typed(rows, source.categories if source else [])
        content = int(content or 0) ^ int(digest(attributes)[:12], 16)
    if source and kept < (1 - MOST_SHRINK) * earlier.get("kept", 0) and not source.allow_shrink:
        raise BadInput(
            f"{source.path} has shrunk from {earlier['kept']:,} to {kept:,} {name}. If that is meant, run once with"
            f" --set {name}.allow_shrink=true."
        )
    kinds = parsed.kinds if parsed else {"row": 0, "rejected": 0}
    counts = {
        "read": kinds["row"] + kinds["rejected"],
        "kept": kept,
        "duplicates": kinds["row"] - kept,
        "rejected": kinds["rejected"],
    }
    stats = counts | {"fingerprint": fingerprint, "digest": int(content or 0), "attributes": attributes}
    return CatalogueSnapshot(rows, parsed, stats, updates)


def new_catalogues(
    run: Context, ledger: Ledger, events: Callable[[], DataFrame], reread: Collection[str] = ()
) -> dict[str, CatalogueSnapshot]:
    """Read each catalogue that has changed, or is in `reread`. `ledger` and `events` include the new files.

    One that the settings do not name is empty, but for what events say. A site with no users has no table of them.
    """
    changed = {}
    for name in CATALOGUES:
        source, earlier = getattr(run.settings, name), ledger.catalogues.get(name, {})
        files, has_events = files_of(run, source) if source else {}, ledger.has_events(UPDATED_BY.get(name, ""))
        fingerprint = digest(files, source and (source.model_dump(exclude={"allow_shrink"}), chosen_columns(source)))
        if name == "users" and not (source or has_events or earlier):
            continue
        if fingerprint != earlier.get("fingerprint") or name in reread:
            updates = snapshots.of_events(events(), UPDATED_BY[name]) if has_events else None
            changed[name] = partial(_snapshot, run, run.spark, name, files, fingerprint, earlier, updates)
    return in_parallel(lambda name: changed[name](), changed)


def _check_names(settings: Settings, ledger: Ledger, catalogues: dict[str, CatalogueSnapshot]) -> None:
    """Raise if the settings name an attribute that no nested log has. Other inputs are checked by their columns."""
    for log in (log for log in settings.logs if log.is_nested):
        own = [stats for stats in ledger.files.values() if stats.log == log.path and stats.kinds["search"]]
        for name in (*log.context, *log.result_attributes):
            if own and not any(stats.context[name] + stats.result_attributes[name] for stats in own):
                raise BadInput(f"No search of {log.path} has a value for '{name}', which the settings name.")
    known = ["doc_id", *ledger.logged("context"), *ledger.logged("result_attributes")]
    for name in UPDATED_BY:
        known += catalogues[name].stats["attributes"] if name in catalogues else ledger.attributes_of(name)
    known += [name for source in settings.sources for name in chosen_columns(source, needed=True)]
    for number, rule in enumerate(settings.rules):
        if unknown := next((name for name in rule.where if name not in known), None):
            raise BadInput(
                f"rules.{number}: no attribute is called '{unknown}'; did you mean '{nearest(unknown, known)}'?"
            )


def check(
    run: Context,
    events: NewEvents,
    catalogues: dict[str, CatalogueSnapshot],
    ledger: Ledger,
    fresh: Mapping[str, Counter[str]] | None = None,
) -> None:
    """Raise if too much was rejected, or if there is nothing at all. `ledger` includes the new files."""
    for log, parsed in events.parsed:
        read.check_rejects(parsed, log.path, fresh=fresh, is_entire_log=ledger.files.keys() <= parsed.file_stats.keys())
    for name, snapshot in catalogues.items():
        if snapshot.parsed:
            read.check_rejects(snapshot.parsed, getattr(run.settings, name).path)
    for log in run.settings.logs:
        own = [stats for stats in ledger.files.values() if stats.log == log.path]
        kinds = sum((stats.kinds for stats in own), Counter[str]())
        if log.format == "clicks" and kinds["unused"] and not kinds["click"] + kinds["impression"]:
            unused = sum((stats.actions.get("not used", Counter()) for stats in own), Counter[str]())
            raise BadInput(f"No action in {log.path} is a click: it has {actions.listed(unused)}. {actions.ADVICE}.")
    _check_names(run.settings, ledger, catalogues)
    if not ledger.event_days():
        paths = " and ".join(log.path for log in run.settings.logs)
        raise BadInput(f"The log is empty: {paths} holds no searches or clicks. Check its path and format.")
