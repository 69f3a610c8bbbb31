"""Every command on a tiny shop, as a whole process, beside the start of Spark: python -m benchmarks.small DIR"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from benchmarks.measure import command, options, slatewise

STARTS = {
    "plain PySpark": "from pyspark.sql import SparkSession; SparkSession.builder.getOrCreate().range(1).count()",
    "our session": "from infra import session; session.start().range(1).count()",
}

if __name__ == "__main__":
    work = Path(sys.argv[1]).resolve()
    slatewise("simulate", "--out", work, "--searches", 5_000)
    where, events = options(work / "slatewise.toml", work / "lake"), work / "spark-events"
    events.mkdir()
    logged = {"enabled": "true", "dir": events, "compress": "false", "rolling.enabled": "false"}
    night = slatewise("nightly", *where, *(f"--set=spark.eventLog.{name}={value}" for name, value in logged.items()))
    jobs = sum(file.read_text().count('"Event":"SparkListenerJobStart"') for file in events.glob("local*"))
    commits = len(list((work / "lake").rglob("_delta_log/*.json")))
    print(f"nightly: {night.seconds:.1f} s, {jobs} Spark jobs, {commits} Delta commits")
    request = {"user_id": "shopper-1", "time": "2026-07-01T09:00:00Z", "query": "bass", "results": ["d0", "d4", "d8"]}
    (work / "ten.jsonl").write_text("".join(json.dumps(request | {"request_id": n}) + "\n" for n in range(10)))
    files = ["--input", work / "ten.jsonl", "--output", work / "answered.jsonl"]
    for name, code in STARTS.items():
        print(f"starting {name} and counting one row: {command(sys.executable, '-c', code).seconds:.1f} s")
    for name, arguments in {
        "--help": [],
        "status": where,
        "show user shopper-1": where,
        "show query bass": where,
        "rerank": [*where, *files],
        "recommend": [*where, *files],
        "validate": where,
        "nightly": where,
    }.items():
        print(f"{name}: {slatewise(*name.split(), *arguments).seconds:.1f} s", flush=True)
