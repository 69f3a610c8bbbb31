"""Nights on a small shop whose most clicked products do not sell."""

import numpy as np
import pytest

from slatewise.serving.rules import apply_slate
from tests.support import MARCH, Site, write_lines

# Each product's chance of a click where it is seen, of a purchase after that, and its price.
PRODUCTS = {"cheap": (0.3, 0.5, 5), "dear": (0.25, 0.3, 100), "dull": (0.1, 0.2, 20), "odd": (0.05, 0.2, 20)}
PRODUCTS |= {"bait": (0.8, 0, 50), "new": (0.7, 0.6, 30)}
QUERIES = [f"q{n}" for n in range(8)]


def shown(query, random, kinds=5):
    """The engine's list. It swaps neighbours now and then, which shows the position bias."""
    order = np.argsort(np.arange(kinds) + random.normal(0, 0.7, kinds))
    return [f"{query}-{list(PRODUCTS)[at]}" for at in order]


def write_day(site, number, kinds=5, slates=None, count=1500):
    """Write a day's searches. Purchases come up to a day and a half later, in a log of their own."""
    random, searches, orders = np.random.default_rng(number), [], []
    for n in range(count):
        query, time, user = QUERIES[n % 8], MARCH + 86_400 * number + 80_000 * n // count, f"u{random.integers(2000)}"
        results = apply_slate(engine := shown(query, random, kinds), (slates or {}).get(query))
        facts = {doc: PRODUCTS[doc.split("-")[1]] for doc in results}
        clicks = [doc for at, doc in enumerate(results, 1) if random.random() < facts[doc][0] / at]
        search = {"user_id": user, "time": time, "query": query, "results": results, "engine_results": engine}
        searches.append(search | {"clicks": clicks})
        orders += [
            {"user_id": user, "time": time + random.integers(130_000), "doc_id": doc, "value": facts[doc][2]}
            for doc in clicks
            if random.random() < facts[doc][1]
        ]
    write_lines(site.config.parent / f"searches/{number}.jsonl", searches)
    write_lines(site.config.parent / f"orders/{number}.jsonl", [row | {"action": "purchase"} for row in orders])


def shop(folder, settings=""):
    logs = '[[logs]]\nformat = "searches"\npath = "searches"\n[[logs]]\nformat = "views"\npath = "orders"\n'
    site = Site.of(folder, f"train.epochs = 3\n{settings}\n{logs}")
    for number in range(4):
        write_day(site, number)
    return site


def shared_slates(site):
    return {row["query"]: row["doc_ids"] for row in site.rows("published/slates") if not row["user_id"]}


def mean_place(site, kind):
    return np.mean([docs.index(f"{query}-{kind}") + 1 for query, docs in shared_slates(site).items()])


def test_a_release_that_buys_clicks_with_sales_is_refused(spark, tmp_path):
    site = shop(tmp_path, 'objective = "clicks"')
    refused = site.run("nightly")
    assert refused.code == 3 and "fewer purchases" in refused.err and "fewer clicks" not in refused.err


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "best"), [("auto", "cheap"), ("revenue", "dear")])
def test_a_release_ranks_for_its_objective(spark, tmp_path, objective, best):
    site = shop(tmp_path, f'objective = "{objective}"')
    site.ok("nightly")
    assert mean_place(site, best) < 1.3 and mean_place(site, "bait") > 3.5


@pytest.mark.slow
def test_in_a_closed_loop_a_good_new_product_rises_within_three_nights(spark, tmp_path):
    site = shop(tmp_path)
    site.ok("nightly")
    for number in range(4, 7):
        write_day(site, number, kinds=6, slates=shared_slates(site))
        site.ok("nightly")
    assert mean_place(site, "new") <= 2
