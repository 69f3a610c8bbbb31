"""One file's records as parsed rows, rejected rows, and a closing account of the file."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from features.logs.cells import Cells, list_separator
from features.logs.columns import Values, as_list, coalesce
from features.logs.forgotten import Forgotten
from features.logs.records import Block, Records, plain
from features.logs.rows import Rows
from features.logs.shape import TIMED, Shape
from infra.errors import BadInput
from infra.frames import table
from infra.settings import Source
from infra.store import Place

RAW_KEPT, COLUMNS_KEPT = 4_000, 1_000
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

    def batches(self, file: str, blocks: Iterable[Block]) -> Iterator[pa.RecordBatch]:
        """Ends with a row of kind `account`, whose `raw` is JSON; a fatal error is reported there."""
        account, cells, lines = Account(), None, 0
        try:
            for block in blocks:
                columns = self._columns(block, account)
                cells = cells or self._cells(file, columns, blocks)
                rows = Rows(columns, np.arange(len(block.raw)), cells, dict(block.unreadable))
                for batch in self._parsed(rows, block, lines):
                    kept = self.forgotten.removed_from(batch) if self.forgotten.hashes else batch
                    account.kinds += Counter(forgotten=len(batch) - len(kept))
                    if len(kept):
                        account.count(kept)
                        yield kept
                lines += len(rows)
            if not cells:
                self._cells(file, {}, blocks)
        except BadInput as error:
            account.error = str(error)
        if isinstance(blocks, Records) and blocks.header:
            account.columns = list(blocks.header)
        yield self._batch(1, {"kind": "account", "file": file, "raw": json.dumps(vars(account))})

    def _columns(self, block: Block, account: Account) -> Mapping[str, Values]:
        """By our names. The rows of a JSON file may each spell a name their own way."""
        if self.shape.nested:
            return block.columns
        account.columns = list(dict.fromkeys([*account.columns, *block.columns]))[:COLUMNS_KEPT]
        spelt = defaultdict(list)
        for key in block.columns:
            spelt[plain(key)].append(key)
        return {
            ours: coalesce(*(block.columns[key] for key in sorted(spelt[plain(theirs)], key=theirs.__ne__)))
            for ours, theirs in self.shape.names(self.source).items()
            if plain(theirs) in spelt
        }

    def _cells(self, file: str, columns: Mapping[str, Values], blocks: Iterable[Block]) -> Cells:
        """How this file writes its values, going by its header and first rows."""
        cells = Cells(file, self.source, self.zone)
        if isinstance(blocks, Records) and blocks.header:
            self.shape.check(self.source, file, blocks.header)
            cells.decimal = "," if blocks.delimiter == ";" else None

        def sample(*names: str) -> list[Any]:
            return [value for name in names if name in columns for value in as_list(columns[name][:500])]

        cells.separators = dict.fromkeys(_ID_LISTS, list_separator(sample(*_ID_LISTS), "|,; ")) | {
            name: list_separator(sample(name), "|") for name in ("aliases", "concepts", "tags")
        }
        return cells

    def _parsed(self, rows: Rows, block: Block, lines: int) -> Iterator[pa.RecordBatch]:
        """A batch for each kind of row, the rejected ones last."""
        for some, parsed in list(self.shape.parse(rows)):
            if len(some):
                batch = self._batch(
                    len(some), {"kind": "row", "file": rows.cells.file, "line": some.at + lines + 1} | parsed
                )
                yield batch.filter(~np.isin(some.at, list(rows.reasons))) if rows.reasons else batch
        if bad := sorted(rows.reasons):
            raws = [block.written(at)[:RAW_KEPT].encode(errors="replace").decode() for at in bad]
            rejected = {"kind": "rejected", "file": rows.cells.file, "line": np.add(bad, lines + 1), "raw": raws}
            yield self._batch(len(bad), rejected | {"reason": [rows.reasons[at] for at in bad]})

    def _batch(self, size: int, parsed: dict[str, Any]) -> pa.RecordBatch:
        columns = {name: pa.repeat(value, size) if isinstance(value, str) else value for name, value in parsed.items()}
        return table(columns, self.schema).to_batches()[0]


class Account:
    """What one file held. It is kept in the lake, so it quotes no row."""

    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()
        self.columns: list[str] = []
        self.error: str | None = None
        self.position_zero = False

    def count(self, rows: pa.RecordBatch) -> None:
        """Rows of one kind."""
        kind = rows["kind"][0].as_py()
        self.kinds[kind] += len(rows)
        if kind == "rejected":
            self.reasons.update(as_list(rows["reason"]))
        elif kind in TIMED:
            positions = rows["clicks"].flatten().field("position") if kind == "click" else rows["position"]
            self.position_zero |= pc.min(positions).as_py() == 0
