"""A night by spark-submit on the standalone cluster and S3, losing an executor twice. Run by test_cluster.py."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import s3fs

shop, out = map(Path, sys.argv[1:])
endpoint, s3 = os.environ["S3_ENDPOINT"], s3fs.S3FileSystem(endpoint_url=os.environ["S3_ENDPOINT"])
s3.put(str(shop / "logs"), "slatewise/logs", recursive=True)
settings = (
    (shop / "slatewise.toml")
    .read_text()
    .replace('"logs/', '"s3a://slatewise/logs/')
    .replace('"lake"', '"s3a://slatewise/lake"')
)
settings = settings.replace('path = "', f'path = "{shop}/').replace(f"{shop}/s3a", "s3a")
(out / "slatewise.toml").write_text(f'{settings}\n[storage]\nendpoint = "{endpoint}"\nregion = "us-east-1"\n')


def kill_an_executor():
    for process in psutil.Process(os.getppid()).children(recursive=True):
        with suppress(psutil.Error):
            if "org.apache.spark.executor.CoarseGrainedExecutorBackend" in process.cmdline():
                return process.kill() or True
    return False


script, killed = Path(__file__).parents[2] / "jobs/nightly.py", []
command = [
    "spark-submit",
    "--master",
    os.environ["CLUSTER_URL"],
    "--driver-memory",
    "2g",
    "--executor-memory",
    "2g",
    script,
    "--config",
    out / "slatewise.toml",
    "--set",
    "train.processes=2",
    "--date",
    "2026-06-29",
]
with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as night:
    for line in night.stdout:
        print(line, end="", flush=True)
        if line.startswith(("featurize: full", "score: 2")):
            time.sleep(5)
            killed.append(kill_an_executor())
s3.get("slatewise/lake", str(out / "lake"), recursive=True)
(out / "outcome.json").write_text(json.dumps({"code": night.returncode, "killed": killed}))
