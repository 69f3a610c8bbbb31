"""Sends the rows of arrays from many tasks to many, as packed messages whose number grows in a line with the tasks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame

from slatewise.infra.arrays import Array, Arrays, grouped, stacked
from slatewise.infra.frames import table
from slatewise.infra.store import pack, unpack

SCHEMA = "receiver int, relay int, kind int, payload binary"
_ARROW = pa.schema({"receiver": "int32", "relay": "int32", "kind": "int32", "payload": "binary"})
MOST_DIRECT, RELAYED = 1024, 256


def by_kind(messages: pa.Table) -> dict[int, Arrays]:
    """Join the payloads of each kind."""
    kinds, payloads = messages["kind"].to_pylist(), messages["payload"].to_pylist()
    return {
        kind: stacked([unpack(payload) for own, payload in zip(kinds, payloads, strict=True) if own == kind])
        for kind in set(kinds)
    }


@dataclass(frozen=True)
class Route:
    """The way to some receivers. A sender writes to each directly, or where they are many, to relays.

    A relay serves `span` receivers, for as many senders as there are such groups. So it holds one sender's worth.
    """

    receivers: int
    address: Callable[[Arrays], Array]  # each row's receiver
    span: int

    @classmethod
    def to(cls, receivers: int, address: Callable[[Arrays], Array]) -> Route:
        return cls(receivers, address, 1 if receivers <= MOST_DIRECT else RELAYED)

    def _group(self, arrays: Arrays) -> Array:
        return self.address(arrays) if self.span == 1 else self.address(arrays).astype(int) // self.span

    def sent(self, arrays: Arrays, kind: int = 0, sender: int | None = None) -> pa.Table:
        """Return these rows as messages of `SCHEMA`. The sender is by default the running task."""
        groups, task = -(-self.receivers // self.span), TaskContext.get()
        sender = task.partitionId() if sender is None and task else sender or 0
        return _messages(arrays, self._group(arrays), groups, 0, sender // groups, kind)

    def relayed(self, messages: pa.Table) -> pa.Table:
        """Turn one relay's messages into those for its receivers."""
        first = messages["receiver"][0].as_py() * self.span
        return pa.concat_tables(
            _messages(arrays, self.address(arrays).astype(int) - first, self.span, first, 0, kind)
            for kind, arrays in by_kind(messages).items()
        )

    def delivered(self, messages: DataFrame) -> DataFrame:
        """Return messages whose `receiver` is the final one."""
        if self.span == 1:
            return messages
        relays = messages.repartition(self.receivers, "receiver", "relay").groupBy("receiver", "relay")
        return relays.applyInArrow(lambda some: self.relayed(some), SCHEMA)


def _messages(arrays: Arrays, labels: Array, count: int, first: int, relay: int, kind: int) -> pa.Table:
    parts = {first + label: rows for label, rows in enumerate(grouped(labels, count)) if len(rows)}
    payloads = [pack({name: values.take(rows, axis=0) for name, values in arrays.items()}) for rows in parts.values()]
    columns = {"receiver": list(parts), "relay": [relay] * len(parts), "kind": [kind] * len(parts), "payload": payloads}
    return table(columns, _ARROW)
