"""The storing of newly read events in `events/`, in one commit with the removal of whatever they replace."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.infra.ledger import FileStats, Ledger
from slatewise.ingest import events, revisions, traffic
from slatewise.ingest.input_format import UPDATED_BY
from slatewise.jobs.context import Context
from slatewise.jobs.night.inputs import NewEvents


@dataclass
class Update:
    """A pending change to `events/` and to the ledger."""

    files: dict[str, FileStats]  # the ledger's file statistics once it is committed
    packed: DataFrame | None = None
    written: set[str] = field(default_factory=set)  # the files whose rows in `events/` become those in `packed`
    replaces: bool = False  # whether `events/` may hold rows of any of them
    days: set[date] = field(default_factory=set)  # the days whose searches or clicks change
    # The count of each kind among a file's new rows, where not all its rows are new.
    fresh: dict[str, Counter[str]] = field(default_factory=dict)
    catalogues: set[str] = field(default_factory=set)  # those whose events of items or users change

    def all_events(self, run: Context) -> DataFrame:
        """Return the events that `events/` will hold once this is committed."""
        parts = [] if self.packed is None else [self.packed]
        if run.lake.table("events").version() is not None:
            parts.append(run.read("events").where(~F.col("file").isin(list(self.written))))
        return reduce(DataFrame.union, (part.select("day", "kind", "payload") for part in parts))


def window_start(run: Context, ledger: Ledger) -> date:
    traffic_settings = run.settings.traffic
    return (
        traffic_settings.window_start(traffic.last_ordinary_day(ledger.days, traffic_settings))
        if ledger.days
        else date.min
    )


def _may_have_moved(ledger: Ledger, new: NewEvents) -> list[str]:
    """Return the stored files that no log holds any more, and whose rows may be among the new ones."""
    days = {day for stats in new.files.values() for day in stats.days}
    near = {day + timedelta(step) for day in days for step in (-1, 0, 1)}  # in another time zone
    current = {stats.settings for stats in new.files.values()}
    return [
        url
        for url, stats in ledger.files.items()
        if url not in new.present
        and (new.settings != ledger.settings or (days if stats.settings in current else near).intersection(stats.days))
    ]


def _changes(ledger: Ledger, new: NewEvents, stored: list[str]) -> revisions.Changes:
    def has_same_content(url: str) -> bool:
        before = ledger.files[url].content.split()
        return bool(before) and before == new.files[url].content.split()[: len(before)]

    known = [url for url in stored if url in new.files]
    return revisions.Changes(
        revised=[url for url in known if not has_same_content(url)],
        reread=list(filter(has_same_content, known)),
        vanished=[url for url in stored if url not in new.present],
        may_shrink=[url for log, parsed in new.parsed if log.allow_shrink for url in parsed.file_stats],
        finished=[origin for stats in new.files.values() for origin in stats.finishes],
        other_settings=len({a.settings for a in (*new.files.values(), *map(ledger.files.__getitem__, stored))}) > 1,
    )


def prepare(run: Context, ledger: Ledger, new: NewEvents) -> Update:
    """Work out what the new events change, without writing. Raise if many stored rows would be lost."""
    update = Update(ledger.files | new.files)
    if new.packed is None:
        return update
    update.written, update.days = set(new.files), {day for stats in new.files.values() for day in stats.days}
    update.packed = events.with_days(new.packed, max(update.days or ledger.event_days(), default=date.today()))
    if ledger.days and new.settings == ledger.settings:
        update.packed = update.packed.where(F.isnull("day") | (F.col("day") >= window_start(run, ledger)))
    stored = [*(url for url in new.files if url in ledger.files), *_may_have_moved(ledger, new)]
    touched = (*new.files.values(), *(ledger.files[url] for url in stored))
    update.catalogues = {name for name, kind in UPDATED_BY.items() if any(stats.kinds[kind] for stats in touched)}
    if not stored or (version := run.lake.table("events").version()) is None:
        return update

    changes = _changes(ledger, new, stored)
    revision = revisions.revise(run.read("events").where(F.col("file").isin(stored)), update.packed, changes, run.keep)
    update.days, update.replaces = revision.days, bool(revision.remaining)
    if new.settings == ledger.settings:
        update.fresh = {url: revision.fresh[url] for url in new.files}
    # What stays of a file's earlier content gets a name of its own, so that no later version is compared with it.
    suffix = f" (as of version {version})"
    for url, rest in revision.remaining.items():
        name = url + suffix * (url in new.files)
        if rest.kinds:
            counts = {part: getattr(rest, part) for part in ("kinds", "reasons", "days")}
            update.files[name] = ledger.files[url].model_copy(update=counts)
        elif name == url:
            del update.files[url]
        update.written.add(name)
    if revision.packed is not None:
        renamed = F.when(F.col("file").isin(list(new.files)), F.concat("file", F.lit(suffix))).otherwise(F.col("file"))
        update.packed = update.packed.unionByName(revision.packed.withColumn("file", renamed))
    return update


def commit(run: Context, ledger: Ledger, update: Update) -> None:
    if update.packed is None:
        return
    ledger.mark_dirty(update.days)
    ledger.stale.add("rejected")
    # Until the commit is known to have happened, `events/` may hold either version of each file.
    for url in update.written & update.files.keys():
        after, before = update.files[url], ledger.files.get(url, update.files[url])
        ledger.files[url] = before.model_copy(update={"content": "", "days": sorted({*before.days, *after.days})})
    run.save_ledger(ledger)
    quoted = ", ".join("'" + url.replace("\\", "\\\\").replace("'", "\\'") + "'" for url in sorted(update.written))
    where = f"file in ({quoted})" if update.replaces else None
    run.lake.table("events").write(update.packed, where, not update.replaces, partition=["day"], large_values=True)
    ledger.files = update.files
    run.save_ledger(ledger)
