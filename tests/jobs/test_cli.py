import os
import subprocess
import sys
from pathlib import Path

from tests.ingest.test_ingest import searched, site_with
from tests.support import slatewise

ROOT = Path(__file__).parents[2]


def test_a_job_runs_under_plain_spark_submit(tmp_path):
    site, tools = site_with(tmp_path, searches=[searched("s", 0)]), Path(sys.executable).parent
    environment = os.environ | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        [tools / "spark-submit", ROOT / "jobs/ingest.py", "--config", site.config],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(site.rows("clean/searches")) == 1


def test_missing_java_is_one_message_and_leaves_no_lake(tmp_path):
    site = site_with(tmp_path, searches=[searched("s", 0)])
    environment = os.environ | {"JAVA_HOME": str(tmp_path), "SLATEWISE_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "slatewise", "nightly", "--config", site.config],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(done.stderr.splitlines()), site.lake.exists()) == (
        2,
        1,
        False,
    ) and "Java 25" in done.stderr


def test_status_and_show_answer_without_spark_or_torch(shop):
    code = "import sys; sys.modules.update(pyspark=None, torch=None); from slatewise.jobs.cli import main; main()"
    for command in (["status"], ["show", "query", "bass"]):
        done = subprocess.run(
            [sys.executable, "-c", code, *command, "--config", shop.config, "--set", f"lake={shop.lake}"],
            capture_output=True,
            text=True,
        )
        assert shop.status()["live"] in done.stdout, done.stderr


def test_doctor_says_when_the_clusters_spark_is_too_old(tmp_path, monkeypatch):
    (tmp_path / "jars").mkdir()
    (tmp_path / "jars/spark-core_2.12-3.5.1.jar").touch()
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    refused = slatewise("doctor")
    assert refused.code == 2 and "Spark 3.5.1" in refused.err and "too old: Slatewise needs Spark 4.2" in refused.err
