"""The `ingest` job, which reads logs and catalogues into `events/`, and from there into `clean/`."""

from __future__ import annotations

import time
from datetime import timedelta
from typing import Literal

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.infra import clock
from slatewise.infra.errors import BadInput
from slatewise.infra.ledger import Ledger
from slatewise.infra.progress import say
from slatewise.infra.releases import in_parallel
from slatewise.ingest import clean, mismatches, past_values, read
from slatewise.ingest.input_format import UPDATED_BY
from slatewise.jobs.context import Context
from slatewise.jobs.night import event_store, inputs

MARGIN = timedelta(1)  # a click or a later page belongs to a search at most this far away
DATED = ("events", "clean/searches", "clean/clicks", "clean/views", "clean/past_values")


def ingest(run: Context, until: int | Literal["all", "last night"] = "all") -> None:
    """Read what is new, and extend `clean/` up to `until`. An earlier `until` never shrinks it."""
    started, ledger = time.perf_counter(), run.ledger()
    new = inputs.new_events(run, ledger)
    update = event_store.prepare(run, ledger, new)
    after = ledger.model_copy(update={"files": update.files})
    snapshots = inputs.new_catalogues(run, after, lambda: update.all_events(run), ledger.stale | update.catalogues)
    inputs.check(run, new, snapshots, after, update.fresh)
    days = after.event_days()
    if isinstance(until, str):
        until = clock.end_of(days[-1], run.zone) if until == "all" else clock.default_until(days, run.zone)
    until = min(until, clock.end_of(days[-1], run.zone))  # a mistyped year must not outrank every later night
    if until <= clock.midnight(days[0], run.zone):
        raise BadInput(
            f"The log begins on {days[0]}, so there is nothing before {clock.moment(until, run.zone)}. Choose a"
            " later --date or --until."
        )

    run.lake.mark()
    zero_based = clean.zero_based_logs(after, run.settings)
    if (new.settings, zero_based) != (ledger.settings, ledger.zero_based):
        ledger.mark_dirty([*days, *ledger.days])
    ledger.zero_based = zero_based
    ledger.stale |= update.catalogues
    event_store.commit(run, ledger, update)
    ledger.settings = new.settings
    # A snapshot may hold counts of all that has been logged, so it says nothing of the time before the log's end.
    _store_catalogues(run, ledger, snapshots, min(clock.end_of(days[-1], run.zone), time.time_ns() // 1000))
    if until > ledger.until:
        ledger.mark_dirty(
            day for day in days if clock.end_of(day, run.zone) > ledger.until and clock.midnight(day, run.zone) < until
        )
        ledger.until = until
    ledger.stale |= {"coverage"} if ledger.dirty_from or "documents" in snapshots else set()
    rebuild(run, ledger)
    _measure_coverage(run, ledger)
    mismatches.stop_if_unusable(mismatches.of(ledger, run.settings))
    run.ingest_seconds = round(time.perf_counter() - started, 1)
    say(f"ingest: done in {run.ingest_seconds} s, with {len(new.files)} new or changed files")


def _measure_coverage(run: Context, ledger: Ledger) -> None:
    """Note how well the catalogue covers the log's last days, if either has changed."""
    if "coverage" in ledger.stale:
        ledger.coverage = None
        if ledger.days and (run.settings.documents or ledger.has_events("document")):
            recent = f"day >= '{sorted(ledger.days)[-3:][0]}'"
            searches, clicks = (run.read(f"clean/{name}").where(recent) for name in ("searches", "clicks"))
            ledger.coverage = mismatches.coverage(searches, clicks, run.read("clean/documents"))
        ledger.stale.remove("coverage")
        run.save_ledger(ledger)


def _store_rejected(run: Context, name: str, rows: DataFrame) -> None:
    rejected = read.rejected(rows).select(
        F.col("raw").alias("row"), "file", "line", "reason", F.lit(name).alias("input")
    )
    run.lake.table("clean/rejected").write(rejected, f"input = '{name}'", partition=["input"])


def _store_past_values(run: Context, ledger: Ledger, name: str, snapshot: inputs.CatalogueSnapshot, taken: int) -> None:
    """Keep the values that a snapshot replaces, and note from when on each attribute's values are known."""
    table, key, earlier = (
        run.lake.table("clean/past_values"),
        inputs.CATALOGUE_KEYS[name][0],
        ledger.attributes_of(name),
    )
    attributes, since, own = snapshot.stats["attributes"], taken, snapshot.parsed and snapshot.parsed.rows
    if snapshot.updates is not None:
        updates = snapshot.updates.join(own, key, "left_anti") if own else snapshot.updates
        source = f"events of {name}"
        table.write(past_values.between_events(updates, key, source), f"source = '{source}'", partition=["day"])
        since = taken if own else min(taken, updates.agg(F.min("time")).collect()[0][0] or taken)
    if own and (kept := attributes.keys() & earlier.keys()):
        old, version = run.read(f"clean/{name}"), run.lake.table(f"clean/{name}").version() or 0
        new = snapshot.rows if snapshot.updates is None else snapshot.rows.join(own, key, "left_semi")
        if (changed := run.keep(past_values.between_snapshots(old, new, key, kept, taken, version))).head():
            table.write(changed, append=True, partition=["day"])
    for attribute, facts in attributes.items():
        facts["since"] = earlier.get(attribute, {}).get("since", since)


def _store_catalogues(run: Context, ledger: Ledger, snapshots: dict[str, inputs.CatalogueSnapshot], taken: int) -> None:
    for name in snapshots.keys() & UPDATED_BY.keys():
        _store_past_values(run, ledger, name, snapshots[name], taken)
    in_parallel(lambda name: run.lake.table(f"clean/{name}").write(snapshots[name].rows), snapshots)
    for name, snapshot in snapshots.items():
        if snapshot.stats["rejected"] or ledger.catalogues.get(name, {}).get("rejected"):
            _store_rejected(run, name, snapshot.parsed.packed if snapshot.parsed else run.read("events").limit(0))
        ledger.catalogues[name] = snapshot.stats
        ledger.stale.discard(name)
    run.save_ledger(ledger)


def rebuild(run: Context, ledger: Ledger) -> None:
    """Derive `clean/` again from the first day that changed, and drop days that have left the window."""
    if ledger.dirty_from and clock.midnight(ledger.dirty_from - MARGIN, run.zone) < ledger.until:
        first = ledger.dirty_from - MARGIN
        run.save_ledger(ledger)
        timed = run.read("events").where(F.col("day").between(first - MARGIN, clock.day_of(ledger.until, run.zone)))
        derived = clean.derive(timed, ledger, run.settings, run.keep, ledger.until)
        ledger.days = {day: old for day, old in ledger.days.items() if day < first}
        ledger.days |= {day: new for day, new in derived.days.items() if day >= first}
        has_views = ledger.has_events("view") or run.lake.table("clean/views").exists()
        in_parallel(
            lambda name: run.lake.table(f"clean/{name}").write(
                derived.stored(name, first), f"day >= '{first}'", partition=["day"], new_columns=True
            ),
            [name for name in clean.TABLES if name != "views" or has_views],
        )
    ledger.dirty_from = None
    start = event_store.window_start(run, ledger)
    if expired := [name for name in DATED if min(run.lake.table(name).partitions("day"), default="z") < str(start)]:
        ledger.stale.add("rejected")
        run.save_ledger(ledger)
    for name in expired:
        run.lake.table(name).write(run.read(name).limit(0), f"day < '{start}'", partition=["day"])
    ledger.days = {day: kept for day, kept in ledger.days.items() if day >= start}
    if "rejected" in ledger.stale:
        _store_rejected(run, "logs", run.read("events"))
        ledger.stale.remove("rejected")
    run.save_ledger(ledger)
