import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.ingest.test_ingest import searched, site_with

SCRIPT, ROOT = Path(__file__).with_name("two_processes.py"), Path(__file__).parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The package as its wheel installs it, outside the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def python(installed, folder, *arguments):
    environment = os.environ | {
        "PYTHONPATH": str(installed),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_WORKER_DIR": str(folder / "work"),
    }
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def run(installed, folder, master, mode="live"):
    return python(installed, folder, SCRIPT, folder / "table", master, mode)


@pytest.mark.slow
def test_on_separate_executors_unequal_shards_are_read_once_and_weights_stay_equal(installed, tmp_path):
    done = run(installed, tmp_path, "local-cluster[2,1,1024]")
    assert done.returncode == 0, done.stderr[-3000:]
    first, second = json.loads(done.stdout)
    assert first["code"].startswith(str(installed)) and first["folder"] != second["folder"]
    assert len(first["read"]) != len(second["read"])
    halves = [
        (each["read"][: len(each["read"]) // 2], each["read"][len(each["read"]) // 2 :]) for each in (first, second)
    ]
    assert [sorted(ours + theirs) for ours, theirs in zip(*halves, strict=True)] == [list(range(90))] * 2
    assert first["held"] == second["held"] and first["held"][0] != first["held"][-1]


@pytest.mark.slow
def test_a_dead_process_fails_the_job_instead_of_hanging_it(installed, tmp_path):
    done = run(installed, tmp_path, "local[2]", "die")
    assert done.returncode == 1 and "ChildFailedError" in done.stderr


def test_a_night_under_dynamic_allocation_stops_before_it_reads_anything(installed, tmp_path):
    site = site_with(tmp_path, searches=[searched("s", 0)])
    chosen = ["master=local-cluster[2,1,1024]", "dynamicAllocation.enabled=true"]
    options = [f"--set={option}" for option in ("train.processes=2", *(f"spark.{each}" for each in chosen))]
    done = python(installed, tmp_path, "-m", "slatewise", "nightly", *options)
    assert (done.returncode, site.lake.exists()) == (
        2,
        False,
    ) and "spark.dynamicAllocation.enabled=false" in done.stderr
