"""Petastorm's reader on current pyarrow and NumPy. This is the one module that imports Petastorm.

Petastorm was written for pyarrow's old Parquet dataset, which is gone. It uses little of it, and that little is here.
Only Petastorm's own modules are changed, so other code in the process sees pyarrow and NumPy as they are.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet


@dataclass(frozen=True)
class _RowGroup:
    """One row group of a file, or the whole file where `row_group` is None."""

    path: str
    open_file_func: Callable[[str], Any]
    row_group: int | None = None
    partition_keys: Sequence[Any] = ()

    def get_metadata(self) -> pyarrow.parquet.FileMetaData:
        with self.open_file_func(self.path) as file:
            return pyarrow.parquet.read_metadata(file)

    def read(self, columns: Iterable[str], partitions: None = None) -> pa.Table:
        with self.open_file_func(self.path) as file:
            return pyarrow.parquet.ParquetFile(file).read_row_group(self.row_group, sorted(columns), use_threads=False)


class _Dataset:
    """A dataset of exactly these files.

    Given a folder, Petastorm would also read removed files, and unpickle `_common_metadata`.
    """

    metadata = common_metadata = partitions = None

    def __init__(self, paths: list[str], filesystem: fsspec.AbstractFileSystem, **_: Any) -> None:
        self.paths, self.fs = paths, filesystem
        self.pieces = [_RowGroup(path, filesystem.open) for path in paths]


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members)
    return module


@cache
def _import_petastorm() -> None:
    unused = {
        "pyarrow.filesystem": {"LocalFileSystem": None},
        "petastorm.hdfs.namenode": {"HdfsNamenodeResolver": None, "HdfsConnector": None},
    }
    missing = {name: _module(name, **members) for name, members in unused.items() if name not in sys.modules}
    sys.modules.update(missing)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from petastorm import arrow_reader_worker, reader, unischema
            from petastorm.etl import dataset_metadata
    finally:
        for name in missing:
            del sys.modules[name]
    for module in (reader, arrow_reader_worker, dataset_metadata):
        module.pq = SimpleNamespace(ParquetDataset=_Dataset, ParquetDatasetPiece=_RowGroup)
    unischema.np = _module("numpy", **vars(np) | {"string_": np.bytes_, "unicode_": np.str_})


def open_reader(
    fs: fsspec.AbstractFileSystem,
    paths: list[str],
    columns: list[str],
    shard: int | None = None,
    shards: int | None = None,
) -> Any:
    """Open a Petastorm reader that yields these columns a row group at a time, from all groups or from one shard."""
    _import_petastorm()
    from petastorm.arrow_reader_worker import ArrowReaderWorker
    from petastorm.reader import Reader
    from petastorm.workers_pool.thread_pool import ThreadPool

    return Reader(
        fs,
        paths,
        schema_fields=columns,
        worker_class=ArrowReaderWorker,
        reader_pool=ThreadPool(1, 4),  # one thread keeps the order reproducible
        is_batched_reader=True,
        shuffle_row_groups=False,
        cur_shard=shard,
        shard_count=shards,
    )
