"""Running a command as a user would, with its time and the peak memory of all its processes."""

from __future__ import annotations

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil


@dataclass
class Run:
    seconds: float
    peak_gb: float  # the driver, the JVM and the Python workers together
    driver_gb: float
    code: int


def _resident(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        if process.exe().endswith("/java") and process.exe() == psutil.Process(process.ppid()).exe():
            return 0  # the JVM is starting a program, which shares its memory until then
        memory = process.memory_info()
        return memory.rss - getattr(memory, "shared", 0)
    return 0


def command(*arguments: object, allowed: tuple[int, ...] = (0,)) -> Run:
    started, peak, driver = time.perf_counter(), 0, 0
    process = psutil.Popen(list(map(str, arguments)), stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error):
            own = _resident(process)
            peak, driver = (max(peak, own + sum(map(_resident, process.children(recursive=True)))), max(driver, own))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.5)
    if process.returncode not in allowed:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return Run(time.perf_counter() - started, peak / 1e9, driver / 1e9, process.returncode)


def slatewise(*arguments: object, allowed: tuple[int, ...] = (0,)) -> Run:
    return command(sys.executable, "-m", "slatewise", *arguments, allowed=allowed)


def options(config: Path, lake: Path) -> list[object]:
    return ["--config", config, "--set", f"lake={lake}"]


def difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Return the mean of paired differences, with its 95% interval."""
    mean, reach = np.mean(ours - theirs), 1.96 * np.std(ours - theirs, ddof=1) / len(ours) ** 0.5
    return f"{mean:+.4f} [{mean - reach:+.4f}, {mean + reach:+.4f}]"
