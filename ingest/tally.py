"""The statistics of a file, accumulated as its blocks are parsed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from slatewise.infra.arrays import Array
from slatewise.infra.ledger import FileStats, Unfinished
from slatewise.ingest import actions
from slatewise.ingest.columns import as_list
from slatewise.ingest.input_format import TIMED
from slatewise.ingest.records import Block, origins_of

MOST_ATTRIBUTES = 200
_LOOKS = {"encoded": r"%[0-9a-f]{2}|\w\+\w", "spaced": " "}


class Sample(BaseModel):
    """Some of what a file holds, for messages and `validate`. It quotes rows, so it is never stored."""

    fields: list[str] = []  # the paths in its first rows
    left_out: dict[str, Counter[str]] = {}  # for each column of `where`, some values of the rows that were left out
    refused: dict[str, str] = {}  # a value for each reason of rejection

    def add(self, other: Sample) -> None:
        self.fields = list(dict.fromkeys(self.fields + other.fields))[:1000]
        self.left_out, self.refused = other.left_out | self.left_out, other.refused | self.refused


class Tally:
    """The running statistics of the file that is being parsed."""

    def __init__(self) -> None:
        self.stats, self.lines = FileStats(), 0  # `lines` counts the rows of the blocks before this one
        self.sample = Sample()
        self._time = 0  # the last row's time
        self._gap = (0, 0)  # the current run of rejected rows: (length, first line)

    def count(self, rows: pa.RecordBatch) -> None:
        """Count a batch of rows that are all of one kind."""
        kind = rows["kind"][0].as_py()
        self.stats.kinds[kind] += len(rows)
        if kind == "rejected":
            self.stats.reasons.update(as_list(rows["reason"]))
        elif kind == "unused":
            actions.count(self.stats.actions, rows["reason"], pa.repeat(actions.UNUSED, len(rows)))
        elif kind in TIMED:
            self._count_actions(rows, kind)
            self._count_attributes(rows["attributes"].flatten())
            queries = rows["query"][:200]
            self.stats.queries += Counter(
                {name: pc.sum(pc.match_substring_regex(queries, looks)).as_py() or 0 for name, looks in _LOOKS.items()}
            )
            positions = rows["clicks"].flatten().field("position") if kind == "click" else rows["position"]
            counts = np.bincount(np.minimum(positions.drop_null().to_numpy(), 2), minlength=3).tolist()
            self.stats.positions += Counter(dict(zip(("zero", "one", "more"), counts, strict=True)))

    def _count_attributes(self, entries: pa.StructArray) -> None:
        of_list = entries.field("doc_id").is_null()
        for counts, own in ((self.stats.context, of_list), (self.stats.result_attributes, pc.invert(of_list))):
            for each in entries.field("name").filter(own).value_counts().to_pylist():
                if each["values"] in counts or len(counts) < MOST_ATTRIBUTES:
                    counts[each["values"]] += each["counts"]

    def _count_actions(self, rows: pa.RecordBatch, kind: str) -> None:
        clicks = rows["clicks"].flatten()
        if kind == "impression":
            actions.count(self.stats.actions, rows["reason"], pa.repeat(actions.IMPRESSION, len(rows)))
        elif len(clicks):
            names = (
                rows["reason"].take(pc.list_parent_indices(rows["clicks"]))
                if kind == "click"
                else clicks.field("action")
            )
            grades = clicks.field("grade")
            if kind == "view":
                grades = pc.if_else(pc.greater(grades, actions.CLICK), grades, actions.VIEW)
            actions.count(self.stats.actions, names, grades)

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
