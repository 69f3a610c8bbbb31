import re
from collections import Counter, defaultdict
from datetime import UTC, datetime

import faiss
import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable

import slatewise
from benchmarks.served import as_numbers, by_scorer, by_tables
from benchmarks.trade import totals
from slatewise.features.ranking import click_stats
from slatewise.features.ranking.requests import Requests
from slatewise.infra.schemas import TABLES
from slatewise.infra.store import unpack
from slatewise.simulator.stock import BRANDS, COLOURS
from tests.conftest import SHOP
from tests.support import Site, write_lines


def test_all_tables_hold_the_live_release_with_a_comment_on_every_column(shop):
    old, live = sorted(shop.rows("published/releases"), key=lambda row: row["date"])
    assert (old["status"], live["status"]) == ("superseded", "live")
    for name in TABLES:
        assert {row["release"] for row in shop.rows(f"published/{name}")} == {live["release"]}
        assert {row["release"] for row in shop.rows(f"published/{name}", dict(old["versions"])[name])} == {
            old["release"]
        }
    assert all(
        field.metadata["comment"]
        for name in (*TABLES, "releases")
        for field in DeltaTable(shop.lake / "published" / name).schema().fields
    )


def test_all_three_models_are_trained_and_the_shops_tastes_are_found(first_night):
    metrics = first_night.metrics()
    assert all(metrics["training"][name]["curve"] for name in ("ranker", "slate", "matcher"))
    assert metrics["ranking"]["clicks"]["scorer"]["low"] > 0
    assert metrics["entities"]["against_popularity"]["low"] > 0


def test_a_release_keeps_each_paths_gain_with_its_interval(first_night):
    figures = first_night.status()["releases"][0]["figures"]
    for path in ("server", "scorer", "tables"):
        for name in (f"gain_{goal}_{path}" for goal in ("clicks", "purchases", "revenue")):
            assert figures[f"{name}_low"] < figures[name] < figures[f"{name}_high"]
    assert {"map_live", "map_as_published", "map_logged", "entity_mrr"} < figures.keys()


@pytest.fixture(scope="module")
def project(first_night, tmp_path_factory):
    site = first_night.copy(tmp_path_factory.mktemp("served") / "lake")
    return slatewise.open(site.config, settings={"lake": str(site.lake)})


@pytest.mark.parametrize("serve", [by_tables, by_scorer])
def test_on_an_unseen_day_each_path_truly_gains_and_keeps_pins_sorts_rules_and_new_products(project, serve):
    visits = SHOP.visits(np.arange(SHOP.searches * 5 // 6 + 50, SHOP.searches))
    asked = pa.table(SHOP.log(visits, engine := SHOP.engine(visits))).to_pylist()
    plain = [row | {"discount": None} for row in asked if row["sort"] == "relevance"][:200]
    with_new = [row | {"results": [row["results"][0], "new", *row["results"][1:], "d1"]} for row in plain]
    lists = serve(project, asked + with_new)
    served = as_numbers(lists[: len(asked)])

    ours, theirs = totals(SHOP, visits, served), totals(SHOP, visits, engine)
    assert project.metrics()["ranking"]["objective"] == "purchases" and ours["purchases"] > 1.05 * theirs["purchases"]
    fixed = SHOP.is_sorted(visits)[:, None] | (engine == SHOP.paid(visits)[:, None])
    assert fixed.mean() > 0.05 and (served == engine)[fixed].all()
    assert np.mean([docs.index("new") + 1 for docs in lists[len(asked) :]]) <= 4

    kettles = (SHOP.queries(visits) == "kettle") & ~SHOP.is_sorted(visits)
    buried = [(SHOP.stock.brand[docs // len(COLOURS)] == BRANDS.index("Quill")) & ~fixed for docs in (engine, served)]
    before, after = (np.nonzero(each[kettles])[1].mean() for each in buried)
    assert after > before + 1
    assert serve is by_tables or (np.diff(buried[1][kettles].astype(int)) >= 0).all()


def test_the_boosts_alone_truly_gain_on_queries_that_have_no_slate(project):
    visits = SHOP.visits(np.arange(SHOP.searches * 5 // 6 + 50, SHOP.searches))
    asked = pa.table(SHOP.log(visits, engine := SHOP.engine(visits))).to_pylist()
    served = as_numbers(by_tables(project, [row | {"query": row["query"] + " please"} for row in asked]))
    assert totals(SHOP, visits, served)["purchases"] > 1.03 * totals(SHOP, visits, engine)["purchases"]


def test_explain_gives_the_order_of_rerank_with_reasons(first_night, tmp_path):
    asked = {
        "request_id": "r",
        "user_id": "shopper-1",
        "time": "2026-06-30T00:00:00Z",
        "query": "bass",
        "market": "south",
    }
    rows = [asked | {"results": [f"d{n}" for n in range(0, 300, 25)]}, asked | {"request_id": "one", "results": ["d1"]}]
    order = first_night.ask("rerank", rows, tmp_path)[0]["doc_ids"]
    text = first_night.ok("explain", "--input", tmp_path / "asked.jsonl")
    assert re.findall(r"\[(d\d+)\]", text) == [*order, "d1"] and re.search(r"up from \d+\n +\+\d\.\d\d  \w", text)
    assert "other signals" not in text


def test_a_rule_that_matches_nothing_is_named(first_night):
    assert first_night.metrics()["notes"]["rules"].endswith("matches rules.1.")


def test_the_second_night_starts_from_the_first_and_meets_it(shop, first_night):
    metrics = shop.metrics()
    assert metrics["warm_from"] == first_night.status()["live"]
    assert metrics["ranking"]["against_live_release"]["scorer"]["count"] > 30
    assert (
        metrics["training"]["ranker"]["curve"][0]["examples"]
        < first_night.metrics()["training"]["ranker"]["curve"][0]["examples"] / 4
    )


def test_click_statistics_built_night_by_night_equal_a_plain_count(shop):
    days = [unpack(row["payload"]) for row in shop.rows("features/crowd")]
    totals = click_stats.add_up(*(np.concatenate([day[name] for day in days]) for name in ("key", "add")))
    south = {row["search_id"] for row in shop.rows("clean/searches") if row["market"] == "south"}
    clicks = Counter(row["doc_id"] for row in shop.rows("clean/clicks") if row["doc_id"] and row["search_id"] in south)
    asked = Requests.single("", list(clicks), 0, market="south")
    assert click_stats.Snapshot(totals)(asked)[1 : 1 + len(clicks), click_stats.CLICKS].tolist() == list(
        clicks.values()
    )


def test_running_a_night_again_changes_nothing(own_shop):
    before = own_shop.files()
    own_shop.ok("nightly")
    assert own_shop.files() == before


def test_the_faiss_file_holds_the_published_vectors(shop):
    (live,) = [row for row in shop.rows("published/releases") if row["status"] == "live"]
    index, vectors = faiss.read_index(live["entity_index"]), shop.rows("published/entity_vectors")
    np.testing.assert_allclose(
        [index.reconstruct(row["faiss_id"]) for row in vectors], [row["vector"] for row in vectors]
    )
    assert all(row["entity_id"] != row["neighbour_id"] for row in shop.rows("published/entity_neighbours"))


def test_a_query_that_few_people_typed_is_in_no_shared_output(shop):
    people = defaultdict(set)
    for row in shop.rows("clean/searches"):
        people[row["query"]].add(row["user_id"])
    rare = {query for query, users in people.items() if len(users) < 5}
    shared = [row for row in shop.rows("published/slates") if row["user_id"] is None] + shop.rows(
        "published/query_entities"
    )
    assert shared and "zebra socks" in rare and not rare & {row["query"] for row in shared}
    assert ("shopper-0", "zebra socks") in {(row["user_id"], row["query"]) for row in shop.rows("published/slates")}
    words = {row["word"] for row in shop.rows("published/boosts")}
    assert "bass" in words and "zebra" not in words
    for report in (shop.lake / "reports").rglob("*.*"):
        assert "zebra" not in report.read_text() and "shopper-" not in report.read_text()


def test_show_describes_a_user_a_query_and_an_entity(shop):
    scores = re.findall(r"score (\S+)", shop.ok("show", "user", "shopper-1").split("\n\n")[1])
    assert len(scores) == 5 and scores == sorted(scores, key=float, reverse=True)
    assert "music bass [music-bass]" in shop.ok("show", "query", "  BASS")
    assert "Neighbours" in shop.ok("show", "entity", "music-bass")
    assert shop.run("show", "user", "nobody").code == 2


def test_recommend_fills_a_panel_for_any_query(shop, tmp_path):
    queries = ["Fishing REEL", "kettel", "", "qqzzxx", "Fishing REEL"]
    found = shop.ask("recommend", [{"query": query} for query in queries], tmp_path, "--top", 12)
    assert [row["query"] for row in found] == queries and all(len(set(row["entity_ids"])) == 12 for row in found)
    assert [row["entity_ids"][0] for row in found[:2]] == ["fishing-reel", "kitchen-kettle"]
    assert {*found[2]["sources"], *found[3]["sources"]} == {"popular"}


def test_an_output_never_overwrites_other_files_and_text_stays_text_in_a_spreadsheet(shop, tmp_path):
    asked = write_lines(tmp_path / "asked.jsonl", [{"query": "=1+1"}])
    assert shop.run("recommend", "--input", asked, "--output", tmp_path).code == 2
    shop.ok("recommend", "--input", asked, "--output", tmp_path / "out.csv")
    assert "\n'=1+1," in "".join(file.read_text() for file in (tmp_path / "out.csv").glob("*.csv"))


@pytest.mark.parametrize("kind", ["no clicks", "only clicks"])
def test_a_tiny_log_of_today_still_publishes_and_says_what_it_could_not_do(spark, tmp_path, kind):
    start = datetime.now(UTC).replace(hour=0, minute=0, second=0).timestamp() // 1
    rows = [
        {
            "user_id": f"u{n % 20}",
            "time": start + n,
            "query": f"q{n % 3}",
            "results": ["a", "b"],
            "doc_id": "abc"[n % 7 % 3],
        }
        for n in range(240)
    ]
    write_lines(tmp_path / "log.jsonl", rows)
    site = Site.of(
        tmp_path, f'[[logs]]\nformat = "{"searches" if kind == "no clicks" else "clicks"}"\npath = "log.jsonl"'
    )
    site.ok("nightly")
    assert {"date", "ranker", "entities"} <= site.metrics()["notes"].keys()
    assert len(site.rows("published/user_profiles")) == 20 and not site.rows("published/entity_vectors")
    assert any(row["user_id"] is None for row in site.rows("published/slates"))
    assert site.ask("rerank", [rows[-1] | {"request_id": 1}], tmp_path)[0]["doc_ids"] == ["a", "b"]


def test_a_lake_from_a_later_version_is_not_opened(tmp_path):
    site = Site.of(tmp_path, '[[logs]]\nformat = "clicks"\npath = "x"')
    write_lines(site.lake / "lake.json", [{"format": 99}])
    assert "Upgrade Slatewise" in site.run("status").err
