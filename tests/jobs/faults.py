"""Faults after a write to the lake.

`python -m tests.jobs.faults N COMMAND…` kills its own process group, JVM and all, after the Nth write.
"""

import errno
import itertools
import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from slatewise.infra.delta import Table
from slatewise.infra.releases import Staged
from slatewise.infra.store import Place
from slatewise.jobs.cli import main


@contextmanager
def after_writes(action):
    """Call `action(what was written)` after each real write."""

    def watching(write):
        def watched(self, *arguments, **options):
            result = write(self, *arguments, **options)
            where = str(getattr(self, "place", self))
            if "/lease/" not in where:
                action(where)
            return result

        return watched

    with ExitStack() as stack:
        for owner, name in ((Place, "write_all"), (Table, "write"), (Staged, "write")):
            stack.enter_context(patch.object(owner, name, watching(getattr(owner, name))))
        yield


def disk_full(where):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), where)


if __name__ == "__main__":
    writes = itertools.count(1)

    def die(where):
        if next(writes) == int(sys.argv[1]):
            print(f"killed after {where}", flush=True)
            os.killpg(0, signal.SIGKILL)

    with after_writes(die):
        main(sys.argv[2:])
