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
    is_pattern = glob.has_magic(place.path) and not place.exists()
    roots = fs.glob(place.path, detail=True) if is_pattern else {place.path: {"type": "unknown"}}
    in_lake = (f"{lake.path}/",) if lake and lake.fs.protocol == fs.protocol else ()
    in_lake, found, url_of = () if f"{place.path}/".startswith(in_lake) else in_lake, {}, place.urls()
    for root, details in roots.items():
        if is_pattern and _is_marker(root.rpartition("/")[2]):
            continue
        tables, listed = set(), {root: details}
        if details["type"] != "file":
            tables = {root} if fs.isdir(root) and Table(place.at(root)).version() is not None else set()
            listed = {} if tables else fs.find(root, detail=True)
        tables |= {path.partition(DELTA_LOG)[0] for path in listed if DELTA_LOG in path and path.endswith(".json")}
        for path in (path for path in tables if not path.startswith(in_lake)):
            table = Table(place.at(path))
            found[url_of(path)] = f"delta {table.version()} {table.identity()}"
        skipped = (*in_lake, *(f"{path}/" for path in tables))
        for path, info in listed.items():
            if path.startswith(skipped) or any(map(_is_marker, path.removeprefix(root).split("/"))):
                continue
            with suppress(FileNotFoundError):  # a link to nothing
                # A listing describes a link and not its file, and some file systems list names alone.
                info = fs.info(path) if info.get("islink") or info.get("size") is None else info
                if size := info["size"]:
                    stamp = f"{size} {info.get('ETag') or info.get('mtime')}"
                    # Rotation keeps a file's time, so two of one size and time can swap names.
                    found[url_of(path)] = stamp if "://" in place.url else f"{stamp} {_first_bytes(path)}"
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
