"""One writer at a time, on a disk or a bucket.

Each holder creates the next numbered file, which only one contender can do, and keeps it fresh.
"""

from __future__ import annotations

import json
import os
import socket
import threading
import time
from contextlib import suppress

import psutil

from infra.errors import Busy
from infra.store import Place

EXPIRES_SECONDS = 300


def _alive(file: Place) -> str | None:
    """Who holds this lease, if they still do."""
    try:
        holder = json.loads(file.read())
    except FileNotFoundError:
        return None
    except ValueError:  # created this instant, or by a run that died as it did so
        return "a run that is starting" if time.time() - file.fs.modified(file.path).timestamp() < 5 else None
    if holder["host"] == socket.gethostname():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(holder["pid"])
            if abs(process.create_time() - holder["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return f"process {holder['pid']} on this machine"
        return None
    return f"process {holder['pid']} on {holder['host']}" if time.time() - holder["renewed"] < EXPIRES_SECONDS else None


class Lease:
    def __init__(self, folder: Place) -> None:
        self.folder, self._stop = folder, threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def _record(self) -> bytes:
        started = psutil.Process().create_time()
        return json.dumps(
            {"host": socket.gethostname(), "pid": os.getpid(), "started": started, "renewed": time.time()}
        ).encode()

    def _taken(self) -> list[Place]:
        return [file for file in self.folder.children() if file.name.isdigit()]

    def __enter__(self) -> Lease:
        earlier = self._taken()
        holder = _alive(earlier[-1]) if earlier else None
        self.file = self.folder / f"{int(earlier[-1].name) + 1 if earlier else 1:09}"
        if not holder:
            try:
                self.file.fs.pipe_file(self.file.path, self._record(), mode="create")
            except FileExistsError:
                holder = "a run that is starting"
        if holder:
            raise Busy(f"The lake is in use by {holder}. Run again when it has finished.")
        for file in earlier:
            file.remove()
        self._renewer.start()
        return self

    def _renew(self) -> None:
        while not self._stop.wait(EXPIRES_SECONDS / 10):
            with suppress(OSError, Busy):  # `check` reports a lost lease where it matters
                self.check()
                self.file.write(self._record())

    def check(self) -> None:
        """Call before a commit that consumers see: a stalled run may have been taken for dead."""
        if self._taken()[-1:] != [self.file]:
            raise Busy("Another run has taken over the lake, so this one stops.")

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._renewer.join()
        self.file.remove()
