"""Training rows of one version of a Delta table, streamed as arrays through Petastorm.

A row is one binary column holding a few dozen examples. Petastorm cannot carry ragged columns, and
this way it moves bytes rather than cells.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.parquet

from slatewise.infra.delta import Table
from slatewise.infra.petastorm_reader import open_reader
from slatewise.infra.store import Arrays, Place, pack, unpack

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

SCHEMA = "part string, size int, draw long, payload binary"
ARROW = pyarrow.schema({"part": "string", "size": "int32", "draw": "int64", "payload": "binary"})
BUFFER_BYTES = 64 << 20


def write(table: Table, rows: DataFrame, files: int) -> int:
    """Write rows of `SCHEMA` in small row groups, shuffled by their `draw`. Return the table's new version."""
    shuffled = rows.repartition(files, "draw").sortWithinPartitions("part", "draw")
    return table.write(shuffled, partition=["part"], large_values=True)


def write_file(file: Place, rows: Iterable[tuple[int, Arrays]]) -> Stream:
    """Write (example count, arrays) rows to one Parquet file, for work that needs no Spark."""
    schema, remaining = pyarrow.schema([ARROW.field("size"), ARROW.field("payload")]), iter(rows)
    with file.fs.open(file.path, "wb") as opened, pyarrow.parquet.ParquetWriter(opened, schema) as writer:
        while chunk := list(islice(remaining, 64)):
            writer.write_table(
                pyarrow.table([[size for size, _ in chunk], [pack(arrays) for _, arrays in chunk]], schema=schema)
            )
    return Stream((file,))


@dataclass(frozen=True)
class Stream:
    """Parquet files of training rows. Its length is the number of examples."""

    files: tuple[Place, ...]

    @classmethod
    def of(cls, table: Table, version: int, *parts: str) -> Stream:
        return cls(tuple(file for part in parts for file in table.files(version, part=part)))

    @cached_property
    def _groups(self) -> list[int]:
        """The number of examples in each row group."""
        sizes = []
        for file in self.files:
            with file.fs.open(file.path) as opened:
                parquet = pyarrow.parquet.ParquetFile(opened)
                sizes += [
                    int(parquet.read_row_group(i, ["size"])[0].to_numpy().sum()) for i in range(parquet.num_row_groups)
                ]
        return sizes

    def __len__(self) -> int:
        return sum(self._groups)

    def _payloads(self, rank: int, ranks: int) -> Iterator[tuple[int, bytes]]:
        if not len(self):
            return
        # Petastorm shards by whole row groups. Where those are few, every process reads all and keeps its rows.
        by_group = ranks > 1 and len(self._groups) >= 8 * ranks
        paths, shard = [file.path for file in self.files], (rank, ranks) if by_group else ()
        with open_reader(self.files[0].fs, paths, ["size", "payload"], *shard) as reader:
            rows = (row for group in reader for row in zip(group.size.tolist(), group.payload, strict=True))
            yield from (row for at, row in enumerate(rows) if by_group or at % ranks == rank)

    def batches(
        self,
        size: int,
        collate: Callable[[list[Arrays]], Arrays],
        seed: int | None = None,
        rank: int = 0,
        ranks: int = 1,
    ) -> Iterator[Arrays]:
        """Yield this process's share of the rows, each once, in batches of about `size` examples."""
        rows = self._payloads(rank, ranks)
        held, count = [], 0
        for examples, payload in rows if seed is None else _shuffled(rows, np.random.default_rng(seed)):
            held.append(unpack(payload))
            count += examples
            if count >= size:
                yield collate(held)
                held, count = [], 0
        if held:
            yield collate(held)


def _shuffled(rows: Iterable[tuple[int, bytes]], random: np.random.Generator) -> Iterator[tuple[int, bytes]]:
    buffer, held = [], 0
    for row in rows:
        buffer.append(row)
        held += len(row[1])
        while held > BUFFER_BYTES:
            at = random.integers(len(buffer))
            buffer[at], buffer[-1] = buffer[-1], buffer[at]
            held -= len(buffer[-1][1])
            yield buffer.pop()
    yield from (buffer[at] for at in random.permutation(len(buffer)))
