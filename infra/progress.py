"""The progress of long steps, on standard error: a bar in a terminal, and a line now and then in a log file."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator

from tqdm import tqdm

QUIET_SECONDS = 30
_last_line = time.monotonic()


def say(message: str) -> None:
    """Print a progress message to standard error."""
    global _last_line
    _last_line = time.monotonic()
    print(message, file=sys.stderr, flush=True)


def shown[Item](items: Iterable[Item], label: str, unit: str) -> Iterator[Item]:
    """Yield the items, showing how many are done. A log gets a line once it has had none for `QUIET_SECONDS`."""
    if sys.stderr.isatty():
        yield from tqdm(items, label, leave=False, unit=f" {unit}")
        return
    for done, item in enumerate(items):
        if done and time.monotonic() - _last_line > QUIET_SECONDS:
            say(f"{label}: {done:,} {unit} done")
        yield item
