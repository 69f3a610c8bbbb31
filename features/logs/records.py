"""A file as records: dictionaries of whatever its rows hold."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from infra.errors import BadInput
from infra.settings import Source
from infra.store import Place

ROW_LIMIT = 4_000_000
HEADER_LINES = 30
_COMPRESSION = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}

Record = dict[str, Any]
Row = tuple[Record | str, Any]  # the record, or why it cannot be read; and the row as it stood


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column's name without its case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.lower())


@dataclass
class Records:
    """The rows of one file. `fit` scores a possible header row: the best one is the header."""

    file: Place
    source: Source
    fit: Callable[[list[str]], float]
    delimiter: str | None = None
    header: list[str] | None = None

    def __iter__(self) -> Iterator[Row]:
        suffixes = self.file.name.lower().split(".")[1:]
        try:
            with self.file.fs.open(self.file.path) as stream:
                if {"parquet", "pq"} & set(suffixes):
                    yield from batch_rows(_parquet(pyarrow.parquet.ParquetFile(stream)))
                    return
                unpacked = pa.input_stream(stream, _COMPRESSION.get((suffixes or [""])[-1]))
                encoding = "utf-8-sig" if plain(self.source.encoding) == "utf8" else self.source.encoding
                yield from self._text(io.TextIOWrapper(unpacked, encoding, newline=""))
        except UnicodeError:
            advice = 'Set encoding = "…" for it, such as "cp1252", "gbk" or "utf-16".'
            raise BadInput(f"{self.file} is not {self.source.encoding} text. {advice}") from None
        except (OSError, pa.ArrowInvalid) as error:
            raise BadInput(f"{self.file} cannot be read to its end ({error}). Replace or remove it.") from None

    def _text(self, text: Iterable[str]) -> Iterator[Row]:
        lines = iter(text)
        head = list(islice(lines, HEADER_LINES))
        start = "".join(line[:80] for line in head).lstrip()
        if not start:
            return
        if self.source.header is None and re.match(r"\[\s*[{\]]", start):
            try:
                items = json.loads("".join(chain(head, lines)))
            except ValueError as error:
                raise BadInput(f"{self.file} is not a valid JSON array: {error}.") from None
            yield from ((item if isinstance(item, dict) else "not a JSON object", item) for item in items)
        elif self.source.header is None and (start[0] == "{" or ".json" in self.file.name):
            yield from ((_json(line), line) for line in chain(head, lines) if not line.isspace())
        else:
            yield from self._delimited(head, lines)

    def _delimited(self, head: list[str], rest: Iterator[str]) -> Iterator[Row]:
        csv.field_size_limit(ROW_LIMIT)
        named = self.source.header
        options = [
            (at, delimiter, next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []))
            for at, line in enumerate(head)
            for delimiter in self.source.delimiter or "\t,;|"
        ]
        if named:
            self.delimiter = max("\t,;|", key=lambda d: sum(o[1] == d and len(o[2]) == len(named) for o in options))
            self.delimiter, self.header, first, quoted = (self.source.delimiter or self.delimiter, named, 0, False)
        else:
            at, self.delimiter, self.header = max(options, key=lambda o: (self.fit(o[2]), self.fit(o[2]) or len(o[2])))
            first, quoted = at + 1, head[at].startswith('"')
        header, names = self.header, [plain(name) for name in self.header]
        for cells, raw in _split(chain(head[first:], rest), self.delimiter, len(header), quoted):
            if len(raw) > ROW_LIMIT:
                yield f"row longer than {ROW_LIMIT:,} characters", raw
            elif cells is None:
                yield "a quote is not closed", raw
            elif any(cells[len(header) :]):
                yield "more cells than the header has", raw
            elif "".join(cells).strip() and not (cells[0].endswith(header[0]) and list(map(plain, cells)) == names):
                yield dict(zip(header, cells, strict=False)), raw


def _parquet(file: pyarrow.parquet.ParquetFile) -> Iterator[pa.RecordBatch]:
    """Spark and Hive write instants as INT96, which pyarrow hands over with no zone."""
    instants = {column.path for column in file.schema if column.physical_type == "INT96"}
    for batch in file.iter_batches(4096):
        named = zip(batch.schema.names, batch.columns, strict=True)
        yield pa.RecordBatch.from_pydict(
            {name: values.cast(pa.timestamp("ns", "UTC")) if name in instants else values for name, values in named}
        )


def batch_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    return ((record, record) for batch in batches for record in batch.to_pylist())


def _json(line: str) -> Record | str:
    if len(line) > ROW_LIMIT:
        return f"row longer than {ROW_LIMIT:,} characters"
    try:
        record = json.loads(line.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return "not valid JSON"
    return record if isinstance(record, dict) else "not a JSON object"


def _split(lines: Iterator[str], delimiter: str, width: int, quoted: bool) -> Iterator[tuple[list[str] | None, str]]:
    """`csv.reader`, except that a stray quote costs one row at most, and in a TSV is text."""
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    def reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")

    rows = reader()
    while True:
        taken.clear()
        try:
            cells: list[str] | None = next(rows)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        bare = delimiter == "\t" and not quoted and '"' in taken[0] and _quote_is_text(taken, cells, width)
        if bare or cells is None:
            again.extendleft(reversed(taken[1:]))
            rows = reader()
            yield taken[0].rstrip("\r\n").split("\t") if bare else None, taken[0]
        else:
            yield cells, "".join(taken)


def _quote_is_text(lines: list[str], cells: list[str] | None, width: int) -> bool:
    """Whether a TSV row's quotes were typed, rather than added by a writer that needed them."""
    if cells is None or len(cells) != width:
        return True
    if len(lines) > 1:
        return all(line.count("\t") == width - 1 for line in lines)
    return lines[0].count("\t") == width - 1 and not any(
        re.search('[",;]', cell[1:-1]) for cell in lines[0].rstrip("\r\n").split("\t") if cell.startswith('"')
    )
