"""The exported server under load on one core, with the load on another: latency, memory, and changes under way.

python -m benchmarks.server LAKE EXPORT [--other EXPORT] [--rate N]
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import click
import numpy as np
import psutil

from benchmarks.servers import Server, exported, free_port, redis_server, started
from slatewise.infra.delta import Table
from slatewise.infra.store import Place

RESULTS = 50


class Traffic:
    """Searches by a lake's own users, for their own words, with 50 of its documents each."""

    def __init__(self, lake: Path) -> None:
        published, self.random = Place(str(lake)) / "published", np.random.default_rng(0)
        self.docs = [row["doc_id"] for row in islice(Table(published / "document_vectors").scan(), 20_000)]
        self.users = list(islice(Table(published / "user_profiles").scan(columns=["user_id", "top_terms"]), 5000))

    def search(self) -> dict:
        user, at = self.users[self.random.integers(len(self.users))], self.random.integers(len(self.docs) - RESULTS)
        return {
            "user_id": user["user_id"],
            "query": " ".join(user["top_terms"][:2]),
            "results": self.docs[at : at + RESULTS],
        }

    def event(self, number: int) -> dict:
        """A search with one click, by one of a hundred thousand people."""
        search = self.search() | {"user_id": f"visitor {self.random.integers(100_000)}", "search_id": f"s{number}"}
        return search | {"time": time.time(), "clicks": [search["results"][number % 10]]}


async def _load(port: int, bodies: list[bytes], due: np.ndarray, going: Callable[[], bool]) -> tuple[list, Counter]:
    """Send each request when it is due, whether or not earlier ones have been answered, and time it from then."""
    idle = [await asyncio.open_connection("127.0.0.1", port) for _ in range(8)]
    seconds, outcomes, tasks, start = [], Counter[str](), [], time.perf_counter()

    async def send(body: bytes, since: float) -> None:
        try:
            reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"POST /rerank HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            answer = json.loads(await reader.readexactly(int(re.findall(r"content-length: (\d+)", head)[0])))
            idle.append((reader, writer))
            outcome = answer.get("fallback") or answer.get("release", "ok") if " 200 " in head else "FAILED"
        except OSError, EOFError:
            outcome = "FAILED"
        outcomes[outcome] += 1
        seconds.append(time.perf_counter() - since)

    for at, offset in enumerate(due.tolist()):
        if not going():
            break
        await asyncio.sleep(start + offset - time.perf_counter())
        tasks.append(asyncio.create_task(send(bodies[at % len(bodies)], start + offset)))
    await asyncio.gather(*tasks)
    return seconds, outcomes


def load(
    label: str, server: Server, bodies: list[bytes], gaps: np.ndarray, going: Callable[[], bool] = lambda: True
) -> None:
    os.sched_setaffinity(server.process.pid, {0})
    seconds, outcomes = asyncio.run(_load(server.port, bodies, gaps.cumsum(), going))
    median, high = 1000 * np.quantile(seconds, [0.5, 0.99])
    print(f"{label:<34} median {median:5.1f} ms, 99th percentile {high:5.1f} ms  {dict(outcomes)}", flush=True)


def changes(server: Server, folder: Path, exports: list[Path], port: int, redis: Callable[[], None]) -> None:
    """Change the release, change it back, and then kill Redis and start it again."""
    for export in exports:
        time.sleep(3)
        (folder / "scorer.json").unlink()
        for file in sorted(
            (file for file in export.iterdir() if file.is_file()), key=lambda file: file.suffix == ".json"
        ):
            shutil.copy(file, folder / "partial").replace(folder / file.name)
        while server.ok("/health")["release"] != json.loads((export / "scorer.json").read_text())["release"]:
            time.sleep(0.2)
    redis()
    time.sleep(3)
    with redis_server(port, folder):
        time.sleep(5)
        assert server.ok("/health")["redis"]


@click.command(help=__doc__)
@click.argument("lake", type=Path)
@click.argument("export", type=Path)
@click.option("--other", type=Path, help="An export of another release, to change to and back from.")
@click.option("--rate", default=300, show_default=True, help="Lists a second.")
@click.option("--seconds", default=20, show_default=True)
@click.option("--events", default=1_000_000, show_default=True)
def main(lake: Path, export: Path, other: Path | None, rate: int, seconds: int, events: int) -> None:
    traffic, count = Traffic(lake), rate * seconds
    bodies = [json.dumps(traffic.search()).encode() for _ in range(2000)]
    arrivals = {"even": np.full(count, 1 / rate), "random": traffic.random.exponential(1 / rate, count)}
    os.sched_setaffinity(0, {1})
    for name, command, folder in (
        ("empty handler", [sys.executable, "-m", "benchmarks.empty_server"], None),
        ("server", exported(), export),
    ):
        with started(command, cwd=folder) as server:
            for kind, gaps in arrivals.items():
                load(f"{name}, {kind} arrivals", server, bodies, gaps)
    with started(exported(), cwd=export) as server:
        os.sched_setaffinity(server.process.pid, {0})
        start = time.perf_counter()
        for first in range(0, events, 1000):
            server.ok("/events", [traffic.event(number) for number in range(first, first + 1000)])
            if (first + 1000) % (events // 5) == 0:
                memory = psutil.Process(server.process.pid).memory_info().rss
                print(f"after {first + 1000:,} events and {time.perf_counter() - start:.0f} s: {memory / 1e6:.0f} MB")
    if other:
        with tempfile.TemporaryDirectory() as scratch, redis_server(port := free_port(), Path(scratch)) as redis:
            folder = shutil.copytree(export, Path(scratch, "scorer"))
            with (
                started(exported("--redis", f"redis://127.0.0.1:{port}"), cwd=folder) as server,
                ThreadPoolExecutor() as pool,
            ):
                server.ok("/events", [traffic.event(number) for number in range(5000)])
                load("with Redis, even arrivals", server, bodies, arrivals["even"])
                changing = pool.submit(changes, server, folder, [other, export], port, redis.kill)
                load("through the changes", server, bodies, np.full(600 * rate, 1 / rate), lambda: not changing.done())
                changing.result()


if __name__ == "__main__":
    main()
