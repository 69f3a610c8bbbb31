"""A log in which only other people's histories tell what a user wants. Half of it is views, with no list."""

import numpy as np
import pytest

from slatewise.serving.scorer import Scorer
from tests.support import MARCH, Site, write_lines

GROUPS, SIZE, USERS = 20, 10, 1000
SETTINGS = (
    'train.epochs = 3\n[[logs]]\nformat = "searches"\npath = "searches"\n[[logs]]\nformat = "views"\npath = "views"'
)


def write_day(folder, number):
    """Each user views one item of their own group, and picks another from a list. They never come back to one."""
    random, searches, views = np.random.default_rng(number), [], []
    for user in range(USERS):
        viewed, clicked = (item(user, 2 * number + step) for step in (0, 1))
        others = [f"d{n}" for n in random.permutation(GROUPS * SIZE) if n // SIZE != user % GROUPS][:4]
        row = {"user_id": f"u{user}", "time": MARCH + 86_400 * number + 80 * user}
        views.append(row | {"doc_id": viewed})
        results = random.permutation([clicked, *others]).tolist()
        searches.append(row | {"time": row["time"] + 60, "query": "", "results": results, "clicks": [clicked]})
    write_lines(folder / f"searches/{number}.jsonl", searches)
    write_lines(folder / f"views/{number}.jsonl", views)


def item(user, step):
    return f"d{SIZE * (user % GROUPS) + np.random.default_rng(user).permutation(SIZE)[step]}"


@pytest.fixture(scope="module")
def site(spark, tmp_path_factory):
    site = Site.of(folder := tmp_path_factory.mktemp("similar"), SETTINGS)
    for number in range(4):
        write_day(folder, number)
    site.ok("nightly", "--date", "2026-03-03")
    site.ok("nightly")
    return site


NOW = MARCH + 4 * 86_400 + 100
REQUESTS = [
    {"request_id": user, "user_id": f"u{user}", "time": NOW, "query": "", "results": results}
    for user in range(100)
    for results in [[*(item(user + other, 0) for other in range(1, 10)), item(user, 9)]]
]


def share_first(orders):
    return np.mean([order[0] == row["results"][-1] for order, row in zip(orders, REQUESTS, strict=True)])


def test_after_a_warm_night_what_similar_people_chose_comes_first(site, tmp_path):
    assert site.status()["live"].startswith("2026-03-04")
    assert site.metrics()["training"]["sequence"]["curve"][0]["examples"] < 2 * USERS
    shares = {
        ranker: share_first([row["doc_ids"] for row in site.ask("rerank", REQUESTS, tmp_path, "--ranker", ranker)])
        for ranker in ("slate", "without_items")
    }
    assert shares["slate"] > 0.95 and shares["without_items"] < shares["slate"]


def test_the_published_vectors_rank_well_alone_at_the_width_of_the_settings(site):
    users = {row["user_id"]: np.array(row["vector"]) for row in site.rows("published/user_profiles")}
    documents = {row["doc_id"]: np.array(row["vector"]) for row in site.rows("published/document_vectors")}
    assert len(documents) == GROUPS * SIZE and {len(each) for each in (*users.values(), *documents.values())} == {32}
    assert (
        share_first([sorted(r["results"], key=lambda d: -users[r["user_id"]] @ documents[d]) for r in REQUESTS]) > 0.95
    )


def test_the_exported_scorer_agrees_follows_a_new_visitors_views_and_says_why(site, tmp_path):
    site.ok("export", "scorer", "--out", tmp_path / "scorer")
    scorer, states = (
        Scorer(tmp_path / "scorer"),
        {r["user_id"]: r["state"] for r in site.rows("published/user_profiles")},
    )
    for row, expected in zip(REQUESTS[:20], site.ask("rerank", REQUESTS[:20], tmp_path, "--as-exported"), strict=True):
        ranked = scorer.ranked("", row["results"], NOW, states[row["user_id"]])
        np.testing.assert_allclose(ranked.scores, expected["scores"], atol=0.02)
    views = [{"time": NOW - 60 + step, "doc_id": item(0, step)} for step in range(2)]
    best, *_ = scorer.explain("", REQUESTS[0]["results"], NOW, views=views)
    assert best["doc_id"] == item(0, 9) and "people with a history like" in best["reasons"][0]["text"]
