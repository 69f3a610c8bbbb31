"""Slatewise deletes only what it wrote, and nothing that is still being read."""

import subprocess
import sys

import fsspec
import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileSystem
from pyspark.sql import functions as F

from slatewise.infra import outputs, session, settings
from slatewise.infra.delta import Table
from slatewise.infra.errors import BadInput
from slatewise.infra.store import Place
from slatewise.ingest.files import discover
from slatewise.jobs.context import Context
from tests.ingest.test_ingest import searched, site_with, table
from tests.support import slatewise, write_lines

THEIRS = [
    "models/churn/model.pkl",
    "reports/q3.pdf",
    "staged/notes.txt",
    "features/mine.csv",
    "features/lists/README.md",
    "features/checkpoints/theirs.ckpt",
    "events/README.md",
    "published/slates/copy/part-00000-5f0c8b1e-0000-4000-8000-000000000000-c000.snappy.parquet",
]


def plant(lake):
    for name in THEIRS:
        write_lines(lake / name, ["theirs"])


@pytest.mark.parametrize("command", ["nightly", "ingest", "validate", "rollback"])
def test_a_folder_that_is_not_empty_and_not_a_lake_is_refused(tmp_path, command):
    site = site_with(tmp_path, searches=[searched("s", 0)])
    plant(site.lake)
    before, refused = site.files(), site.run(command)
    assert (refused.code, site.files()) == (2, before) and "not a Slatewise lake" in refused.err


def test_another_programs_lake_json_is_refused(tmp_path):
    site = site_with(tmp_path, searches=[searched("s", 0)])
    write_lines(site.lake / "lake.json", [{"name": "Erie"}])
    assert "was not written by Slatewise" in site.run("nightly").err


def test_what_others_put_into_a_lake_outlives_a_night_and_forget(own_shop, spark):
    plant(own_shop.lake)
    theirs = Table(Place(str(own_shop.lake / "clean/theirs")))
    for _ in range(2):
        theirs.write(spark.range(3))
    own_shop.ok("nightly")
    own_shop.ok("forget", "shopper-3")
    assert all((own_shop.lake / name).exists() for name in THEIRS) and len(own_shop.rows("clean/theirs", 0)) == 3


def test_an_output_replaces_an_earlier_output_and_nothing_else(spark, tmp_path):
    def attempt(name):
        try:
            return outputs.checked(Place(str(tmp_path / name)), "/input")
        except BadInput:
            return None

    orders = spark.range(3).select(F.col("id").cast("string").alias("order_id"))
    answers = orders.select(*(F.col("order_id").alias(name) for name in (*outputs.RANKED, "file", "line")))
    orders.write.parquet(str(tmp_path / "orders.parquet"))
    orders.write.csv(str(tmp_path / "orders.csv"), header=True)
    Table(Place(str(tmp_path / "orders"))).write(orders)
    pd.DataFrame({"id": [1]}).to_parquet(tmp_path / "one file.parquet")
    write_lines(tmp_path / "searches.jsonl", [searched("s", 0)])
    write_lines(tmp_path / "folder.jsonl/inner", [])
    (tmp_path / "notes").write_text("mine")
    assert not any(attempt(theirs.name) for theirs in tmp_path.iterdir())
    for name in ("out.parquet", "out.csv", "out.jsonl", "out"):
        for _ in range(2):
            outputs.write(answers, 3, outputs.RANKED, attempt(name))
    (tmp_path / "out.parquet/README.md").write_text("mine")
    assert not attempt("out.parquet")


def test_simulate_does_not_replace_logs_that_were_added_to_a_simulation(spark, tmp_path):
    assert slatewise("simulate", "--out", tmp_path, "--searches", 20).code == 0
    assert slatewise("simulate", "--out", tmp_path, "--searches", 20).code == 0
    real = write_lines(tmp_path / "logs/searches/real.jsonl", [searched("s", 0)])
    assert slatewise("simulate", "--out", tmp_path, "--searches", 20).code == 2 and real.exists()


@pytest.mark.parametrize(
    "lake",
    [
        "hdfs://127.0.0.1:8020/x",
        "hdfs:/x",
        "dbfs:/x",
        "gs://bucket/x",
        "abfss://c@a/x",
        "s3:/bucket",
        "s3a:///x",
        "file://host/x",
    ],
)
def test_a_lake_that_cannot_be_kept_safe_is_refused_at_the_start(tmp_path, monkeypatch, lake):
    monkeypatch.chdir(tmp_path)
    site = site_with(tmp_path, searches=[searched("s", 0)])
    typed = slatewise("nightly", "--set", f"lake={lake}")
    site.config.write_text(site.config.read_text().replace('"lake"', f'"{lake}"'))
    assert [typed.code, slatewise("nightly").code] == [2, 2] and lake in typed.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["searches", "slatewise.toml"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("file:/x/lake", "/x/lake"),
        ("file:///x//lake/", "/x/lake"),
        ("file://localhost/x", "/x"),
        ("file://./lake", "/base/lake"),
        ("S3://bucket//a/../lake/", "s3://bucket/lake"),
        ("logs/10:00.csv", "/base/logs/10:00.csv"),
    ],
)
def test_a_place_has_one_spelling(written, meant):
    assert settings.located(written, "/base") == meant


def test_an_inputs_url_keeps_its_host_where_the_file_system_lists_paths_without_it(tmp_path):
    class Hosted(LocalFileSystem):
        """As fsspec's HDFS."""

        protocol = "hosted"

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("hosted://name:8020"))

    fsspec.register_implementation("hosted", Hosted)
    write_lines(tmp_path / "a.jsonl", [1])
    assert list(discover(Place(f"hosted://name:8020{tmp_path}"))) == [f"hosted://name:8020{tmp_path}/a.jsonl"]


def test_a_vacuum_that_cannot_see_every_live_file_deletes_nothing(spark, tmp_path):
    stored = Table(Place(str(tmp_path)))
    for _ in range(2):
        stored.write(spark.range(4).repartition(2))
    stored.files()[0].remove()
    before = stored.place.contents()
    with pytest.raises(FileNotFoundError, match="nothing in it has been deleted"):
        stored.vacuum()
    assert stored.place.contents() == before


def test_rows_that_another_writer_marked_as_deleted_are_not_read_and_the_marks_survive_a_vacuum(spark, tmp_path):
    theirs, stored = spark.newSession(), Table(Place(str(tmp_path)))
    theirs.conf.set("spark.databricks.delta.delete.deletionVectors.persistent", "true")
    theirs.range(9).coalesce(1).write.format("delta").option("delta.enableDeletionVectors", "true").save(str(tmp_path))
    theirs.sql(f"DELETE FROM delta.`{tmp_path}` WHERE id < 4")
    stored.vacuum()
    assert list(tmp_path.glob("deletion_vector_*")) and stored.read(spark).count() == 5


def test_a_running_sessions_settings_neither_reach_the_lake_nor_change(spark, tmp_path):
    site = site_with(tmp_path, searches=[searched(name, n) for n, name in enumerate("abc")])
    theirs = {
        f"{session.TABLE_DEFAULTS}enableDeletionVectors": "true",
        f"{session.TABLE_DEFAULTS}columnMapping.mode": "name",
        "spark.databricks.delta.delete.deletionVectors.persistent": "true",
        "spark.sql.sources.partitionOverwriteMode": "dynamic",
        "spark.sql.session.timeZone": "Asia/Tokyo",
    }
    try:
        for name, value in theirs.items():
            spark.conf.set(name, value)
        write_lines(tmp_path / "searches/2.jsonl", [searched("d", 86_400, "gone"), searched("e", 5)])
        site.ok("ingest")
        write_lines(tmp_path / "searches/1.jsonl", [searched("a", 0), searched("c", 2)])
        site.ok("ingest")
        site.ok("forget", "gone")
        assert {name: spark.conf.get(name) for name in theirs} == theirs
    finally:
        session._with_required(spark)
    assert table(site, "searches", "search_id") == [("a",), ("c",), ("e",)]
    assert sum(row["rows"] for row in site.rows("events")) == 3 and not list(site.lake.rglob("deletion_vector*"))


def test_a_clusters_own_extensions_are_kept():
    code = """
from slatewise.infra import session
from slatewise.infra.settings import Settings
chosen = Settings(lake="unused", logs=[{"format": "clicks", "path": "unused"}], spark={"sql.extensions": "their.Own"})
print(session.start(chosen).conf.get("spark.sql.extensions"))
"""
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert said.strip() == f"their.Own,{session.DELTA_EXTENSION}"


def test_a_night_deletes_nothing_that_a_running_command_reads(own_shop):
    run = Context(settings.load(own_shop.config, {"lake": own_shop.lake}))
    with run.reading():
        opened, count = run.read("clean/searches"), len(own_shop.rows("clean/searches"))
        files = run.lake.table("clean/searches").files()
        with run.lake.writing():
            run.lake.table("clean/searches").write(opened, partition=["day"])
        own_shop.ok("nightly")
        assert opened.count() == count and "is reading the lake" in own_shop.run("forget", "shopper-1").err
    own_shop.ok("nightly")
    assert not any(file.exists() for file in files)
