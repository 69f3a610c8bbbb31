"""Files in a folder or a bucket. Hadoop, fsspec and delta-rs are all configured from here."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import fsspec
import numpy as np
import safetensors.numpy

from infra.errors import BadInput
from infra.settings import Storage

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
    """A path or URL. It travels to executors, which open it for themselves."""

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
    def path(self) -> str:
        return str(self.fs._strip_protocol(self.url))

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        if "://" not in self.url:
            return fsspec.filesystem("file", auto_mkdir=True)
        client = {"endpoint_url": self.storage.endpoint, "region_name": self.storage.region}
        options = {"client_kwargs": client, "use_listings_cache": False} if self.on_s3 else {}
        try:
            return fsspec.filesystem(self.url.split("://")[0], **options)
        except (ImportError, ValueError) as error:
            raise BadInput(f"Cannot open {self.url}: {error}") from None

    @property
    def delta_options(self) -> dict[str, str]:
        options = {"aws_endpoint_url": self.storage.endpoint, "aws_region": self.storage.region}
        options["allow_http"] = "true" if self.storage.endpoint else None
        return {name: value for name, value in options.items() if value and self.on_s3}

    def at(self, path: str) -> Place:
        """Another path of the same file system."""
        scheme, separator, _ = self.url.partition("://")
        return Place(f"{scheme}://{path}" if separator else path, self.storage)

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def children(self) -> list[Place]:
        return [self.at(path) for path in sorted(self.fs.ls(self.path, detail=False))] if self.exists() else []

    def files(self) -> list[Place]:
        return [self.at(path) for path in self.fs.find(self.path)]

    def remove(self) -> None:
        if self.exists():
            self.fs.rm(self.path, recursive=True)

    def read(self) -> bytes:
        return bytes(self.fs.cat_file(self.path))

    def write(self, content: bytes) -> None:
        self.write_all([content])

    def write_all(self, parts: Iterable[bytes]) -> None:
        """A reader sees the old content or the new, whole."""
        partial = self.at(f"{self.path}.{uuid.uuid4().hex}.partial")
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
