"""The statistics of a file, accumulated as its blocks are parsed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from slatewise.infra.arrays import Array
from slatewise.infra.ledger import FileStats, Unfinished
from slatewise.ingest.columns import as_list
from slatewise.ingest.input_format import TIMED
from slatewise.ingest.records import Block, origins_of


class Tally:
    """The running statistics of the file that is being parsed."""

    def __init__(self) -> None:
        self.stats, self.lines = FileStats(), 0  # `lines` counts the rows of the blocks before this one
        self._time = 0  # the last row's time
        self._gap = (0, 0)  # the current run of rejected rows: (length, first line)

    def count(self, rows: pa.RecordBatch) -> None:
        """Count a batch of rows that are all of one kind."""
        kind = rows["kind"][0].as_py()
        self.stats.kinds[kind] += len(rows)
        if kind == "rejected":
            self.stats.reasons.update(as_list(rows["reason"]))
        elif kind in TIMED:
            positions = rows["clicks"].flatten().field("position") if kind == "click" else rows["position"]
            counts = np.bincount(np.minimum(positions.drop_null().to_numpy(), 2), minlength=3).tolist()
            self.stats.positions += Counter(dict(zip(("zero", "one", "more"), counts, strict=True)))

    def note_gaps(self, good: Array, bad: Array) -> None:
        """Follow the runs of rejected rows, given a block's good rows as flags and its bad ones by number."""
        runs, first, lengths = np.unique(np.cumsum(good)[bad], return_index=True, return_counts=True)
        gaps = dict(
            zip(runs.tolist(), zip(lengths.tolist(), (bad[first] + self.lines + 1).tolist(), strict=True), strict=True)
        )
        if self._gap[0]:
            gaps[0] = (self._gap[0] + gaps.get(0, (0, 0))[0], self._gap[1])
        self.stats.longest_gap = max([self.stats.longest_gap, *gaps.values()])
        self._gap = gaps.get(int(good.sum()), (0, 0))

    def fill_times(self, times: Array) -> Array:
        """Replace each 0 among a block's times with the time of the row before, or failing that of the one after."""
        times = np.append(self._time or times[np.argmax(times > 0) :][:1].sum(), times)
        filled = times[np.maximum.accumulate(np.arange(len(times)) * (times > 0))]
        self._time = int(filled[-1])
        return filled[1:]

    def end_block(self, block: Block, unfinished: Iterable[Unfinished]) -> None:
        """End a block, noting which of the rows that were read half written it holds in full."""
        first, self.lines = self.lines + 1, self.lines + len(block.raw)
        if not isinstance(block.raw, list):
            return
        self.stats.finishes += [
            row.origin
            for row in unfinished
            if first <= row.line <= self.lines
            and len(written := block.written(row.line - first)) > row.length
            and origins_of([written[: row.length]])[0] == row.origin
        ]
        last = block.raw[-1]
        self.stats.unfinished = (
            None
            if last.endswith(("\n", "\r", "}"))
            else Unfinished(line=self.lines, length=len(last), origin=int(origins_of([last])[0]))
        )
