import json

import numpy as np
import pytest

from tests.support import Site, example, write_lines

ENGINE, team_draft = list("abcdef"), example("interleave")["team_draft"]


def test_each_team_drafts_its_best_that_is_left_in_an_order_that_the_seed_decides():
    drafts = [team_draft(ENGINE, ENGINE[::-1], str(seed)) for seed in range(200)]
    assert all(sorted(shown) == ENGINE and ours == list("fed") for shown, ours in drafts)
    assert 80 < sum(shown[0] == "f" for shown, _ in drafts) < 120 and team_draft(ENGINE, ENGINE[::-1], "0") == drafts[0]


@pytest.mark.parametrize("is_better", [True, False])
def test_abtest_finds_the_better_order_and_none_where_clicks_follow_position_alone(spark, tmp_path, is_better):
    random, rows = np.random.default_rng(0), []
    for n in range(1_500):
        shown, ours = team_draft(ENGINE, ENGINE[::-1], str(n))
        clicks = [
            doc for at, doc in enumerate(shown, 1) if random.random() < (0.3 + 0.3 * is_better * (doc == "f")) / at
        ]
        lists = {"results": shown, "engine_results": ENGINE, "interleaved": ours, "clicks": clicks}
        rows.append({"user_id": n % 400, "time": 1772618400 + n, "query": "q", **lists})
    write_lines(tmp_path / "log.jsonl", rows)
    site = Site.of(tmp_path, '[[logs]]\nformat = "searches"\npath = "log.jsonl"')
    site.ok("ingest")
    found = json.loads(site.ok("abtest", "--json"))["interleaving"]
    assert (found["searches"], found["significant"]) == (1_500, is_better)
    assert sum(found["clicks"].values()) == sum(len(row["clicks"]) for row in rows)
    assert ("Slatewise's order is preferred" in site.ok("abtest")) == is_better
