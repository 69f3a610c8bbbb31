from collections import defaultdict

import numpy as np
import pytest

from tests.support import Site, write_lines

QUERIES, EACH, SHOWN, GOOD = [f"topic{n}" for n in range(30)], 6, 3, 5
APPEAL = [0.15, 0.12, 0.1, 0.01, 0.01, 0.6]
SETTINGS = 'logs = [{ format = "searches", path = "log" }]\nentities.path = "entities.jsonl"\npanel.size = 3\n'


def good_entities_found(folder, explore):
    """Over five nights that learn from their own panels: how many were ever shown, and how many lead at the end."""
    site, random = Site.of(folder, f"{SETTINGS}panel.explore = {explore}"), np.random.default_rng(0)
    named = [{"entity_id": f"{q}-{n}", "name": f"{q} item{q}{n}"} for q in QUERIES for n in range(EACH)]
    write_lines(folder / "entities.jsonl", named)
    panels, shown = {query: [f"{query}-{n}" for n in range(SHOWN)] for query in QUERIES}, set()
    for day in range(1, 6):
        rows = []
        for n in range(60 * len(QUERIES)):
            query = QUERIES[n % len(QUERIES)]
            clicks = [e for e in panels[query] if e.startswith(f"{query}-") and random.random() < APPEAL[int(e[-1])]]
            when = {"user_id": n // 2 % 401, "time": 1772323200 + 86_400 * day + 40 * n}
            rows.append(when | {"query": query, "results": [], "entities": panels[query], "clicks": clicks})
        write_lines(folder / f"log/{day}.jsonl", rows)
        site.ok("nightly")
        panels = defaultdict(list)
        for row in sorted(site.rows("published/query_entities"), key=lambda row: row["rank"]):
            panels[row["query"]].append(row["entity_id"])
        shown |= {query for query in QUERIES if f"{query}-{GOOD}" in panels[query]}
    return len(shown), sum(f"{query}-{GOOD}" in panels[query][:2] for query in QUERIES)


@pytest.mark.slow
def test_whole_nights_with_thompson_sampling_find_good_entities_that_greedy_nights_never_show(spark, tmp_path):
    explored, greedy = good_entities_found(tmp_path / "explored", 0.5), good_entities_found(tmp_path / "greedy", 0)
    print(explored, greedy)
    assert explored[1] >= 3 and greedy == (0, 0)
