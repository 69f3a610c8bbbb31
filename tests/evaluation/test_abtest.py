import json

import numpy as np

from slatewise.evaluation.abtest import difference
from tests.support import Site, write_lines


def arm(random, lift=0.0, past=True):
    """Users differ a lot from each other, and little from themselves."""
    habit, searches = random.beta(2, 4, 300), 1 + random.poisson(random.gamma(2, 10, 300), (2, 300))
    clicks = random.binomial(searches, [np.minimum(habit + lift, 1), habit])
    return tuple(
        {"users": np.ones(300), "searches": n * kept, "clicked": c * kept}
        for n, c, kept in zip(searches, clicks, (1, past), strict=True)
    )


def significant(lift, past=True):
    random = np.random.default_rng(0)
    return np.mean(
        [
            difference(arm(random, 0, past), arm(random, lift, past), "clicked", "searches")["significant"]
            for _ in range(1000)
        ]
    )


def test_about_one_in_twenty_tests_with_no_difference_is_significant():
    assert 0.035 < significant(0) < 0.07 and 0.035 < significant(0, past=False) < 0.07


def test_the_period_before_makes_a_real_difference_easier_to_find():
    assert significant(0.03) > significant(0.03, past=False) + 0.15


def test_arms_are_read_from_the_log_and_a_skewed_split_is_warned_of(spark, tmp_path):
    def row(user, variant):
        clicks = [{"doc_id": "b", "action": "purchase", "value": 10}] if variant == "new" else ["a"] * (user % 2)
        return {
            "user_id": user,
            "time": 1772618400 + user,
            "query": "q",
            "results": ["a", "b"],
            "clicks": clicks,
            "variant": variant,
        }

    write_lines(tmp_path / "log.jsonl", [row(user, "control" if user < 200 else "new") for user in range(300)])
    site = Site.of(tmp_path, '[[logs]]\nformat = "searches"\npath = "log.jsonl"')
    site.ok("ingest")
    found = json.loads(site.ok("abtest", "--json"))
    pairs = {name: (figure["control"], figure["arm"]) for name, figure in found["arms"]["new"].items() if figure}
    assert pairs["click_rate"] == pairs["satisfied_clicks_per_search"] == (0.5, 1)
    assert (pairs["mean_click_rank"], pairs["revenue_per_user"], pairs["click_rate_at_2"]) == ((1, 2), (0, 10), (0, 1))
    assert "skewed" in found["warnings"][0]
    assert "Warning" not in site.ok("abtest", "--share", "control", "2", "--share", "new", "1")
