"""The reading of a CSV, JSON or Parquet file as blocks of rows, with whatever columns it has."""

from __future__ import annotations

import csv
import io
import json
import lzma
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, filterfalse, islice, zip_longest
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from slatewise.infra.arrays import Array
from slatewise.infra.errors import BadInput
from slatewise.infra.settings import Source
from slatewise.infra.store import Place
from slatewise.infra.text import plain
from slatewise.ingest.columns import Values, checked, holds
from slatewise.ingest.hashing import hashed_together
from slatewise.ingest.quoting import split
from slatewise.ingest.values import Reject

ROW_LIMIT = 4_000_000
HEADER_LINES = 30
BLOCK_ROWS, BLOCK_BYTES = 8192, 2 << 20
_TOO_LONG = f"row longer than {ROW_LIMIT:,} characters"
_decode = msgspec.json.Decoder().decode
_COMPRESSION = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_HASHABLE = (pa.types.is_string, pa.types.is_signed_integer, pa.types.is_floating, pa.types.is_timestamp)
_UNDECODED = re.compile("[\udc80-\udcff]")
_SPACE = re.compile(r"\s*")

Record = dict[str, Any]


class Fields(Mapping[str, Values]):
    """A view of records by column. A column is built only when it is asked for."""

    def __init__(self, records: list[Record], null: str | None = None) -> None:
        """`null` stands for a field that is given as null, where that differs from one that is left out."""
        self.records, self.names, self.null = records, dict.fromkeys(chain.from_iterable(records)), null

    def __getitem__(self, name: str) -> Values:
        if self.null:
            return [self.null if record.get(name, 0) is None else record.get(name) for record in self.records]
        return [record.get(name) for record in self.records]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def origins_of(rows: Iterable[str]) -> Array:
    """Return each row's origin: a hash of its text, which no setting changes."""
    texts = np.array([row.rstrip("\r\n") for row in rows], object)
    return np.asarray(pd.util.hash_array(texts, categorize=False).view(np.int64))


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file, by column and as they were written."""

    columns: Mapping[str, Values]
    raw: list[str] | pa.RecordBatch  # each row as it was written
    unreadable: dict[int, str]  # why a row cannot be read, by its index

    @classmethod
    def of_batch(cls, batch: pa.RecordBatch) -> Block:
        batch = pa.RecordBatch.from_arrays(list(map(checked, batch.columns)), batch.schema.names)
        return cls(dict(zip(batch.schema.names, batch.columns, strict=True)), batch, {})

    @classmethod
    def of_json(cls, values: list[Any], raw: list[str]) -> Block:
        unreadable = {
            at: str(value) if isinstance(value, Reject) else "not a JSON object"
            for at, value in enumerate(values)
            if type(value) is not dict
        }
        return cls(Fields([{} if at in unreadable else value for at, value in enumerate(values)]), raw, unreadable)

    def written(self, at: int) -> str:
        """Return one row as text: as the file has it, or as JSON if the file is not text."""
        if isinstance(self.raw, list):
            return self.raw[at].rstrip("\r\n")
        return json.dumps(self.raw.slice(at, 1).to_pylist()[0], default=str, ensure_ascii=False)

    def origins(self) -> Array:
        """Return a key for each row that identifies it under any file name, compression or settings."""
        if isinstance(self.raw, list):
            return origins_of(self.raw)
        cells = [values for _, values in sorted(self.columns.items()) if holds(values, *_HASHABLE)]
        return hashed_together([pa.nulls(len(self.raw)), *cells])


def is_parquet(file: Place) -> bool:
    return bool({"parquet", "pq"} & set(file.name.lower().split(".")[1:]))


@dataclass
class Records:
    """A reader of one file's rows, in blocks. The row with the best `header_score` is taken as the header."""

    file: Place
    source: Source
    header_score: Callable[[list[str]], float]
    usual_header: list[str] | None = None  # the header of the log's earlier files, for a truncated file with none
    delimiter: str | None = None
    header: list[str] | None = None

    def __iter__(self) -> Iterator[Block]:
        try:
            with self.file.fs.open(self.file.path) as stream:
                if is_parquet(self.file):
                    yield from map(Block.of_batch, _parquet(pyarrow.parquet.ParquetFile(stream)))
                    return
                last = self.source.compression or self.file.name.lower().rpartition(".")[2]
                unpack = lzma.open if last == "xz" else partial(pa.input_stream, compression=_COMPRESSION.get(last))
                encoding = "utf-8-sig" if plain(self.source.encoding) == "utf8" else self.source.encoding
                text = io.TextIOWrapper(unpack(stream), encoding, "surrogateescape", newline="")
                yield from self._decoded(self._text(iter(partial(text.readline, ROW_LIMIT + 1), "")))
        except UnicodeError:
            advice = (
                'Set encoding = "…" for it, such as "cp1252", "gbk" or "utf-16", or compression = "gz" if it is that.'
            )
            raise BadInput(f"{self.file} is not {self.source.encoding} text. {advice}") from None
        except csv.Error as error:
            raise BadInput(f"{self.file} is not a table, JSON or Parquet ({error}). Replace or remove it.") from None
        except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
            raise BadInput(f"{self.file} cannot be read to its end ({error}). Replace or remove it.") from None

    def _decoded(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Reject the odd row with undecodable bytes. Raise if so many have them that the encoding must be wrong."""
        rows = decoded = broken = 0
        for block in blocks:
            rows += len(block.raw)
            for at, raw in enumerate(() if all(map(str.isascii, block.raw)) else block.raw):
                if _UNDECODED.search(raw):
                    block.unreadable[at], broken = f"not {self.source.encoding} text", broken + 1
                    block.raw[at] = raw.encode(errors="surrogateescape").decode(errors="backslashreplace")
                else:
                    decoded += not raw.isascii()
            yield block
        if broken > decoded and broken > min(2, rows / 20):
            raise UnicodeError

    def _text(self, segments: Iterator[str]) -> Iterator[Block]:
        """Detect a JSON array, JSON Lines or delimited text, and yield its blocks.

        `segments` are the file's lines, with any that is longer than `ROW_LIMIT` cut into several.
        """
        # A file that is truncated under its writer begins with a run of zero bytes.
        first = next(filter(None, (segment.lstrip("\0") for segment in segments)), "")
        head = next(_in_blocks(chain([first], islice(segments, HEADER_LINES - 1)), len))
        start = "".join(line[:80] for line in head).lstrip()
        if not start:
            return
        if _UNDECODED.match(start) and "\0" in start:  # the byte order mark of UTF-16
            raise UnicodeError
        array_lines = sum(line.rstrip().endswith(("}]", "[]")) and line.startswith("[") for line in head) > 1
        if self.source.header is None and re.match(r"\[\s*[{\]]", start) and not array_lines:
            for items in _in_blocks(_array_items(chain(head, segments), self.file), lambda item: len(item[1])):
                yield Block.of_json([value for value, _ in items], [raw for _, raw in items])
            return
        lines = _lines(chain(head, segments))
        if self.source.header is None and (start[0] == "{" or array_lines or ".json" in self.file.name):
            for written in _in_blocks(filterfalse(str.isspace, lines), len):
                values = list(map(_json, written))
                if set(map(type, values)) != {dict}:
                    rows = [row for pair in zip(values, written, strict=True) for row in _rows_of(*pair, self.file)]
                    values, written = [value for value, _ in rows], [raw for _, raw in rows]
                yield from [Block.of_json(values, written)] * bool(written)
        else:
            yield from self._delimited(list(islice(lines, HEADER_LINES)), lines)

    def _delimited(self, head: list[str], rest: Iterator[str]) -> Iterator[Block]:
        csv.field_size_limit(ROW_LIMIT)
        named = self.source.header
        options = [
            (at, delimiter, next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []))
            for at, line in enumerate(head)
            for delimiter in self.source.delimiter or "\t,;|"
        ]
        best = max(self.header_score(cells) for _, _, cells in options)
        if not named and best and len(head) == 1 and not head[0].endswith(("\n", "\r")):
            return  # the header may be half written
        if not named and best < 2 and any(len(cells) == len(self.usual_header or ()) > 1 for _, _, cells in options):
            named = self.usual_header
        if named:
            self.delimiter = max("\t,;|", key=lambda d: sum(o[1] == d and len(o[2]) == len(named) for o in options))
            self.delimiter, self.header, first, quoted = (self.source.delimiter or self.delimiter, named, 0, False)
        else:
            at, self.delimiter, self.header = max(
                options, key=lambda o: (self.header_score(o[2]), self.header_score(o[2]) or len(o[2]))
            )
            first, quoted = at + 1, head[at].startswith('"')
        if _UNDECODED.search("".join(self.header)):
            raise UnicodeError
        rows = _checked(split(chain(head[first:], rest), self.delimiter, len(self.header), quoted), self.header)
        for block_rows in _in_blocks(rows, lambda row: len(row[1])):
            unreadable = {at: cells for at, (cells, _) in enumerate(block_rows) if isinstance(cells, str)}
            columns = zip_longest(*([] if isinstance(cells, str) else cells for cells, _ in block_rows))
            yield Block(
                dict(zip(self.header, map(list, columns), strict=False)), [raw for _, raw in block_rows], unreadable
            )


def _checked(rows: Iterable[tuple[list[str] | None, str]], header: list[str]) -> Iterator[tuple[list[str] | str, str]]:
    """Yield each row's cells, or why it cannot be read, and its text. Skip blank rows and repeats of the header."""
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
    """Yield a Parquet file's batches. INT96 times, which Spark and Hive write and pyarrow gives no zone, are UTC."""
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
    except ValueError, RecursionError:
        pass  # Python's own writer makes NaN, which strict JSON lacks
    try:
        return json.loads(line.removeprefix("\ufeff"))
    except ValueError, RecursionError:
        return Reject(
            "not valid JSON" if line.lstrip()[:1] in "{[" else "not valid JSON: remove what stands before the {"
        )


def _rows_of(value: Any, line: str, file: Place) -> Iterator[tuple[Any, str]]:
    """Yield the rows of one line, and their text. It may hold an array of rows, or rows end to end."""
    if isinstance(value, list) and all(type(item) is dict for item in value):
        yield from ((item, json.dumps(item)) for item in value)
        return
    decode, at = json.JSONDecoder().raw_decode, 0
    with suppress(ValueError, RecursionError):
        while isinstance(value, Reject) and line.startswith("{", at):
            item, end = decode(line, at)
            if len(line) > ROW_LIMIT:
                raise BadInput(
                    f"{file} has rows end to end, on a line of over {ROW_LIMIT:,} characters. Write one to a line."
                )
            yield item, line[at:end]
            at = _SPACE.match(line, end).end()  # type: ignore[union-attr]
    if at < len(line):
        yield value, line[at:]


def _lines(segments: Iterable[str]) -> Iterator[str]:
    """Yield the lines, keeping only the first segment of one that is longer than `ROW_LIMIT`."""
    cut = False
    for segment in segments:
        if not cut:
            yield segment
        cut = len(segment) > ROW_LIMIT and segment[-1] not in "\r\n"


def _in_blocks[Item](rows: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    held, total = [], 0
    for row in rows:
        held.append(row)
        if (total := total + size(row)) >= BLOCK_BYTES or len(held) == BLOCK_ROWS:
            yield held
            held, total = [], 0
    if held:
        yield held


def _array_items(segments: Iterable[str], file: Place) -> Iterator[tuple[Any, str]]:
    """Yield each item of some JSON arrays, and its text. Little more than the longest row is held at a time."""
    chunks, decode = map("".join, _in_blocks(segments, len)), json.JSONDecoder().raw_decode
    text, at, expected, count = "", 0, "[", 0

    def skip_space() -> str:
        nonlocal text, at
        while True:
            at = _SPACE.match(text, at).end()  # type: ignore[union-attr]
            if len(text) - at > ROW_LIMIT or (chunk := next(chunks, None)) is None:
                return text[at : at + 1]
            text, at = text[at:] + chunk, 0

    try:
        while mark := skip_space():
            if mark not in expected:
                raise ValueError("expecting a comma, or the end of the array")
            at, expected = at + (mark != "{"), "[{" if mark in "]{" else ",]"
            if mark != "]" and skip_space() != "]":
                value, end = decode(text, at)
                yield Reject(_TOO_LONG) if end - at > ROW_LIMIT else value, text[at:end]
                at, count = end, count + 1
        if expected == ",]":
            raise ValueError("the array is not closed")
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
        raise BadInput(
            f"{file} is not a valid JSON array of rows up to {ROW_LIMIT:,} characters: at row {count + 1:,}, {cause}."
        ) from None
