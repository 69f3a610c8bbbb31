"""The next-item model's training rows: windows of a user's interactions, whose last few are to be predicted."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from slatewise.features.ranking.history import History
from slatewise.features.ranking.interactions import LATEST, Interactions
from slatewise.features.ranking.spark.shards import runs
from slatewise.features.ranking.spark.training_rows import packed
from slatewise.infra import stream
from slatewise.infra.arrays import Ragged, ending, indices, mix, offsets_of, spans, starts
from slatewise.infra.frames import table
from slatewise.infra.plan import PARTS, Plan
from slatewise.infra.store import unpack

LEAST_TO_TRAIN = 2000  # interactions
WINDOW_TARGETS, ROW_TARGETS = 24, 128


def windows(history: History, edges: list[int], share: float) -> Iterator[dict[str, object]]:
    """Yield training rows for this share of a history. `edges` has the instant at which each of `PARTS` starts."""
    docs, time = Interactions.of_users(history)
    part = np.searchsorted(edges, time, "right") - 1
    person = mix(docs.values, time).take(docs.offsets[docs.owner])  # a user is known by their first interaction
    for number, name in enumerate(PARTS):
        at = indices((part == number) & (docs.place > 0))
        owner = docs.owner[at]
        first = indices(starts(owner) | starts((np.arange(len(at)) - owner.searchsorted(owner)) // WINDOW_TARGETS))
        first, stop = at[first], at[ending(first[1:], len(at))[: len(first)] - 1] + 1
        start, draws = (
            np.maximum(stop - LATEST - 1, docs.offsets[docs.owner[first]]),
            mix(docs.values[first], time[first]),
        )
        chosen = indices((draws >> 20) % 2**20 < share * 2**20)
        # Windows of like length share a row, so that little of a batch is padding.
        chosen = chosen[np.lexsort((draws[chosen], (stop - start)[chosen] // 8))]
        if each := runs(chosen, np.cumsum((stop - first)[chosen]) // ROW_TARGETS):
            arrays = [
                Ragged(docs.values[spans(start[row], stop[row])[1]], offsets_of(stop[row] - start[row])).dump("docs")
                | {"read": (first[row] - start[row]).astype(np.int32), "person": person[first[row]]}
                for row in each
            ]
            yield packed(
                name, draws[[row[0] for row in each]], [int((stop - first)[row].sum()) for row in each], arrays
            )


def rows(shards: DataFrame, plan: Plan, share: float) -> DataFrame:
    """Return rows of `stream.SCHEMA` for this share of the interactions that the night learns from."""
    of_history = partial(
        windows, edges=[plan.since, plan.stacking_from, plan.validation_from, plan.test_from], share=share
    )

    def make(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for history in (each for batch in batches for each in batch["history"]):
            for columns in of_history(History.load(unpack(history.as_py()))):
                yield from table(columns, stream.ARROW).to_batches()

    return shards.select("history").mapInArrow(make, stream.SCHEMA)  # type: ignore[arg-type]
