"""The parsing of one file's records into parsed rows, rejected rows and the file's statistics."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from slatewise.infra.arrays import Array
from slatewise.infra.errors import BadInput
from slatewise.infra.frames import table
from slatewise.infra.ledger import Unfinished
from slatewise.infra.search_columns import SEARCH_COLUMNS
from slatewise.infra.settings import Log, Source
from slatewise.infra.store import Place
from slatewise.infra.text import plain
from slatewise.ingest import actions, paths
from slatewise.ingest.cells import EARLIEST, CellParser, list_separator
from slatewise.ingest.columns import Values, as_list, blank, take
from slatewise.ingest.forgotten import Forgotten
from slatewise.ingest.input_format import EVENT, InputFormat
from slatewise.ingest.records import Block, Fields, Records
from slatewise.ingest.rows import Rows
from slatewise.ingest.tally import Tally
from slatewise.ingest.values import NULL

RAW_KEPT, COLUMNS_KEPT = 4_000, 1_000
_ID_LISTS = ("results", "clicks", "entity_ids", *(column.name for column in SEARCH_COLUMNS if column.kind == "ids"))
ENVELOPE = [(name, pa.string()) for name in ("kind", "file", "reason", "raw")] + [
    (name, pa.int64()) for name in ("line", "origin")
]


@dataclass(frozen=True)
class Parser:
    """A parser for the files of one source."""

    input_format: InputFormat
    source: Source
    zone: ZoneInfo
    forgotten: Forgotten = Forgotten()
    unfinished: tuple[Unfinished, ...] = ()  # the unfinished last rows of files read earlier
    usual_header: list[str] | None = None

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(ENVELOPE + self.input_format.fields)

    def records(self, file: Place) -> Records:
        names = (*self.input_format.names(self.source).values(), *self.source.where)
        wanted = {plain(start) for name in names for start in (name, name.partition(".")[0])}
        return Records(file, self.source, lambda cells: len(wanted & set(map(plain, cells))), self.usual_header)

    def batches(self, file: str, blocks: Iterable[Block]) -> Iterator[pa.RecordBatch]:
        """Yield a file's parsed and rejected rows, and then its statistics.

        The statistics are one row of kind `file_stats`, whose `raw` is `FileStats` as JSON, with a `Sample`. A fatal
        error is reported there, and not raised.
        """
        tally, cells = Tally(), None
        stats = tally.stats
        try:
            for block in blocks:
                keep = self._chosen(block, tally)
                columns = self._columns(file, block, keep, tally)
                cells = cells or self._cells(file, columns, blocks)
                cells.column = partial(_values_of, columns)
                rows = Rows(columns, np.flatnonzero(keep), cells, dict(block.unreadable))
                for batch in self._parsed(rows, block, tally):
                    kept = self.forgotten.removed_from(batch) if self.forgotten.hashes else batch
                    stats.kinds += Counter(forgotten=len(batch) - len(kept))
                    if len(kept):
                        tally.count(kept)
                        yield kept
                tally.end_block(block, self.unfinished)
            tally.sample.refused = (cells or self._cells(file, {}, blocks)).refused
        except BadInput as error:
            stats.error = _printable(str(error))
        if isinstance(blocks, Records) and blocks.header:
            stats.columns = list(blocks.header)
        stats.columns = list(map(_printable, stats.columns))
        both = json.dumps(stats.model_dump(mode="json") | {"sample": tally.sample.model_dump()})
        yield self._batch(1, {"kind": "file_stats", "file": file, "raw": both})

    def _chosen(self, block: Block, tally: Tally) -> Array:
        """Return which of a block's rows `where` keeps."""
        keep = np.ones(len(block.raw), bool)
        for name, wanted in self.source.where.items():
            found = paths.find(block.columns, name)
            values = pa.nulls(len(keep)) if found is None else found
            keep &= (matches := paths.matching(values, wanted))
            if not tally.lines:
                others = as_list(take(values, np.flatnonzero(~matches)[:200]))
                tally.sample.left_out[name] = Counter(
                    each[:40] for value in others for each in paths.texts(value) if each
                )
        tally.stats.left_out += int((~keep).sum()) - sum(not keep[at] for at in block.unreadable)
        return keep

    def _columns(self, file: str, block: Block, keep: Array, tally: Tally) -> Mapping[str, Values]:
        """Return the kept rows' columns under our names. Each row of a JSON file may spell a name its own way."""
        given, stats, at = block.columns, tally.stats, np.flatnonzero(keep)
        if isinstance(given, Fields):
            if not keep.all() or self.input_format.updates:
                given = Fields([given.records[n] for n in at.tolist()], NULL if self.input_format.updates else None)
        elif not keep.all():
            given = {name: take(values, at) for name, values in given.items()}
        if self.input_format.nested:
            return given
        stats.columns = list(dict.fromkeys([*stats.columns, *given]))[:COLUMNS_KEPT]
        if not tally.sample.fields:
            tally.sample.fields = [_printable(path) for path in paths.of_first_rows(given)[:COLUMNS_KEPT]]
        names = self.input_format.names(self.source)
        beside = getattr(self.source, "result_attributes", []) * (self.input_format.name != "results")
        lined_up = {*beside, "results"} if beside else ()
        looked_up = {ours: paths.find(given, names[ours], gaps=ours in lined_up) for ours in names}
        found = {ours: values for ours, values in looked_up.items() if values is not None}
        if self.input_format.name == "clicks" and isinstance(self.source, Log) and "action" not in found:
            actions.check_none_is_overlooked(file, given, self.source)
        stats.paths = sorted({*stats.paths, *(names[n] for n in found if "." in names[n] and not blank(found[n]))})
        return found

    def _cells(self, file: str, columns: Mapping[str, Values], blocks: Iterable[Block]) -> CellParser:
        """Build the parser of this file's values, inferring their notation from its header and first rows."""
        cells = CellParser(file, self.source, self.zone, names=self.input_format.names(self.source))
        if isinstance(blocks, Records) and blocks.header:
            starts = dict.fromkeys(blocks.header, pa.nulls(0))
            inside = [name for name in cells.names.values() if paths.find(starts, name) is not None]
            if self.input_format.updates:  # a file of updates needs only the id, while another file has the rest
                inside += [name for ours, name in cells.names.items() if ours != self.input_format.required[0]]
            self.input_format.check(self.source, file, blocks.header + inside, blocks.header)
            cells.semicolons = blocks.delimiter == ";"

        def sample(*names: str) -> list[Any]:
            return [value for name in names if name in columns for value in as_list(columns[name][:500])]

        cells.separators = dict.fromkeys(_ID_LISTS, list_separator(sample(*_ID_LISTS), "|,; ")) | {
            name: list_separator(sample(name), "|") for name in ("aliases", "concepts", "tags")
        }
        for name in getattr(self.source, "result_attributes", []) * ("results" in columns):
            cells.separators[name] = list_separator(sample(name), "|;") or cells.separators["results"]
        return cells

    def _parsed(self, rows: Rows, block: Block, tally: Tally) -> Iterator[pa.RecordBatch]:
        """Yield a batch for each kind of row in a block, the rejected rows last."""
        origins, file = block.origins(), rows.cells.file

        def envelope(kind: str, at: Array) -> dict[str, Any]:
            return {"kind": kind, "file": file, "line": at + tally.lines + 1, "origin": origins[at]}

        parts = [
            (subset.at, parsed)
            for subset, parsed in (self.input_format.parse(rows) if len(rows) else ())
            if len(subset)
        ]
        bad, good = np.array(sorted(rows.reasons), int), np.zeros(len(block.raw), bool)
        times, users = np.zeros(len(block.raw), np.int64), dict[int, str | None]()
        for at, parsed in parts:
            batch, good[at] = self._batch(len(at), envelope("row", at) | parsed), (valid := ~np.isin(at, bad))
            if self.input_format.fields == EVENT:
                times[at] = batch["time"].fill_null(0).to_numpy()
                users |= dict(
                    zip(at[~valid].tolist(), batch["user_id"].filter(pa.array(~valid)).to_pylist(), strict=True)
                )
            yield batch if valid.all() else batch.filter(valid)
        tally.note_gaps(good, bad)
        if self.input_format.updates:
            tally.stats.left_out += len(np.setdiff1d(rows.at, np.concatenate([bad, *(at for at, _ in parts)])))
        dated = tally.fill_times(np.where((times >= EARLIEST) & (times <= rows.cells.latest), times, 0))[bad]
        if len(bad):
            # A rejected row keeps its user for `forget`, and a time so that it leaves the lake with its neighbours.
            rejected = {
                "raw": [self.forgotten.unless_named(_printable(block.written(at)[:RAW_KEPT])) for at in bad.tolist()],
                "reason": [rows.reasons[at] for at in bad.tolist()],
                "user_id": list(map(users.get, bad.tolist())),
                "time": pa.array(dated, mask=dated == 0),
            }
            yield self._batch(len(bad), envelope("rejected", bad) | rejected)

    def _batch(self, size: int, parsed: dict[str, Any]) -> pa.RecordBatch:
        columns = {name: pa.repeat(value, size) if isinstance(value, str) else value for name, value in parsed.items()}
        return table(columns, self.schema).to_batches()[0]


def _values_of(columns: Mapping[str, Values], name: str) -> list[Any]:
    return as_list(columns[name]) if name in columns else []


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
