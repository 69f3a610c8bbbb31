"""The discovery of the files that a path names, with fingerprints that show whether they have changed."""

from __future__ import annotations

import glob
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from slatewise.infra.delta import Table
from slatewise.infra.store import Place

DELTA_LOG = "/_delta_log/"
CHECKSUMS = (".md5", ".sha1", ".sha256", ".sha512")


def discover(place: Place, lake: Place | None = None) -> dict[str, str]:
    """Return a fingerprint of each data file or Delta table under a path or glob, outside the lake."""
    fs = place.fs
    roots = [place] if place.exists() or not glob.has_magic(place.path) else map(place.at, fs.glob(place.path))
    found = {}
    for root in roots:
        if _is_marker(root.name) and root != place:
            continue
        tables = [root.path] if fs.isdir(root.path) and Table(root).version() is not None else []
        paths = [] if tables else fs.find(root.path)
        if lake and not f"{place.url}/".startswith(f"{lake.url}/"):
            tables, paths = (
                [p for p in listed if not root.at(p).url.startswith(f"{lake.url}/")] for listed in (tables, paths)
            )
        tables += {path.partition(DELTA_LOG)[0] for path in paths if DELTA_LOG in path and path.endswith(".json")}
        for path in tables:
            table = Table(root.at(path))
            found[root.at(path).url] = f"delta {table.version()} {table.identity()}"
        inside_tables = tuple(f"{path}/" for path in tables)
        for path in paths:
            if path.startswith(inside_tables) or any(map(_is_marker, path.removeprefix(root.path).split("/"))):
                continue
            with suppress(FileNotFoundError):  # a link to nothing, or a file that rotation has just removed
                if size := fs.size(path):
                    info = fs.info(path)
                    stamp = f"{size} {info.get('ETag') or info.get('mtime')}"
                    # Rotation keeps a file's time, so two of one size and time can swap names.
                    found[root.at(path).url] = stamp if "://" in root.url else f"{stamp} {_first_bytes(path)}"
    return dict(sorted(found.items()))


def _first_bytes(path: str) -> int:
    with suppress(OSError), open(path, "rb") as file:  # the parser says what is wrong with a file that cannot be read
        return zlib.crc32(file.read(4096))
    return 0


def _is_marker(name: str) -> bool:
    """Return whether a name is that of a checksum or, by Hadoop's rule, of a marker such as `_SUCCESS`."""
    return (name.startswith(("_", ".")) and "=" not in name) or name.endswith(CHECKSUMS)


def is_delta(fingerprint: str) -> bool:
    return fingerprint.startswith("delta")


def map_files(
    spark: SparkSession, files: dict[str, str]
) -> tuple[DataFrame, Callable[[Iterable[pa.RecordBatch]], Iterator[str]]]:
    """Share files among tasks, the largest first. Return a row for each task, and the function that gives its files."""
    urls = sorted(files, key=lambda url: (-int(files[url].split()[0]), url))
    tasks = max(1, min(len(urls), 4 * spark.sparkContext.defaultParallelism))
    return spark.range(tasks, numPartitions=tasks), lambda batches: (
        url for batch in batches for task in batch["id"].to_pylist() for url in urls[task::tasks]
    )
