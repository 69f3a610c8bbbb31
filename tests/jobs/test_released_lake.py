"""A lake that a released version wrote, opened by this one."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from slatewise.infra.delta import Table
from slatewise.infra.record_batches import from_bytes, wrap
from slatewise.infra.store import Place
from slatewise.ingest.forgotten import Forgotten
from tests.ingest.test_ingest import LOG, searched, site_with, table, tangled
from tests.jobs.test_forget import traces
from tests.jobs.test_releases import served
from tests.support import Site, read_lines, write_lines

ROOT, FORMAT_2 = Path(__file__).parents[2], "3b91999"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Runs a command of the released version, installed with its own pinned packages."""
    folder, uv = (
        tmp_path_factory.mktemp("released"),
        shutil.which("uv", path=f"{ROOT}/.venv-uv/bin:{os.environ['PATH']}"),
    )
    source = subprocess.run(["git", "archive", FORMAT_2], cwd=ROOT, capture_output=True)
    if source.returncode or not uv:
        pytest.skip("needs the git history, and uv")
    subprocess.run(["tar", "-x"], input=source.stdout, cwd=folder, check=True)
    subprocess.run([uv, "venv", "-q", "--python", ">=3.11,<3.13", "env"], cwd=folder, check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "--python", "env", "-r", "requirements.txt", "."], cwd=folder, check=True
    )
    ours = ("PYSPARK_PYTHON", "PYTHONPATH", "SPARK_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    environment["PATH"] = f"{folder}/env/bin:{environment['PATH']}"
    environment["SLATEWISE_CACHE"] = str(folder / "cache")  # for its own Java, which is older
    subprocess.run(
        [folder / "env/bin/slatewise", "doctor", "--install"], env=environment, cwd=folder / "env", check=True
    )

    def run(site, *arguments):
        command = [folder / "env/bin/slatewise", *arguments, *["--config", site.config] * (arguments[0] != "simulate")]
        # Not in this checkout, whose folders have the names of that version's packages.
        subprocess.run(list(map(str, command)), env=environment, cwd=site.config.parent, check=True)

    return run


def test_the_keys_that_format_2_stored_are_still_made_from_the_same_rows(spark, tmp_path):
    site = site_with(tmp_path, searches=[searched("s", 0, "é", "hat", variant="b", entities=["e"], clicks=["a"])])
    site.ok("ingest")
    assert [from_bytes(row["payload"])["key"].to_pylist() for row in site.rows("events")] == [[-2759486786031104482]]
    assert table(site, "searches", "search_key") == [(-2691701029743152546,)]


def test_a_lake_laid_out_as_format_2_is_migrated(spark, tmp_path):
    """A quick stand-in for the tests below, which install the released version."""
    site = site_with(tmp_path, searches=[*(searched(f"s{n}", n) for n in range(40)), searched("bad", 0, time="never")])
    site.ok("ingest")
    before, rows = [table(site, name) for name in ("searches", "rejected")], site.rows("events")
    for row in rows:
        row |= wrap(from_bytes(row["payload"]).drop(["origin"])) | ({"day": None} if row["kind"] == "rejected" else {})
    events = Table(Place(str(site.lake / "events")))
    events.write(spark.createDataFrame(rows, events.read(spark).schema), partition=["day"])
    ledger = json.loads((site.lake / "state/ledger.json").read_text())
    for stats in ledger["files"].values():
        stats |= {
            "fingerprint": f"{stats.pop('content')} {stats.pop('settings')}",
            "position_zero": not stats.pop("positions"),
        }
    write_lines(site.lake / "state/ledger.json", [ledger | {"settings": ""}])
    write_lines(site.lake / "lake.json", [{"format": 2}])
    (tmp_path / "searches/1.jsonl").unlink()
    site.ok("ingest")
    assert [table(site, name) for name in ("searches", "rejected")] == before
    assert all(row["day"] and "origin" in from_bytes(row["payload"]).column_names for row in site.rows("events"))


@pytest.mark.slow
def test_the_history_of_a_format_2_lake_opens_whole(released, spark, tmp_path):
    site = tangled(tmp_path)
    rows = [searched(f"kept {n}", n) for n in range(60)]
    bad = [searched("bad", 0, who, time="never") for who in ("josé", "bob")]
    write_lines(tmp_path / "searches/2.jsonl", rows[:40])
    deleted = write_lines(tmp_path / "searches/3.jsonl", rows[40:] + bad)
    released(site, "ingest")
    write_lines(
        site.lake / "state/forgotten.json", [vars(gone := Forgotten().adding(["josé"])) | {"hashes": [*gone.hashes]}]
    )
    columns = {name: list(site.rows(f"clean/{name}")[0]) for name in ("searches", "clicks")}  # later ones are added
    before = [table(site, name, *columns[name]) for name in columns]
    (tmp_path / "clicks/1.jsonl").rename(tmp_path / "clicks/renamed.jsonl")
    write_lines(tmp_path / "searches/2.jsonl", rows[39:40])  # so only the lake holds the others
    deleted.unlink()
    site.ok("ingest")
    assert [table(site, name, *columns[name]) for name in columns] == before
    assert [json.loads(row)["user_id"] for (row,) in table(site, "rejected", "row")] == ["bob"] and not traces(
        site, "jos"
    )
    assert json.loads((site.lake / "lake.json").read_text()) == {"format": 3}
    site.ok("ingest", "--set", "timezone=Asia/Tokyo")
    assert [len(table(site, name)) for name in ("searches", "clicks")] == list(map(len, before))


def test_a_format_1_lake_is_told_which_version_opens_it(tmp_path):
    site = Site.of(tmp_path, LOG.format("searches"))
    write_lines(site.lake / "lake.json", [{"format": 1}])
    assert "once with version 0.2.1" in site.run("ingest").err


@pytest.mark.slow
def test_the_releases_of_a_format_2_lake_serve_as_before_and_a_night_follows_them(released, spark, tmp_path):
    site = Site(tmp_path / "slatewise.toml", tmp_path / "lake")
    released(site, "simulate", "--out", tmp_path, "--searches", 9_000, "--days", 6)
    for day in (28, 29):
        released(site, "nightly", "--date", f"2026-06-{day}")
    released(site, "evaluate", "--compare", "--set", "train.epochs=1")
    live, older = (release["release"] for release in site.status()["releases"])
    asked = [row | {"request_id": row["search_id"]} for row in site.rows("clean/searches") if row["time"].day == 29]
    before, file = {}, write_lines(tmp_path / "asked.jsonl", asked[:300])
    for command in ("rerank", "recommend"):
        released(site, command, "--input", file, "--output", tmp_path / f"{command}.jsonl")
        before[command] = read_lines(tmp_path / f"{command}.jsonl")

    def serves_as_before():
        return all(
            [row[ids] for row in site.ask(command, asked[:300], tmp_path)] == [row[ids] for row in before[command]]
            for command, ids in (("rerank", "doc_ids"), ("recommend", "entity_ids"))
        )

    assert serves_as_before()
    released(site, "rerank", "--input", file, "--output", tmp_path / "sltb.jsonl", "--ranker", "sltb")
    orders = (site.ask("rerank", asked[:300], tmp_path, "--ranker", "sltb"), read_lines(tmp_path / "sltb.jsonl"))
    assert [row["doc_ids"] for row in orders[0]] == [row["doc_ids"] for row in orders[1]]
    for kind in ("redis", "opensearch", "trec", "letor", "scorer"):
        site.ok("export", kind, "--out", tmp_path / kind)
    site.ok("ingest", "--date", "2026-06-29")
    assert serves_as_before()
    site.ok("nightly")
    assert site.status()["live"].startswith("2026-06-30")
    site.ok("rollback", older)
    assert served(site) == {older}
    site.ok("rollback", live)
    assert served(site) == {live}
