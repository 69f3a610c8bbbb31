import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import mean

import pytest

from tests.support import Site

ROOT = Path(__file__).parents[2]


def next_day(site, shop, folder):
    """Mean reciprocal rank on the day after the release."""
    clicked = {row["search_id"]: row["doc_id"] for row in shop.rows("clean/clicks") if row["doc_id"]}
    later = [row for row in shop.rows("clean/searches") if row["time"].day == 30 and row["search_id"] in clicked]
    found = site.ask("rerank", [row | {"request_id": row["search_id"]} for row in later], folder)
    return mean(1 / (1 + row["doc_ids"].index(clicked[row["request_id"]])) for row in found)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")
def test_a_night_on_a_standalone_cluster_and_s3_survives_lost_executors_and_matches_local_mode(
    first_night, shop, tmp_path
):
    night = [sys.executable, Path(__file__).with_name("cluster_night.py"), first_night.config.parent, tmp_path]
    subprocess.run([ROOT / "infra/deploy/local_cluster.sh", *night], check=True, timeout=1800)
    assert json.loads((tmp_path / "outcome.json").read_text()) == {"code": 0, "killed": [True, True]}
    site = Site(first_night.config, tmp_path / "lake")
    ours, local = site.metrics(), first_night.metrics()
    assert ours["ranking"]["systems"]["logged"] == local["ranking"]["systems"]["logged"]
    assert ours["training"]["ranker"]["curve"][0]["examples"] == local["training"]["ranker"]["curve"][0]["examples"]
    assert next_day(site, shop, tmp_path) == pytest.approx(next_day(first_night, shop, tmp_path), abs=0.015)
    states = [
        {row["user_id"]: row["state"] for row in each.rows("published/user_profiles")} for each in (site, first_night)
    ]
    assert states[0] == states[1]
    assert not any(b"local-only-secret" in file.read_bytes() for file in site.files())
