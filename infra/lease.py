"""The locking of a lake: one writer at a time, and any number of readers.

A run announces itself with a claim: a file that has a random name and is written once. A writer then lists the claims,
and goes on only after deleting every other one, which it does only to those of dead runs. So of two claims that both
exist, at most one belongs to a run that went on. This needs no atomic create, only listings that show what was written.
"""

from __future__ import annotations

import json
import os
import random
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, Self

import psutil

from slatewise.infra.errors import Busy
from slatewise.infra.store import Place

EXPIRES_SECONDS = 300
ATTEMPTS = 12


def _heartbeat(claim: Place) -> Place:
    """Return a claim's heartbeat file. It is separate so that a stalled run cannot recreate a deleted claim."""
    return Place(f"{claim.url}.renewed", claim.storage)


def _read(file: Place) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read()))
    except FileNotFoundError, ValueError:
        return {}


def _is_alive(run: dict[str, Any]) -> bool:
    if "host" not in run:
        return False
    if run["host"] != socket.gethostname():
        return bool(time.time() - run["renewed"] < EXPIRES_SECONDS)
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(run["pid"])
        return abs(process.create_time() - run["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    return False


def live_claims(folder: Place, own: Place | None = None) -> list[dict[str, Any]]:
    """Return the claims of the other live runs in this folder, and delete those of dead runs."""
    live = []
    for claim in folder.children():
        if claim.name.isdigit() and claim != own:
            if _is_alive(run := _read(claim) | _read(_heartbeat(claim))):
                live.append(run)
            else:
                _withdraw(claim)
    return live


def _withdraw(claim: Place) -> None:
    claim.remove()
    _heartbeat(claim).remove()


class Claim:
    """A context manager that announces this run, and `details`, in a file for as long as it is entered."""

    def __init__(self, folder: Place, **details: Any) -> None:
        self.folder, self._details, self._stop = folder, details, threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def _announce(self) -> None:
        self.file = self.folder / str(uuid.uuid4().int)
        run = {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        self.file.write_json(run | {"renewed": time.time()} | self._details)

    def _beat(self) -> None:
        _heartbeat(self.file).write_json({"renewed": time.time(), "working": True})

    def _renew(self) -> None:
        while not self._stop.wait(EXPIRES_SECONDS / 10):
            with suppress(OSError):  # a writer's `check` reports a lost claim where it matters
                self._beat()

    def __enter__(self) -> Self:
        self._announce()
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._renewer.join()
        _withdraw(self.file)


class Lease(Claim):
    """The claim of the one run that may write."""

    def _announce(self) -> None:
        holder = "a run that is starting"
        for attempt in range(ATTEMPTS):
            with suppress(FileNotFoundError):  # a run that wrote nothing has just removed the empty folder
                super()._announce()
                if not (others := live_claims(self.folder, self.file)):
                    return self._beat()
                _withdraw(self.file)
                holder = f"process {others[0]['pid']} on {others[0]['host']}"
                if any(other.get("working") for other in others):
                    break
            time.sleep(random.uniform(0, 0.02 * (attempt + 1)))  # runs that started together have both backed off
        raise Busy(f"The lake is in use by {holder}. Run again when it has finished.")

    def check(self) -> None:
        """Raise if the lease is lost. Call before each commit or deletion: a stalled run may be taken for dead."""
        if not self.file.exists():
            raise Busy("Another run has taken over the lake, so this one stops.")
