"""Each comparison side by side, in a process of its own: python -m benchmarks.speed LAKE [NAME...]

LAKE is a local lake after a full night. Run benchmarks/peers.sh once first.
"""

from __future__ import annotations

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from benchmarks import comparisons, pipeline, scoring
from benchmarks.comparisons import seconds

REPEATS = 3
ALL = {each.__name__: each for each in (*comparisons.ALL, *pipeline.ALL, *scoring.ALL)}


def compare(name: str, lake: Path) -> str:
    prepare = ALL[name]
    with tempfile.TemporaryDirectory() as scratch:
        ours, peer = prepare(lake, Path(scratch))
        times = [(seconds(ours), seconds(peer)) for _ in range(REPEATS)]
    ratios, peak = [theirs / own for own, theirs in times], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    own, theirs = map(median, zip(*times, strict=True))
    about = str(prepare.__doc__).splitlines()[0]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return f"{median(ratios):.2f}x ({spread}; {own:.2f} s and {theirs:.2f} s; {peak:.1f} GB)  {about}"


if __name__ == "__main__":
    for name in sys.argv[2:] or ALL:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(compare, name, Path(sys.argv[1]).resolve()).result(), flush=True)
