"""Files in a folder or a bucket. Hadoop, fsspec and delta-rs are all configured from here."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import fsspec
import numpy as np
import safetensors.numpy

from slatewise.infra.errors import BadInput
from slatewise.infra.settings import Storage

Arrays = dict[str, np.ndarray]


def pack(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})


unpack = safetensors.numpy.load


def hadoop_options(storage: Storage) -> dict[str, str]:
    options = {"endpoint": storage.endpoint, "endpoint.region": storage.region}
    options["path.style.access"] = "true" if storage.endpoint else None
    options["aws.credentials.provider"] = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
    return {f"spark.hadoop.fs.s3a.{name}": value for name, value in options.items() if value}


@dataclass(frozen=True)
class Place:
    """A path or URL. It can be sent to executors, which open it for themselves."""

    url: str
    storage: Storage = Storage()

    def __truediv__(self, name: str) -> Place:
        return Place(f"{self.url}/{name}", self.storage)

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    @property
    def on_s3(self) -> bool:
        return self.url.startswith(("s3a://", "s3://"))

    @property
    def _authority(self) -> str:
        """The URL's scheme and its bucket or host."""
        return "/".join(self.url.split("/")[:3])

    @property
    def path(self) -> str:
        return str(self.fs._strip_protocol(self.url))

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        if "://" not in self.url:
            return fsspec.filesystem("file", auto_mkdir=True)
        client = {"endpoint_url": self.storage.endpoint, "region_name": self.storage.region}
        options = {"client_kwargs": client} if self.on_s3 else {}
        try:
            return fsspec.url_to_fs(self._authority + "/", use_listings_cache=False, **options)[0]
        except (ImportError, ValueError, TypeError, OSError) as error:
            raise BadInput(f"Cannot open {self.url}: {error}") from None

    @property
    def delta_options(self) -> dict[str, str]:
        options = {"aws_endpoint_url": self.storage.endpoint, "aws_region": self.storage.region}
        options["allow_http"] = "true" if self.storage.endpoint else None
        return {name: value for name, value in options.items() if value and self.on_s3}

    def urls(self) -> Callable[[str], str]:
        """Return a function from a path that `fs` listed to its URL. Some file systems keep the host in a path."""
        if "://" not in self.url:
            return str
        authority = self._authority
        root = Place(f"{authority}/", self.storage).path.strip("/")
        return lambda path: f"{authority}/{path.lstrip('/').removeprefix(root).lstrip('/')}"

    def at(self, path: str) -> Place:
        """Return the `Place` of a path that `fs` listed."""
        return Place(self.urls()(path), self.storage)

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def children(self) -> list[Place]:
        try:
            listed = self.fs.ls(self.path, detail=False)
        except FileNotFoundError, NotADirectoryError:
            return []
        # A file lists as itself, and so does the empty object that marks a folder in a bucket.
        return [self.at(path) for path in sorted(listed) if path.rstrip("/") != self.path]

    def contents(self) -> list[str]:
        """Return the path of every file below this folder, relative to it."""
        return [path.removeprefix(self.path).lstrip("/") for path in self.fs.find(self.path) if not path.endswith("/")]

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            if self.fs.isfile(self.path):
                self.fs.rm_file(self.path)
            elif self.exists():
                self.fs.rm(self.path, recursive=True)

    def read(self) -> bytes:
        return bytes(self.fs.cat_file(self.path))

    def write(self, content: bytes) -> None:
        self.write_all([content])

    def write_all(self, parts: Iterable[bytes]) -> None:
        """Write the parts as one file, atomically: a reader sees either the old content or all of the new."""
        partial = Place(f"{self.url}.{uuid.uuid4().hex}.partial", self.storage)
        try:
            with self.fs.open(partial.path, "wb") as file:
                file.writelines(parts)
            self.fs.mv(partial.path, self.path)
        finally:
            partial.remove()

    def read_json(self, missing: Any = None) -> Any:
        return json.loads(self.read()) if self.exists() else missing

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode())

    def read_arrays(self) -> Arrays:
        return unpack(self.read())

    def write_arrays(self, arrays: Arrays) -> None:
        self.write(pack(arrays))
