import math
import os
import subprocess
import sys

from slatewise.infra import session
from slatewise.infra.settings import Settings


def test_a_lake_that_has_outgrown_its_logs_is_not_planned_for_as_tiny(tmp_path):
    (tmp_path / "log.jsonl").write_text("{}")
    settings = Settings(lake=str(tmp_path / "lake"), logs=[{"format": "clicks", "path": str(tmp_path / "*.jsonl")}])
    assert session._size(settings) == 2
    (tmp_path / "lake/events").mkdir(parents=True)
    with (tmp_path / "lake/events/part").open("wb") as file:
        file.truncate(session.SMALL_BYTES)
    assert session._size(settings) >= session.SMALL_BYTES
    assert session._size(settings.model_copy(update={"lake": "s3a://bucket/lake"})) == math.inf


def test_spark_starts_in_silence_with_a_class_archive_that_java_cannot_use(tmp_path):
    (tmp_path / "jars").symlink_to(session.jars.cache() / "jars")
    code = """
from slatewise.infra import java, session
java.class_archive().parent.mkdir()
java.class_archive().write_bytes(b"from another Java" * 1000)
print(session.start().range(3).count())
"""
    session.java.find()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_GATEWAY")}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment | {"SLATEWISE_CACHE": str(tmp_path)}, capture_output=True
    )
    assert done.stdout == b"3\n", done.stderr
