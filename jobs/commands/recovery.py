"""Recovery from whatever an earlier run or version left half done."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from slatewise.infra.lake import FORMAT
from slatewise.infra.releases import Releases
from slatewise.jobs.commands.forget import erase
from slatewise.jobs.commands.migrate import migrate
from slatewise.jobs.context import Context


@contextmanager
def writing(run: Context) -> Iterator[None]:
    """Take the lease, and first finish any migration, erasure or repair that the lake needs."""
    with run.lake.writing() as just_taken, run.caches:
        if just_taken and run.lake.format < FORMAT:
            migrate(run)
        if just_taken and run.forgetting.exists():
            erase(run)
        elif just_taken:
            Releases(run.lake).repair(lambda: run.spark)
        yield
