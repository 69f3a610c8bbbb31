"""The upgrade of a lake from an earlier format. A run that dies halfway is finished by the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any

import pyarrow as pa

from slatewise.infra import record_batches
from slatewise.infra.errors import BadInput
from slatewise.infra.lake import FORMAT
from slatewise.infra.ledger import FileStats, Ledger
from slatewise.infra.progress import say
from slatewise.infra.record_batches import PackedBatch
from slatewise.ingest import events
from slatewise.ingest.records import origins_of
from slatewise.jobs.context import Context


def migrate(run: Context) -> None:
    """Upgrade a lake of format 2, whose events have no origin and whose rejected and unused rows have no day."""
    if (found := run.lake.format) == FORMAT:
        return
    if found < 2:
        raise BadInput(
            f"{run.lake.root} has lake format {found}. Run `slatewise ingest` on it once with version 0.2.1."
        )
    say(f"Bringing {run.lake.root} from lake format {found} to {FORMAT}")
    saved = run.ledger_file.read_json({})
    ledger = Ledger(**saved)
    for url, stats in saved.get("files", {}).items():
        if "fingerprint" in stats:
            ledger.files[url] = _file_stats(stats)
    for url in saved.get("pending", ()):
        ledger.files.setdefault(url, FileStats()).content = ""
    if run.lake.table("events").exists():
        _add_origins(run, ledger)
        ledger.stale.add("rejected")
    run.save_ledger(ledger)
    run.drop_training_rows()  # format 2 names their periods differently
    if run.forgotten_file.exists():  # format 2's `forget` erased less, so erase again
        run.forgetting.write(b"")
    run.lake.mark()


def _file_stats(saved: dict[str, Any]) -> FileStats:
    content, _, settings = saved["fingerprint"].rpartition(" ")
    positions = Counter(zero=2 * saved["position_zero"])  # format 2 has no count; other files may outvote this
    return FileStats(**saved, content=content, settings=settings, positions=positions)


def _add_origins(run: Context, ledger: Ledger) -> None:
    """Add origins and days to the stored events. A row's key stands in for its origin until its file is read again."""
    zone, last_days = run.zone, {url: max(stats.days, default=None) for url, stats in ledger.files.items()}

    def upgrade(batches: Iterable[pa.RecordBatch]) -> Iterator[PackedBatch]:
        for packed_batch, rows in record_batches.each(batches):
            if "origin" in rows.column_names:
                yield packed_batch
                continue
            origin = (
                pa.array(origins_of(rows["raw"].to_pylist())) if packed_batch["kind"] == "rejected" else rows["key"]
            )
            rows = rows.drop(["key"]).append_column("origin", origin).append_column("key", origin)
            for day, day_rows in [(packed_batch["day"], rows)] if packed_batch["day"] else events.by_day(rows, zone):
                day = last_days.get(packed_batch["file"]) if packed_batch["kind"] == "rejected" else day
                yield packed_batch | {"day": day} | record_batches.wrap(day_rows, "zstd")

    upgraded = record_batches.make(run.read("events"), upgrade, f"{events.LABELS}, log string")
    dated = events.with_days(upgraded, max(ledger.event_days(), default=date.today()))
    run.lake.table("events").write(dated, partition=["day"], large_values=True)
