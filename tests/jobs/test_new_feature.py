"""The steps of "How to add" in docs/architecture.md, on a copy of the code and a lake with a live release."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import slatewise
from slatewise.models import files
from tests.support import Site, read_lines, write_lines

EDITS = {
    "infra/search_columns.py": ("SEARCH_COLUMNS = (", 'SearchColumn("hurry", "number", in_requests=True),'),
    "features/ranking/featurizer.py": (
        "context.docs.place)\n        return {",
        '"hurry": np.nan_to_num(context.requests.columns["hurry"])[context.asked] / (1 + place),',
    ),
    "features/entities/recall.py": (
        "        clicked = np.bincount(concept, people > 0)\n        return {",
        '"id_length": np.log([len(entity) for entity in entities.ids]),',
    ),
}


@pytest.mark.slow
def test_a_lake_with_a_live_release_survives_a_new_column_and_new_features(first_night, tmp_path):
    code = shutil.copytree(Path(slatewise.__file__).parent, tmp_path / "code/slatewise")
    for file, (after, line) in EDITS.items():
        assert (code / file).read_text().count(after) == 1
        (code / file).write_text((code / file).read_text().replace(after, after + line))  # so they come first
    shutil.copytree(first_night.config.parent, tmp_path / "site", ignore=shutil.ignore_patterns("second"))
    site = Site(tmp_path / "site/slatewise.toml", tmp_path / "site/first")
    for file in site.config.parent.glob("logs/searches/date=*/*.json"):
        rows = read_lines(file)
        write_lines(file, [row | {"hurry": len(row["user_id"]) % 2} for row in rows] if "06-30" in str(file) else rows)
    requests = [
        {
            "request_id": n,
            "user_id": f"shopper-{n}",
            "time": "2026-06-29T12:00:00Z",
            "query": "bass",
            "results": ["d0", "d185", "d9"],
        }
        for n in range(20)
    ]
    write_lines(tmp_path / "asked.jsonl", requests)
    script = f"""
import pandas, slatewise, sys
project = slatewise.open({str(site.config)!r}, settings={{"lake": {str(site.lake)!r}}})
project.rerank_file("asked.jsonl", "rerank.jsonl")
project.recommend_file("asked.jsonl", "recommend.jsonl")
project.nightly()
asked = pandas.read_json("asked.jsonl", lines=True).assign(time="2026-07-01T00:00:00Z")
assert project.rerank(asked.assign(hurry=1)).scores.tolist() != project.rerank(asked).scores.tolist()
project.export("scorer", "scorer")
sys.path.insert(0, "scorer")
from kernel.scorer import Scorer
scorer = Scorer("scorer")
assert len(scorer.rerank("bass", ["d0", "d9"], "2026-07-01", hurry=1)) == 2 and scorer.recommend("bass")
"""
    environment = os.environ | {"PYTHONPATH": str(code.parent)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]

    for command in ("rerank", "recommend"):
        assert read_lines(tmp_path / f"{command}.jsonl") == first_night.ask(command, requests, tmp_path)
    metrics, models = site.metrics(), site.lake / "models" / site.status()["live"]
    assert metrics["date"] == "2026-06-30" and not metrics["warm_from"]
    assert metrics["ranking"]["against_live_release"]["scorer"] and metrics["entities"]["against_live_release"]
    assert json.loads((models / "recipe.json").read_text())["features"][0] == "hurry"
    assert files.load((models / "panel.safetensors").read_bytes()).config.names[0] == "id_length"
    searches = site.rows("clean/searches")
    assert {row["hurry"] for row in searches} == {None, 0, 1} and len({row["search_key"] for row in searches}) == len(
        searches
    )
