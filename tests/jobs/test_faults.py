import os
import random
import subprocess
import sys

import pytest

from slatewise.infra.schemas import TABLES
from tests.jobs.faults import after_writes, disk_full
from tests.jobs.test_releases import served


def whole_release(site):
    """What a consumer sees who reads every table at the live row's versions."""
    (live,) = [row for row in site.rows("published/releases") if row["status"] == "live"]
    assert {
        row["release"] for name in TABLES for row in site.rows(f"published/{name}", dict(live["versions"])[name])
    } == {live["release"]}
    return live["release"]


@pytest.mark.slow
def test_after_a_failed_write_in_each_job_a_reader_sees_one_whole_release(first_night, shop, tmp_path):
    site, chance = first_night.copy(tmp_path / "lake"), random.Random(0)
    for places in (
        ["clean/searches", "clean/clicks"],
        ["features/crowd", "features/lists"],
        ["checkpoint", "judged/"],
        ["/staged/"],
        ["published/slates", "published/user_profiles"],
    ):
        place = chance.choice(places)
        with after_writes(lambda where, place=place: place in where.removeprefix(str(site.lake)) and disk_full(where)):
            failed = site.run("nightly")
        assert (failed.code, whole_release(site)) == (1, first_night.status()["live"]) and "No space" in failed.err
    assert site.status()["needs_repair"]
    site.ok("ingest")
    assert served(site) == {first_night.status()["live"]}
    site.ok("nightly")
    assert served(site) == {whole_release(site)} == {shop.status()["live"]}
    assert sorted(map(str, site.rows("published/slates"))) == sorted(map(str, shop.rows("published/slates")))


@pytest.mark.slow
def test_a_night_killed_after_each_of_its_writes_is_finished_by_the_next_run(first_night, shop, tmp_path):
    site, kills = first_night.copy(tmp_path / "lake"), []
    for job in ("ingest", "featurize", "train", "score", "evaluate", "publish"):
        for count in range(1, 100):
            command = [
                sys.executable,
                "-m",
                "tests.jobs.faults",
                str(count),
                job,
                "--config",
                site.config,
                "--set",
                f"lake={site.lake}",
            ]
            done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
            assert whole_release(site) in (first_night.status()["live"], shop.status()["live"])
            if done.returncode != -9:
                assert done.returncode == 0, done.stderr
                break
            kills.append(done.stdout.strip())
    print(*kills, sep="\n")
    assert len(kills) >= 30 and served(site) == {shop.status()["live"]}


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small file system")
def test_a_night_that_fills_its_disk_is_finished_once_there_is_room(first_night, shop, tmp_path):
    (tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", tmp_path / "disk"], check=True)
    try:
        site = first_night.copy(tmp_path / "disk/lake")
        used = sum(-(-file.stat().st_size // 4096) * 4096 for file in site.files())
        for room in (20_000, 2_000_000, 12_000_000):
            subprocess.run(["mount", "-o", f"remount,size={used + room}", tmp_path / "disk"], check=True)
            assert (site.run("nightly").code, whole_release(site)) == (1, first_night.status()["live"])
        subprocess.run(["mount", "-o", "remount,size=1g", tmp_path / "disk"], check=True)
        site.ok("nightly")
        assert served(site) == {shop.status()["live"]}
    finally:
        subprocess.run(["umount", "--lazy", tmp_path / "disk"], check=True)
