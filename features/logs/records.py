"""A file as blocks of rows, with whatever columns it has."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, filterfalse, islice, zip_longest
from typing import Any, TextIO

import msgspec
import pyarrow as pa
import pyarrow.parquet

from features.logs.cells import Reject
from features.logs.columns import Values
from infra.errors import BadInput
from infra.settings import Source
from infra.store import Place

ROW_LIMIT = 4_000_000
HEADER_LINES = 30
BLOCK_ROWS, BLOCK_BYTES = 8192, 2 << 20
_TOO_LONG = f"row longer than {ROW_LIMIT:,} characters"
_decode = msgspec.json.Decoder().decode
_COMPRESSION = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}

Record = dict[str, Any]


class Fields(Mapping[str, Values]):
    """Records by column. A column is made only when it is asked for."""

    def __init__(self, records: list[Record]) -> None:
        self.records, self.names = records, dict.fromkeys(chain.from_iterable(records))

    def __getitem__(self, name: str) -> Values:
        return [record.get(name) for record in self.records]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Block:
    """Some rows of a file."""

    columns: Mapping[str, Values]
    raw: list[Any] | pa.RecordBatch  # each row as it stood
    unreadable: dict[int, str]

    @classmethod
    def of_batch(cls, batch: pa.RecordBatch) -> Block:
        return cls(dict(zip(batch.schema.names, batch.columns, strict=True)), batch, {})

    @classmethod
    def of_json(cls, values: list[Any], raw: list[Any]) -> Block:
        unreadable = {
            at: str(value) if isinstance(value, Reject) else "not a JSON object"
            for at, value in enumerate(values)
            if type(value) is not dict
        }
        return cls(Fields([{} if at in unreadable else value for at, value in enumerate(values)]), raw, unreadable)

    def written(self, at: int) -> str:
        raw = self.raw[at] if isinstance(self.raw, list) else self.raw.slice(at, 1).to_pylist()[0]
        return raw.rstrip("\r\n") if isinstance(raw, str) else json.dumps(raw, default=str, ensure_ascii=False)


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

    def __iter__(self) -> Iterator[Block]:
        suffixes = self.file.name.lower().split(".")[1:]
        try:
            with self.file.fs.open(self.file.path) as stream:
                if {"parquet", "pq"} & set(suffixes):
                    yield from map(Block.of_batch, _parquet(pyarrow.parquet.ParquetFile(stream)))
                    return
                unpacked = pa.input_stream(stream, _COMPRESSION.get((suffixes or [""])[-1]))
                encoding = "utf-8-sig" if plain(self.source.encoding) == "utf8" else self.source.encoding
                yield from self._text(io.TextIOWrapper(unpacked, encoding, newline=""))
        except UnicodeError:
            advice = 'Set encoding = "…" for it, such as "cp1252", "gbk" or "utf-16".'
            raise BadInput(f"{self.file} is not {self.source.encoding} text. {advice}") from None
        except (OSError, pa.ArrowInvalid) as error:
            raise BadInput(f"{self.file} cannot be read to its end ({error}). Replace or remove it.") from None

    def _text(self, text: TextIO) -> Iterator[Block]:
        head = list(islice(text, HEADER_LINES))
        start = "".join(line[:80] for line in head).lstrip()
        if not start:
            return
        if self.source.header is None and re.match(r"\[\s*[{\]]", start):
            try:
                items = json.loads("".join(chain(head, text)))
            except ValueError as error:
                raise BadInput(f"{self.file} is not a valid JSON array: {error}.") from None
            for some in (items[at : at + BLOCK_ROWS] for at in range(0, len(items), BLOCK_ROWS)):
                yield Block.of_json(some, some)
        elif self.source.header is None and (start[0] == "{" or ".json" in self.file.name):
            for some in chain([head + text.readlines(BLOCK_BYTES)], iter(lambda: text.readlines(BLOCK_BYTES), [])):
                written = list(filterfalse(str.isspace, some))
                yield Block.of_json(list(map(_json, written)), written)
        else:
            yield from self._delimited(head, text)

    def _delimited(self, head: list[str], rest: Iterator[str]) -> Iterator[Block]:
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
        rows = _checked(_split(chain(head[first:], rest), self.delimiter, len(self.header), quoted), self.header)
        while some := list(islice(rows, BLOCK_ROWS)):
            unreadable = {at: cells for at, (cells, _) in enumerate(some) if isinstance(cells, str)}
            columns = zip_longest(*([] if isinstance(cells, str) else cells for cells, _ in some))
            yield Block(dict(zip(self.header, map(list, columns), strict=False)), [raw for _, raw in some], unreadable)


def _checked(rows: Iterable[tuple[list[str] | None, str]], header: list[str]) -> Iterator[tuple[list[str] | str, str]]:
    """Each row's cells, or why it cannot be read. Blank rows and repeats of the header are left out."""
    names = list(map(plain, header))
    for cells, raw in rows:
        if len(raw) > ROW_LIMIT:
            yield _TOO_LONG, raw
        elif cells is None:
            yield "a quote is not closed", raw
        elif any(cells[len(header) :]):
            yield "more cells than the header has", raw
        elif "".join(cells).strip() and not (cells[0].endswith(header[0]) and list(map(plain, cells)) == names):
            yield cells, raw


def _parquet(file: pyarrow.parquet.ParquetFile) -> Iterator[pa.RecordBatch]:
    """Spark and Hive write instants as INT96, which pyarrow hands over with no zone."""
    instants = {column.path for column in file.schema if column.physical_type == "INT96"}
    for batch in file.iter_batches(BLOCK_ROWS):
        named = zip(batch.schema.names, batch.columns, strict=True)
        yield pa.RecordBatch.from_pydict(
            {name: values.cast(pa.timestamp("ns", "UTC")) if name in instants else values for name, values in named}
        )


def _json(line: str) -> Any:
    if len(line) > ROW_LIMIT:
        return Reject(_TOO_LONG)
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        pass  # Python's own writer makes NaN, which strict JSON lacks
    try:
        return json.loads(line.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return Reject("not valid JSON")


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
