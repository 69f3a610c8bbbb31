"""Starting the exported server and a Redis on the loopback address, and talking to them."""

from __future__ import annotations

import json
import re
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def redis_server(port: int, folder: Path) -> Iterator[subprocess.Popen]:
    """Run a Redis that stores nothing on disk, and kill it at the end."""
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout or () if "Ready to accept" in line)
            yield process
        finally:
            process.kill()


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    def __post_init__(self) -> None:
        self._connection = HTTPConnection("127.0.0.1", self.port)

    def call(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        """Return the status and the answer. A body that is not bytes is sent as JSON."""
        content = body if body is None or isinstance(body, bytes) else json.dumps(body, default=str).encode()
        self._connection.request("GET" if body is None else "POST", path, content, headers)
        answer = self._connection.getresponse()
        text = answer.read().decode()
        return answer.status, json.loads(text) if "json" in answer.headers["content-type"] else text

    def ok(self, path: str, body: Any = None) -> Any:
        status, answer = self.call(path, body)
        assert status == 200, answer
        return answer

    def metric(self, name: str) -> float:
        """Return the sum of the metrics whose names and labels begin like this."""
        return sum(float(line.split()[-1]) for line in self.ok("/metrics").splitlines() if line.startswith(name))


@contextmanager
def started(command: Sequence[object], **options: Any) -> Iterator[Server]:
    """Run a command that serves on a port of the system's choice, until the block ends."""
    with subprocess.Popen([*map(str, command), "--port", "0"], stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            said = ""
            while process.stderr and not (listening := re.search(r"Listening on http://.*:(\d+)", said)):
                said += (line := process.stderr.readline())
                assert line, said
            assert listening
            yield Server(process, int(listening[1]))
        finally:
            process.terminate()


def exported(*options: object) -> list[object]:
    """Return the command of the exported server, to be run in its folder."""
    return [sys.executable, "-m", "kernel.server", *options]
