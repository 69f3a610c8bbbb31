"""`serve`: the server, fed from the lake. A process of its own exports each release, and only reads the lake."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Hashable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from slatewise.infra.progress import say
from slatewise.infra.releases import Releases
from slatewise.infra.settings import Settings
from slatewise.jobs.context import Context
from slatewise.serving.server.releases import ForgottenUsers, Loaded


def _export(settings: Settings, folder: Path) -> None:
    from slatewise.jobs.commands import export_models

    os.nice(10)  # requests come first
    with (run := Context(settings)).reading():
        export_models.scorer(run, Releases(run.lake).require_live(), folder, with_states=True, may_write=False)


@dataclass(frozen=True)
class LiveRelease:
    """The lake's live release, as a source of releases."""

    run: Context

    def stamp(self) -> Hashable:
        live = Releases(self.run.lake).require_live()
        return None if self.run.forgetting.exists() else (live.release, self.forgotten())

    def load(self) -> Loaded:
        say(f"serve: exporting {Releases(self.run.lake).require_live().release}")
        with tempfile.TemporaryDirectory(prefix="slatewise-serve-") as folder:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                process.submit(_export, self.run.settings, Path(folder)).result()
            return Loaded.of(Path(folder))

    def forgotten(self) -> ForgottenUsers:
        saved = self.run.forgotten_file.read_json({"key": "", "hashes": []})
        return ForgottenUsers(saved["key"], frozenset(saved["hashes"]))
