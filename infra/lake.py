"""Where everything is in a lake, and who may write to it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from infra.delta import Table
from infra.errors import BadInput
from infra.lease import Lease
from infra.settings import Settings
from infra.store import Place

FORMAT = 2


class Lake:
    def __init__(self, settings: Settings) -> None:
        self.root = Place(settings.lake, settings.storage)
        self._marker = self.root / "lake.json"
        self._lease: Lease | None = None
        if (found := self.format) > FORMAT:
            raise BadInput(
                f"{self.root} has lake format {found}, and this Slatewise reads {FORMAT}. Upgrade Slatewise."
            )

    @property
    def format(self) -> int:
        return int(self._marker.read_json({"format": FORMAT})["format"])

    def __truediv__(self, name: str) -> Place:
        return self.root / name

    def table(self, name: str) -> Table:
        return Table(self.root / name)

    def mark(self) -> None:
        if not self._marker.exists() or self.format < FORMAT:
            self._marker.write_json({"format": FORMAT})

    @contextmanager
    def writing(self) -> Iterator[bool]:
        """Hold the lease; yields whether it was just taken. A run that writes nothing leaves no trace."""
        if self._lease:
            yield False
            return
        created = [folder for folder in (self.root / "lease", self.root) if not folder.exists()]
        try:
            with Lease(self.root / "lease") as self._lease:
                yield True
        except (PermissionError, NotADirectoryError) as error:
            raise BadInput(
                f"Cannot write {error.filename or self.root}: {error.strerror or error}. Set `lake` to a folder that"
                " you can write."
            ) from None
        finally:
            self._lease = None
            for folder in created:
                with suppress(OSError):
                    os.rmdir(folder.url)

    def check_lease(self) -> None:
        assert self._lease, "writers hold the lease"
        self._lease.check()
