"""Which files a setting names, and whether they have changed."""

from __future__ import annotations

import glob
import zlib
from contextlib import suppress

from slatewise.infra.delta import Table
from slatewise.infra.store import Place


def discover(place: Place) -> dict[str, str]:
    """Each data file or Delta table under a path or glob, with a fingerprint of its content."""
    fs = place.fs
    roots = [place] if place.exists() or not glob.has_magic(place.path) else map(place.at, fs.glob(place.path))
    found = {}
    for root in roots:
        if _is_marker(root.name) and root != place:
            continue
        if fs.isdir(root.path) and (version := Table(root).version()) is not None:
            found[root.url] = f"delta {version} {Table(root).identity()}"
            continue
        for path in fs.find(root.path):
            info = fs.info(path) | {"size": fs.size(path)}
            if info["size"] and not any(map(_is_marker, path.removeprefix(root.path).split("/"))):
                stamp = f"{info['size']} {info.get('ETag') or info.get('mtime')}"
                # Rotation keeps a file's time, so two of one size and time can swap names.
                found[root.at(path).url] = stamp if "://" in root.url else f"{stamp} {_first_bytes(path)}"
    return dict(sorted(found.items()))


def _first_bytes(path: str) -> int:
    with suppress(OSError), open(path, "rb") as file:  # the parser says what is wrong with a file that cannot be read
        return zlib.crc32(file.read(4096))
    return 0


def _is_marker(name: str) -> bool:
    """Hadoop's rule, by which `_SUCCESS` and `.crc` files hold no data."""
    return name.startswith(("_", ".")) and "=" not in name
