"""Logs and catalogues into `events/`, and from there into `clean/`."""

from __future__ import annotations

import time
from datetime import date, timedelta
from typing import Literal

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from features.logs import clean, events, read, summary
from infra import clock
from infra.errors import BadInput
from infra.lake import FORMAT
from infra.plan import Ledger
from infra.releases import side_by_side
from jobs import inputs
from jobs.context import Context, say

MARGIN = timedelta(1)  # a click or a later page belongs to a search at most this far away


def ingest(run: Context, until: int | Literal["all", "last night"] = "all") -> int:
    """Returns the instant that `until` stands for. `clean/` grows to it, and never shrinks."""
    with run.writing():
        migrate(run)
        started, ledger = time.perf_counter(), run.ledger()
        new = inputs.new_events(run, ledger)
        after = ledger.model_copy(update={"files": ledger.files | new.files})
        touched = [account for url in new.files for account in (new.files[url], ledger.files.get(url)) if account]
        items = "documents" in ledger.stale or any(account["kinds"].get("document") for account in touched)
        snapshots = inputs.new_catalogues(run, ledger, items)
        inputs.check(run, new, snapshots, after)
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
        if new.parcels is not None:
            ledger.stale |= {"rejected", "documents"} if items else {"rejected"}
            _soil(ledger, [date.fromisoformat(day) for account in touched for day in account["days"]])
            _store(run, ledger, new.parcels, new.files)
        _store_catalogues(run, ledger, snapshots)
        if until > ledger.until:
            _soil(
                ledger,
                [
                    day
                    for day in days
                    if clock.end_of(day, run.zone) > ledger.until and clock.midnight(day, run.zone) < until
                ],
            )
            ledger.until = until
        rebuild(run, ledger)
        run.ingest_seconds = round(time.perf_counter() - started, 1)
        say(f"ingest: done in {run.ingest_seconds} s, with {len(new.files)} new or changed files")
        return until


def _soil(ledger: Ledger, days: list[date]) -> None:
    ledger.dirty_from = min(filter(None, [ledger.dirty_from, *days]), default=None)


def _store(run: Context, ledger: Ledger, rows: DataFrame, files: dict[str, dict]) -> None:
    replaced = [url for url in files if url in ledger.files or url in ledger.pending]
    ledger.pending = sorted({*ledger.pending, *files})
    ledger.save(run.ledger_file)
    quoted = ", ".join("'" + url.replace("\\", "\\\\").replace("'", "\\'") + "'" for url in files)
    run.lake.table("events").write(
        rows, f"file in ({quoted})" if replaced else None, append=not replaced, partition=["day"], large_values=True
    )
    ledger.files, ledger.pending = ledger.files | files, [url for url in ledger.pending if url not in files]
    ledger.save(run.ledger_file)


def _store_rejected(run: Context, name: str, rows: DataFrame) -> None:
    rejected = read.rejected(rows).select(
        F.col("raw").alias("row"), "file", "line", "reason", F.lit(name).alias("input")
    )
    run.lake.table("clean/rejected").write(rejected, f"input = '{name}'", partition=["input"])


def _store_catalogues(run: Context, ledger: Ledger, snapshots: dict[str, inputs.Snapshot]) -> None:
    def store(name: str) -> None:
        rows = snapshots[name].rows
        if name == "documents" and ledger.any("document"):
            rows = run.keep(clean.with_item_events(rows, run.read("events")))
            snapshots[name].account["digest"] = int(rows.agg(summary.content_digest(rows)).collect()[0][0])
        run.lake.table(f"clean/{name}").write(rows)

    side_by_side(store, snapshots)
    for name, snapshot in snapshots.items():
        if snapshot.account["rejected"] or ledger.catalogues.get(name, {}).get("rejected"):
            _store_rejected(run, name, snapshot.parsed.parcels if snapshot.parsed else run.read("events").limit(0))
        ledger.catalogues[name] = snapshot.account
        ledger.stale.discard(name)
    ledger.save(run.ledger_file)


def migrate(run: Context) -> None:
    """Format 1 kept `events/` as one row for each event."""
    if run.lake.format > 1:
        return
    say(f"Bringing {run.lake.root} from lake format 1 to {FORMAT}")
    ledger, table = run.ledger(), run.lake.table("events")
    if table.exists():
        if "payload" not in run.read("events").columns:
            table.write(
                events.from_rows(run.read("events"), run.zone), partition=["day"], large_values=True, new_schema=True
            )
        _soil(ledger, list(ledger.days))
        rebuild(run, ledger)
    run.lake.mark()


def rebuild(run: Context, ledger: Ledger) -> None:
    """Derive `clean/` again from the first day that changed, and drop days that have left the window."""
    if "rejected" in ledger.stale:
        _store_rejected(run, "logs", run.read("events"))
        ledger.stale.remove("rejected")
    if ledger.dirty_from and clock.midnight(ledger.dirty_from - MARGIN, run.zone) < ledger.until:
        first = ledger.dirty_from - MARGIN
        ledger.save(run.ledger_file)
        timed = run.read("events").where(F.col("day").between(first - MARGIN, clock.day_of(ledger.until, run.zone)))
        derived = clean.derive(timed, ledger, run.settings, run.keep, ledger.until)
        ledger.days = {day: old for day, old in ledger.days.items() if day < first}
        ledger.days |= {day: new for day, new in derived.days.items() if day >= first}
        side_by_side(
            lambda name: run.lake.table(f"clean/{name}").write(
                derived.stored(name, first), f"day >= '{first}'", partition=["day"]
            ),
            clean.TABLES,
        )
    ledger.dirty_from = None
    start = run.settings.traffic.window_start(max(ledger.days, default=date.max))
    if min(ledger.days, default=start) < start:
        for name in ("events", "clean/searches", "clean/clicks"):
            run.lake.table(name).write(run.read(name).limit(0), f"day < '{start}'", partition=["day"])
        ledger.days = {day: kept for day, kept in ledger.days.items() if day >= start}
    ledger.save(run.ledger_file)


if __name__ == "__main__":
    from jobs.cli import submitted

    submitted(__file__)
