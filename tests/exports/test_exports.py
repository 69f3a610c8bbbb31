import json
import os
import subprocess
import sys
import tomllib
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from urllib.request import Request, urlopen

import ir_measures
import numpy as np
import pytest
import redis
from sklearn.datasets import load_svmlight_file

import slatewise
from benchmarks.quality import request_of
from benchmarks.served import by_tables
from slatewise.exports import redis as redis_export
from slatewise.infra import settings
from slatewise.infra.delta import Table
from slatewise.infra.lake import Lake
from slatewise.infra.releases import Releases
from slatewise.infra.store import Place
from slatewise.serving.rules import apply_slate
from slatewise.serving.scorer import Scorer
from tests.support import read_lines

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKET = "south"
FORBIDDING = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(['torch', 'pyspark', 'slatewise', 'pydantic', 'pandas']));"
    " sys.argv.pop(0); runpy.run_path(sys.argv[0])"
)


def example(name, *arguments):
    return subprocess.run(
        [sys.executable, EXAMPLES / name, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
        env=os.environ | {"SLATEWISE_MARKET": MARKET},
    ).stdout.split()


def test_the_exported_scorer_orders_as_rerank_and_recommend_do(exported, tmp_path):
    clicks, sessions, views, requests = defaultdict(list), defaultdict(list), defaultdict(list), []
    for row in exported.rows("clean/clicks"):
        if row["doc_id"]:
            clicks[row["search_id"]].append({name: row[name] for name in ("doc_id", "time", "dwell_seconds", "grade")})
    for row in exported.rows("clean/views"):
        views[row["user_id"]].append(row)
    for row in sorted(
        (row for row in exported.rows("clean/searches") if row["time"].day >= 29), key=lambda row: row["time"]
    ):
        asked, user = request_of(row) | {"sort": row["sort"]}, row["user_id"]
        if row["time"].day == 30 and len(requests) < 200:
            requests.append(
                asked | {"request_id": row["search_id"], "session": [*sessions[user]], "views": views[user]}
            )
        sessions[user].append(asked | {"clicks": clicks[row["search_id"]]})
    assert all(any(request.get(name) for request in requests) for name in ("views", "pinned", "sort", "colour"))
    odd = {"request_id": "odd", "time": "2026-07-01T00:00:00Z", "user_id": None, "results": ["d0", "unknown", "d3"]}
    requests += [odd | {"query": query} for query in ("zebra socks", "", "profesional kettel")]
    command = [
        sys.executable,
        "-c",
        FORBIDDING,
        EXAMPLES / "serve_scorer.py",
        exported.lake.with_name("scorer"),
        exported.lake,
    ]
    done = subprocess.run(
        command,
        input="\n".join(json.dumps(row, default=str) for row in requests),
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    served = list(map(json.loads, done.stdout.splitlines()))
    assert [row["doc_ids"] for row in served] == [
        row["doc_ids"] for row in exported.ask("rerank", requests, tmp_path, "--as-exported")
    ]
    assert [row["entity_ids"] for row in served] == [
        row["entity_ids"] for row in exported.ask("recommend", requests, tmp_path, "--as-exported")
    ]
    assert sum(row["doc_ids"] != request["results"] for row, request in zip(served, requests, strict=True)) > 100


def test_the_scorer_holds_no_rare_query_and_no_users_id(exported):
    files = [file.read_bytes() for file in exported.lake.with_name("scorer").rglob("*.*")]
    assert b"zebra" in next((exported.lake / "models").rglob("knowledge.safetensors")).read_bytes()
    assert not any(b"zebra" in content or b"shopper-" in content for content in files)


def test_the_scorer_takes_a_later_releases_state_and_counts_nothing_in_it_twice(exported, shop):
    scorer, results = Scorer(exported.lake.with_name("scorer")), [f"d{n}" for n in range(0, 300, 15)]
    search = next(row for row in shop.rows("clean/searches") if row["time"].day == 30 and row["user_id"])
    old, new = (
        next(row["state"] for row in site.rows("published/user_profiles") if row["user_id"] == search["user_id"])
        for site in (exported, shop)
    )

    def ranked(state, *session):
        return scorer.ranked("bass", results, "2026-07-01T09:00:00Z", state, session)

    assert ranked(new, search) == ranked(new) != ranked(old) != ranked(old, search)
    assert ranked(new, search | {"time": "2026-07-01T08:59:00Z"}) != ranked(new)


def test_the_exported_requirements_are_the_projects_own(exported):
    declared = tomllib.loads((EXAMPLES.parent / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = (exported.lake.with_name("scorer") / "requirements.txt").read_text().splitlines()
    assert {line for line in lines if not line.startswith("#")} < set(declared)


def test_the_scorer_reads_what_a_caller_gives_as_ingest_would(exported):
    scorer, results = Scorer(exported.lake.with_name("scorer")), [f"d{n}" for n in range(0, 300, 15)]

    def order(spell, query="bass", **click):
        clicks = [{"doc_id": "d285", "time": spell(1782900010), **click}, {"entity_id": "e", "doc_id": None}]
        session = [{"time": spell(1782900000), "query": query, "results": results, "clicks": clicks}]
        return scorer.rerank(query, results, spell(1782900100), None, session)

    expected = order(lambda second: datetime.fromtimestamp(second, UTC))
    assert expected != scorer.rerank("bass", results, 1782900100)
    assert order(int, grade=None) == order(lambda second: f"{second}000") == order(float) == expected
    assert order(lambda second: datetime.fromtimestamp(second, UTC).replace(tzinfo=None).isoformat()) == expected
    for odd in ({"grade": np.nan}, {"grade": "1.0"}, {"dwell_seconds": ""}):
        assert order(lambda second: np.datetime64(second, "s"), **odd) == expected
    assert sorted(scorer.rerank("bass", np.array(results), 1782900100)) == sorted(results)
    with pytest.raises(TypeError, match="must be a list"):
        scorer.rerank("bass", "d0|d1", 1782900100)
    assert sorted(order(int, "bass \ud83d")) == sorted(results) and scorer.recommend("bass \ud83d")
    assert set(scorer.rerank(None, [7, "d\ud83d"], 1782900100)) == {7, "d\ud83d"}


def test_trec_and_letor_files_are_read_by_other_libraries_and_give_our_figures(exported, tmp_path):
    exported.ok("export", "trec", "--out", tmp_path)
    exported.ok("export", "letor", "--out", tmp_path)
    qrels, ours = (list(ir_measures.read_trec_qrels(str(tmp_path / "qrels.txt"))), exported.metrics()["ranking"])
    for run, system in (("slatewise.run", "slate"), ("logged.run", "logged")):
        theirs = ir_measures.AP.calc_aggregate(qrels, ir_measures.read_trec_run(str(tmp_path / run)))
        assert theirs == pytest.approx(ours["systems"][system]["map_any_click"], abs=1e-4)
    features, labels, queries = load_svmlight_file(str(tmp_path / "features.txt"), query_id=True, zero_based=False)
    assert (len(set(queries)), features.shape[1]) == (
        ours["searches"],
        len((tmp_path / "feature_names.txt").read_text().splitlines()),
    )
    assert sorted(labels) == sorted(qrel.relevance for qrel in qrels)


def lookups(site):
    """A personal slate, a shared one and none, each with results of which some are in no slate."""
    slates = {
        (row["user_id"], row["query"]): row["doc_ids"]
        for row in site.rows("published/slates")
        if row["market"] == MARKET
    }
    user, query = min(key for key in slates if key[0])
    shared = min((key[1] for key in slates if not key[0]), default=query)
    for who, typed in ((user, query), ("stranger", shared), (user, "unheard of")):
        slate = slates.get((who, typed), slates.get((None, typed)))
        results = ["new", *(slate or ["b", "a"])[:0:-1], "newer"]
        yield [who, typed.upper(), *results], apply_slate(results, slate)


def boosted(site):
    """A query that has no slate, and the order that its boosts give."""
    search = {"user_id": "shopper-1", "query": "red kettle  bass", "market": MARKET}
    search["results"] = ["new", *(row["doc_id"] for row in site.rows("published/boosts") if row["word"] == "bass")][:30]
    search["results"] = list(dict.fromkeys(search["results"]))
    (order,) = by_tables(slatewise.open(site.config, settings={"lake": str(site.lake)}), [search])
    assert order != search["results"]
    return [search["user_id"], search["query"], *search["results"]], order


def test_the_boosts_in_sql_give_the_order_that_they_do_in_python(shop, spark):
    spark, ((user, query, *results), expected) = spark.newSession(), boosted(shop)
    spark.conf.set("spark.sql.legacy.parameterSubstitution.constantsOnly", "true")
    spark.sql(f"CREATE TEMPORARY VIEW boosts AS SELECT * FROM delta.`{shop.lake}/published/boosts`")
    parameters = {"user": user, "query": " ".join(query.split()), "results": results, "market": MARKET}
    assert [row[0] for row in spark.sql((EXAMPLES / "apply_boosts.sql").read_text(), parameters).collect()] == expected


def test_redis_serves_slates_and_boosts_and_follows_a_rollback(own_shop, redis_url, tmp_path):
    own_shop.ok("export", "redis", "--out", tmp_path / "out", "--url", redis_url)
    for arguments, expected in [*list(lookups(own_shop))[:2], boosted(own_shop)]:
        assert example("serve_redis.py", redis_url, *arguments) == expected
    own_shop.ok("rollback")
    own_shop.ok("export", "redis", "--out", tmp_path / "out")
    subprocess.run(
        ["redis-cli", "-u", redis_url, "--pipe"], input=(tmp_path / "out/commands.resp").read_bytes(), check=True
    )
    store, live = redis.Redis.from_url(redis_url, decode_responses=True), own_shop.status()["live"]
    assert store.get("slatewise:live") == live and {key.split(":")[1] for key in store.scan_iter()} == {"live", live}
    store.hset(f"slatewise:{live}:profiles", "since forgotten", "{}")
    own_shop.ok("export", "redis", "--out", tmp_path / "out", "--url", redis_url)
    assert set(store.hkeys(f"slatewise:{live}:profiles")) == {
        row["user_id"] for row in own_shop.rows("published/user_profiles")
    }


def load(site, how, url, folder, *options):
    """What went wrong, if anything."""
    if how == "url":
        return site.run("export", "redis", "--out", folder, "--url", url, *options).err
    site.ok("export", "redis", "--out", folder, *options)
    done = subprocess.run(
        ["redis-cli", "-u", url, "--pipe"], input=(folder / "commands.resp").read_bytes(), capture_output=True
    )
    return done.stderr.decode() if done.returncode else ""


def contents(store):
    return {key: store.hgetall(key) if store.type(key) == b"hash" else store.get(key) for key in store.scan_iter()}


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
@pytest.mark.parametrize("how", ["url", "pipe"])
def test_a_redis_without_room_keeps_its_live_release_whole(first_night, shop, redis_url, tmp_path, policy, how):
    store = redis.Redis.from_url(redis_url)
    empty = store.info()["used_memory"]
    assert not load(first_night, how, redis_url, tmp_path)
    before, used = contents(store), store.info()["used_memory"]
    store.config_set("maxmemory-policy", policy)
    for share in (0.05, 0.7):
        store.config_set("maxmemory", int(used + share * (used - empty)))
        assert "no room" in load(shop, how, redis_url, tmp_path) and contents(store) == before
    store.config_set("maxmemory", 4 * used)
    assert not load(shop, how, redis_url, tmp_path) and store.get("slatewise:live").decode() == shop.status()["live"]


def test_redis_does_not_switch_to_a_release_that_lost_a_hash_while_it_was_loading(shop, redis_url):
    store, lake = redis.Redis.from_url(redis_url), Lake(settings.load(shop.config, {"lake": shop.lake}))
    *loading, switch = redis_export.commands(lake, Releases(lake).live, "slatewise")
    for command in [*loading, ("DEL", "slatewise:loading:slates")]:
        store.execute_command(*command)
    with pytest.raises(redis.ResponseError, match="slates were refused or evicted"):
        store.execute_command(*switch)
    assert not store.keys()


@pytest.mark.parametrize("how", ["url", "pipe"])
def test_a_second_site_leaves_the_firsts_keys_alone(shop, own_shop, redis_url, spark, tmp_path, how):
    (own_shop.lake / "published/releases").rename(tmp_path / "releases")  # made again, it is another lake's
    Table(Place(f"{own_shop.lake}/published/releases")).write(Table(Place(f"{tmp_path}/releases")).read(spark))
    store = redis.Redis.from_url(redis_url)
    assert not load(shop, how, redis_url, tmp_path / "out")
    before = contents(store)
    assert "--prefix" in load(own_shop, how, redis_url, tmp_path / "out") and contents(store) == before
    assert not load(own_shop, how, redis_url, tmp_path / "out", "--prefix", "second")
    after = contents(store)
    assert len(after) == 2 * len(before) and after | before == after


def test_the_examples_apply_slates_by_the_one_rule(shop, spark):
    spark = spark.newSession()
    spark.conf.set("spark.sql.legacy.parameterSubstitution.constantsOnly", "true")
    spark.sql(f"CREATE TEMPORARY VIEW slates AS SELECT * FROM delta.`{shop.lake}/published/slates`")
    for arguments, expected in lookups(shop):
        assert (
            example("read_delta_rs.py", shop.lake, *arguments)
            == example("read_duckdb.py", shop.lake, *arguments)
            == expected
        )
        user, query, *results = arguments
        parameters = {"user": user, "query": query.lower(), "results": results, "market": MARKET, "pinned": None}
        assert spark.sql((EXAMPLES / "apply_slate.sql").read_text(), parameters).collect()[0][0] == expected
        held = spark.sql((EXAMPLES / "apply_slate.sql").read_text(), parameters | {"pinned": results[1:2]}).collect()[
            0
        ][0]
        assert held[1] == results[1] and [*held[:1], *held[2:]] == [doc for doc in expected if doc != results[1]]


def test_opensearch_bulk_files_hold_every_vector_and_panel_and_write_only_indexes_of_their_own(shop, tmp_path):
    shop.ok("export", "opensearch", "--out", tmp_path)
    actions = [action for file in tmp_path.glob("*.ndjson") for action in read_lines(file)[::2]]
    assert all(action["index"]["_index"].startswith("slatewise-") for action in actions)
    lines = [line for file in tmp_path.glob("documents-*.ndjson") for line in read_lines(file)]
    exported = {action["index"]["_id"]: body["vector"] for action, body in zip(lines[::2], lines[1::2], strict=True)}
    assert exported == {row["doc_id"]: row["vector"] for row in shop.rows("published/document_vectors")}
    assert sum(len(body["entities"]) for body in read_lines(tmp_path / "panels-00001.ndjson")[1::2]) == len(
        shop.rows("published/query_entities")
    )


@pytest.mark.slow
@pytest.mark.skipif(
    "TEST_OPENSEARCH" not in os.environ, reason="needs the URL of a throwaway OpenSearch in TEST_OPENSEARCH"
)
def test_opensearch_loads_the_bulk_files_and_rescores_by_a_profile(shop, tmp_path):
    def call(method, path, body=""):
        data = body if isinstance(body, str) else json.dumps(body)
        request = Request(
            os.environ["TEST_OPENSEARCH"] + path,
            data.encode() or None,
            {"Content-Type": "application/json"},
            method=method,
        )
        with urlopen(request) as answer:
            return json.load(answer)

    shop.ok("export", "opensearch", "--out", tmp_path)
    vectors, release = (
        {row["doc_id"]: row["vector"] for row in shop.rows("published/document_vectors")},
        shop.status()["live"],
    )
    shelved = "".join(f'{{"index": {{"_id": "{doc}"}}}}\n{{"shelf": {n // 20}}}\n' for n, doc in enumerate(vectors))

    def post_files(index):
        answers = [call("POST", f"/{index}/_bulk?refresh", file.read_text()) for file in tmp_path.glob("*.ndjson")]
        assert answers and not any(answer["errors"] for answer in answers)

    call("PUT", "/sparing", {"mappings": {"_source": {"excludes": ["shelf"]}}})
    call("POST", "/sparing/_bulk?refresh", shelved)
    post_files("sparing")
    assert call("POST", "/sparing/_count", {"query": {"term": {"shelf": 0}}})["count"] == 20
    profile = call("GET", f"/slatewise-profiles-{release}/_doc/shopper-1")["_source"]["vector"]
    hits = [*list(vectors)[:20], "unknown"]
    nudged = example(
        "serve_opensearch.py", os.environ["TEST_OPENSEARCH"], release, "shopper-1", *(f"{doc}=2" for doc in hits)
    )
    assert nudged == sorted(hits, key=lambda doc: -np.dot(profile, vectors[doc]) if doc in vectors else 0)

    shop.ok("export", "opensearch", "--out", tmp_path, "--update-documents")
    call("PUT", "/products", {"mappings": json.loads((tmp_path / "mapping.json").read_text())})
    call("POST", "/products/_bulk", shelved)
    post_files("products")
    search = json.loads((tmp_path / "rescore.json").read_text()) | {"query": {"term": {"shelf": 0}}}
    search["rescore"]["query"]["rescore_query"]["script_score"]["script"]["params"]["profile"] = profile
    best = sorted((np.dot(profile, vectors[doc]) for doc in list(vectors)[:20]), reverse=True)[:10]
    assert [
        np.dot(profile, vectors[hit["_id"]]) for hit in call("POST", "/products/_search", search)["hits"]["hits"]
    ] == pytest.approx(best, abs=1e-5)
