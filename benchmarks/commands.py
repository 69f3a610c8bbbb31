"""Every command as a whole process, beside the start of Spark: python -m benchmarks.commands DIR

DIR is a simulated shop after `benchmarks.night`, whose lake this changes; or a new folder, which gets a tiny shop.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import command, options, slatewise

STARTS = {
    "plain PySpark": "from pyspark.sql import SparkSession; SparkSession.builder.getOrCreate().range(1).count()",
    "our session": "from slatewise.infra import session; session.start().range(1).count()",
}
EXPORTS = ("redis", "opensearch", "scorer", "trec", "letor")


def first_night(work: Path, where: list[object], events: Path) -> None:
    slatewise("simulate", "--out", work, "--searches", 5_000)
    logged = {"enabled": "true", "dir": events, "compress": "false", "rolling.enabled": "false"}
    night = slatewise("nightly", *where, *(f"--set=spark.eventLog.{name}={value}" for name, value in logged.items()))
    jobs = sum(file.read_text().count('"Event":"SparkListenerJobStart"') for file in events.glob("local*"))
    commits = len(list((work / "lake").rglob("_delta_log/*.json")))
    print(f"nightly: {night.seconds:.1f} s, {jobs} Spark jobs, {commits} Delta commits")


def main(work: Path, scratch: Path) -> None:
    where = options(work / "slatewise.toml", work / "lake")
    if not (work / "lake").exists():
        first_night(work, where, scratch)
    request = {"user_id": "shopper-1", "time": "2026-07-01T09:00:00Z", "query": "bass", "results": ["d0", "d4", "d8"]}
    (scratch / "ten.jsonl").write_text("".join(json.dumps(request | {"request_id": n}) + "\n" for n in range(10)))
    files = [*where, "--input", scratch / "ten.jsonl", "--output", scratch / "answered.jsonl"]
    live = json.loads((work / "lake/features/plan.json").read_text())["release"]
    for name, code in STARTS.items():
        print(f"starting {name} and counting one row: {command(sys.executable, '-c', code).seconds:.1f} s")
    for name, arguments in {
        "--help": [],
        "init": [work / "logs/searches", "--config", scratch / "guessed.toml"],
        "doctor": where,
        "status": where,
        "show user shopper-1": where,
        "show query bass": where,
        "nightly": where,
        "rerank": files,
        "recommend": files,
        "validate": where,
        **{f"export {kind}": [*where, "--out", scratch / kind] for kind in EXPORTS},
        "rollback": [live, *where],
        "resume": where,
        "forget shopper-2": where,
    }.items():
        run = slatewise(*name.split(), *arguments)
        print(f"{name}: {run.seconds:.1f} s, {run.peak_gb:.1f} GB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
