"""The layout of a lake, and the control of who may write to it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from slatewise.infra.delta import Table
from slatewise.infra.errors import BadInput
from slatewise.infra.lease import Claim, Lease, live_claims
from slatewise.infra.schemas import TABLES
from slatewise.infra.settings import Settings
from slatewise.infra.store import Place

FORMAT = 3
# Nothing in a lake is ever deleted unless it has one of these names, or is in the folder of a release.
CLEAN = ("searches", "clicks", "views", "rejected", "documents", "entities", "relations", "users", "past_values")
FEATURES = (
    *("lists", "wide", "compared", "heads", "sequences"),
    *("document_entities", "pairs", "queries", "matches", "panels"),
)
FEATURE_FILES = ("crowd.json", "plain_days.json", "edges.safetensors")
ENCODINGS = "features/encodings"
OWN_TABLES = (
    ENCODINGS,
    "events",
    *(f"clean/{name}" for name in CLEAN),
    *(f"features/{name}" for name in ("crowd", *FEATURES)),
    *(f"published/{name}" for name in TABLES),
)
_RELEASE = re.compile(r"\d{4}-\d\d-\d\d-[0-9a-f]{8}")
# What an empty volume, an empty folder under version control, or a first run that was killed may hold.
_NOT_CONTENT = re.compile(r"lost\+found|\.DS_Store|\.(git)?keep|\.gitignore|lake\.json\.\w+\.partial")


class InUse(NamedTuple):
    """The releases and table versions that running readers may still open."""

    releases: set[str]
    since: dict[str, int]  # each table's versions from this one on


class Lake:
    """The folder or bucket prefix that holds one site's tables, models and reports."""

    def __init__(self, settings: Settings) -> None:
        self.root = Place(settings.lake, settings.storage)
        self._marker, self._claims = self.root / "lake.json", self.root / "lease"
        self._lease: Lease | None = None
        if (found := self.format) > FORMAT:
            raise BadInput(
                f"{self.root} has lake format {found}, and this Slatewise reads {FORMAT}. Upgrade Slatewise."
            )

    @property
    def format(self) -> int:
        try:
            return int(self._marker.read_json({"format": FORMAT})["format"])
        except ValueError, LookupError, TypeError:
            raise BadInput(f"{self._marker} was not written by Slatewise. Set `lake` to a new folder.") from None

    def __truediv__(self, name: str) -> Place:
        return self.root / name

    def table(self, name: str) -> Table:
        return Table(self.root / name, self.check_lease)

    def release_folders(self, parent: str) -> list[Place]:
        return [child for child in (self.root / parent).children() if _RELEASE.fullmatch(child.name)]

    def mark(self) -> None:
        """Write `lake.json`, which marks the folder as a lake of the current format."""
        if not self._marker.exists() or self.format < FORMAT:
            self._marker.write_json({"format": FORMAT})

    def check_owned(self) -> None:
        """Refuse a folder that holds anything and is not a lake."""
        names = [child.name for child in self.root.children() if not _NOT_CONTENT.fullmatch(child.name)]
        if "lease" in names and all(file.name[0].isdigit() for file in self._claims.children()):
            names.remove("lease")
        if names and "lake.json" not in names:
            raise BadInput(
                f"{self.root} is not a Slatewise lake, and is not empty: it holds {', '.join(names[:5])}. Set `lake` to"
                f" a new or empty folder, such as {self.root}/slatewise."
            )

    @contextmanager
    def writing(self) -> Iterator[bool]:
        """Hold the lease, and yield whether this call took it. A run that writes nothing leaves no trace."""
        if self._lease:
            yield False
            return
        created = [folder for folder in (self._claims, self.root) if not folder.exists()]
        try:
            self.check_owned()
            with Lease(self._claims) as self._lease:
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

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Register as a reader, so that no night deletes the lake's current or later data until the block ends."""
        with ExitStack() as stack:
            if self._marker.exists():
                releases = [folder.name for folder in self.release_folders("models")]
                since = {name: self.table(name).version() or 0 for name in OWN_TABLES}
                with suppress(OSError):  # read-only access
                    stack.enter_context(Claim(self._claims / "readers", releases=releases, since=since))
            yield

    def in_use(self) -> InUse:
        readers = live_claims(self._claims / "readers")
        names = {name for reader in readers for name in reader["since"]}
        return InUse(
            {release for reader in readers for release in reader["releases"]},
            {name: min(reader["since"].get(name, 0) for reader in readers) for name in names},
        )
