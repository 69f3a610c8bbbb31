"""The Seq2Slate experiment on made-up files the size of MSLR-Web30k: python -m benchmarks.letor DIR"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

from benchmarks.measure import slatewise

QUERIES = {"train": 18_919, "valid": 6_306, "test": 6_306}
FEATURES, DOCUMENTS, DISTINCT = 136, 120, 20_000


def write(file: Path, queries: int, random: np.random.Generator) -> Path:
    values = random.integers(100, size=(DISTINCT, FEATURES))
    lines = [" ".join(f"{at}:{value}" for at, value in enumerate(row, 1)) for row in values.tolist()]
    with file.open("w") as out:
        for query in range(queries):
            rows = random.integers(DISTINCT, size=random.integers(2, 2 * DOCUMENTS))
            grades = np.clip((values[rows, 0] + random.normal(0, 30, len(rows)) - 30) // 25, 0, 4).astype(int)
            out.writelines(f"{grade} qid:{query} {lines[row]}\n" for grade, row in zip(grades, rows, strict=True))
    return file


if __name__ == "__main__":
    folder, random = Path(sys.argv[1]), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    files = [f"--{name}={write(folder / f'{name}.txt', count, random)}" for name, count in QUERIES.items()]
    run = slatewise("experiment", "seq2slate", *files, "--clicks=diverse", "--variant=seq2slate", "--seeds=1")
    print(f"{run.seconds:.0f} s, peak {run.peak_gb:.1f} GB")
