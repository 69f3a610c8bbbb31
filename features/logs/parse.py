"""One file's records as parsed rows, rejected rows, and a closing account of the file."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from features.logs.cells import Cells, Reject, list_separator
from features.logs.forgotten import Forgotten
from features.logs.records import Record, Records, Row, plain
from features.logs.shape import Shape
from infra.clock import day_of
from infra.errors import BadInput
from infra.settings import Source
from infra.store import Place

RAW_KEPT = 4_000
QUARTER = 900_000_000
_ID_LISTS = ("results", "clicks", "entities", "engine_results", "entity_ids")
ENVELOPE = [(name, pa.string()) for name in ("kind", "file", "reason", "raw")] + [("line", pa.int64())]


@dataclass(frozen=True)
class Parser:
    shape: Shape
    source: Source
    zone: ZoneInfo
    forgotten: Forgotten = Forgotten()

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(ENVELOPE + self.shape.fields)

    def records(self, file: Place) -> Records:
        wanted = set(map(plain, self.shape.names(self.source).values()))
        return Records(file, self.source, lambda cells: len(wanted & set(map(plain, cells))))

    def batches(self, file: str, rows: Iterable[Row]) -> Iterator[pa.RecordBatch]:
        parsed, struct = self.rows(file, rows), pa.struct(self.schema)
        while some := list(islice(parsed, 4096)):
            yield pa.RecordBatch.from_struct_array(pa.array(some, struct))

    def rows(self, file: str, rows: Iterable[Row]) -> Iterator[Record]:
        """Ends with a row of kind `account`, whose `raw` is JSON; a fatal error is reported there."""
        account = Account()
        try:
            for row in self._parsed(file, rows, account):
                row["file"] = file
                account.count(row)
                yield row
        except BadInput as error:
            account.error = str(error)
        told = vars(account)
        days = sorted({str(day_of(quarter * QUARTER, self.zone)) for quarter in told.pop("quarters")})
        yield {"kind": "account", "file": file, "raw": json.dumps(told | {"days": days})}

    def _parsed(self, file: str, rows: Iterable[Row], account: Account) -> Iterator[Record]:
        stream, names = iter(rows), self.shape.names(self.source)
        head = list(islice(stream, 500))
        layouts: dict[tuple[str, ...], list[tuple[str, str]]] = {}

        def rename(record: Record) -> Record:
            if self.shape.nested:
                return record
            if (layout := layouts.get(keys := tuple(record))) is None:
                theirs = {plain(key): key for key in reversed(keys)} | {key: key for key in keys}
                layout = [
                    (ours, key) for ours, name in names.items() if (key := theirs.get(name) or theirs.get(plain(name)))
                ]
                if len(layouts) < 1000:
                    layouts[keys] = layout
                    account.columns += [key for key in keys if key not in account.columns]
            return {ours: record[key] for ours, key in layout}

        cells = Cells(file, self.source, self.zone)
        if isinstance(rows, Records) and rows.header:
            self.shape.check(self.source, file, rows.header)
            account.columns, cells.decimal = list(rows.header), "," if rows.delimiter == ";" else None
        sample = [rename(record) for record, _ in head if isinstance(record, dict)]
        ids = list_separator((row.get(name) for row in sample for name in _ID_LISTS), "|,; ")
        cells.separators = dict.fromkeys(_ID_LISTS, ids) | {
            name: list_separator((row.get(name) for row in sample), "|") for name in ("aliases", "concepts", "tags")
        }
        for line, (record, raw) in enumerate(chain(head, stream), 1):
            try:
                if isinstance(record, str):
                    raise Reject(record)
                if (row := self.shape.parse(rename(record), cells)) is None:
                    continue
                forgotten = row.get("user_id") in self.forgotten
            except Reject as reason:
                written = (
                    raw.rstrip("\r\n") if isinstance(raw, str) else json.dumps(raw, default=str, ensure_ascii=False)
                )
                row = {
                    "kind": "rejected",
                    "reason": str(reason),
                    "raw": written[:RAW_KEPT].encode(errors="replace").decode(),
                }
                forgotten = self.forgotten.named_in(row["raw"])
            if forgotten:
                account.kinds["forgotten"] += 1
            else:
                row.setdefault("kind", "row")
                row["line"] = line
                yield row


class Account:
    """What one file held. It is kept in the lake, so it quotes no row."""

    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()
        self.columns: list[str] = []
        self.error: str | None = None
        self.quarters: set[int] = set()  # of an hour: every zone's midnight begins one
        self.position_zero = False
        self.paged = False

    def count(self, row: dict[str, Any]) -> None:
        kind = row["kind"]
        self.kinds[kind] += 1
        if kind == "rejected":
            self.reasons[row["reason"]] += 1
        elif kind in ("search", "impression", "click"):
            self.quarters.add(row["time"] // QUARTER)
            position = row["clicks"][0].get("position") if kind == "click" else row.get("position")
            if position is not None:
                self.position_zero |= position == 0
                self.paged |= kind == "search" and position > 1
