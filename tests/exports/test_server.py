"""The exported server as a process of its own, with no Spark, Torch or Slatewise to import."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from benchmarks.quality import request_of
from benchmarks.servers import Server, redis_server, started
from slatewise.serving.scorer import Scorer
from tests.exports.test_exports import EXAMPLES

BARE = (
    "import sys; sys.modules.update(dict.fromkeys(['torch', 'pyspark', 'slatewise', 'pandas', 'pyarrow']));"
    " from kernel.server import main; main()"
)
RESULTS = [f"d{n}" for n in range(0, 300, 25)]
JUNE_30, JULY_1 = 1782777600, 1782864000
ASKED = {"user_id": "shopper-1", "query": "bass", "results": RESULTS, "market": "south", "time": JULY_1 + 9000}


def serving(folder, *options, **more):
    return started([sys.executable, "-c", BARE, "--deadline-ms", 5000, *options], cwd=folder, **more)


def crowd(time, people=40):
    """People who each search, and click the last result."""
    search = ASKED | {"clicks": RESULTS[-1:]}
    return [search | {"user_id": f"visitor {time} {n}", "time": time + n} for n in range(people)]


def scores(server, **changes):
    answer = server.ok("/rerank", ASKED | changes)
    assert "fallback" not in answer
    return pytest.approx(dict(zip(answer["doc_ids"], answer["scores"], strict=True)), abs=1e-3)


def until(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def folder(exported):
    return exported.lake.with_name("scorer")


@pytest.fixture(scope="module")
def idle(exported):
    """A server that is never sent a good event."""
    with serving(exported.lake.with_name("scorer")) as server:
        yield server


def test_a_day_replayed_through_the_server_is_ranked_as_rerank_ranks_it(exported, folder, tmp_path):
    searches = [row for row in exported.rows("clean/searches") if row["time"].day == 30]
    searches = [request_of(row) | {name: row[name] for name in ("search_id", "sort")} for row in searches]
    searches = sorted(searches, key=lambda row: row["time"])[:300]
    actions, events = {1: "click", 2: "cart", 3: "purchase"}, list(searches)
    for table, names in (("clicks", ("search_id", "dwell_seconds")), ("views", ())):
        for row in exported.rows(f"clean/{table}"):
            if row["time"].day == 30 and row["time"] <= searches[-1]["time"] and row["doc_id"]:
                kept = {name: row[name] for name in ("user_id", "time", "doc_id", "value", *names)}
                events.append(kept | {"action": row["action"] if table == "views" else actions[row["grade"]]})
    served = []
    with serving(folder) as server:
        for event in sorted(events, key=lambda row: row["time"]):
            served += [server.ok("/rerank", event)["doc_ids"]] if "results" in event else []
            server.ok("/events", [event])
    batch = exported.ask("rerank", [row | {"request_id": row["search_id"]} for row in searches], tmp_path)
    # They differ in last night's rare queries, which `rerank` knows.
    assert sum(ours[0] == theirs["doc_ids"][0] for ours, theirs in zip(served, batch, strict=True)) > 270
    assert sum(ours != row["results"] for ours, row in zip(served, searches, strict=True)) > 150


def test_the_next_request_sees_the_crowd_and_its_own_session_and_a_retry_counts_once(folder):
    with serving(folder) as server:
        before = server.ok("/rerank", ASKED | {"user_id": "newcomer"})["doc_ids"].index(RESULTS[-1])
        assert server.ok("/events", crowd(JULY_1))["searches"] == 40
        assert server.ok("/rerank", ASKED | {"user_id": "newcomer"})["doc_ids"].index(RESULTS[-1]) < before
        once = scores(server)
        assert server.ok("/events", crowd(JULY_1))["repeated"] == 40 and scores(server) == once.expected
        server.ok("/events", [{"user_id": "shopper-1", "time": JULY_1 + 8990, "query": "other", "doc_id": "elsewhere"}])
        assert scores(server) != once.expected and server.metric("slatewise_unknown_users_total") == 2


def test_lists_that_come_together_are_each_ranked_as_if_alone(idle):
    asked = [{"user_id": f"shopper-{n}", "results": RESULTS[: 1 + n % 12]} for n in range(48)]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda changes: scores(Server(idle.process, idle.port), **changes), asked))
    assert together == [scores(idle, **changes).expected for changes in asked]


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/rerank", {"query": "a"}, 400, "`results`"),
        ("/rerank", ASKED | {"results": ["a", None]}, 400, "$.results[1]"),
        ("/rerank", ASKED | {"results": ["a"] * 1001}, 400, "$.results"),
        ("/rerank", ASKED | {"time": "soon"}, 400, "$.time"),
        ("/rerank", ASKED | {"discount": [1]}, 400, "$.discount"),
        ("/rerank", ASKED | {"colour": "a" * 600_000}, 413, "bytes"),
        ("/rerank", b"{", 400, "truncated"),
        ("/rerank", b"[" * 100_000, 400, "nested too deeply"),
        ("/rerank", ASKED | {"pinned": [True]}, 400, "$.pinned"),
        ("/events", [ASKED | {"discount": 5}], 400, "$[0].discount"),
        ("/events", {"time": 1}, 400, "`array`"),
        ("/events", [*crowd(JULY_1, 1), {"doc_id": "a"}], 400, "`time` - at `$[1]`"),
        ("/events", [*crowd(JULY_1, 1), {"doc_id": "a", "time": "2999-01-01"}], 400, "$[1].time"),
        ("/events", [{"time": 1, "query": "a"}], 400, "`doc_id`"),
        ("/recommend?query=a&top=0", None, 400, "`top`"),
        ("/nothing", None, 404, "openapi"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_whole_with_its_field(idle, path, body, status, named):
    found, answer = Server(idle.process, idle.port).call(path, body)
    assert (found, named in answer["error"]) == (status, True) and idle.metric("slatewise_window_events") == 0


def test_it_recommends_explains_and_describes_itself(idle, folder):
    assert idle.ok("/recommend?query=kettel&top=3")["entity_ids"] == Scorer(folder).recommend("kettel", 3)
    plain, answer = (idle.ok("/rerank", ASKED | {"pinned": ["d50"], "explain": each}) for each in (False, True))
    assert [each["doc_id"] for each in answer["explanation"]] == answer["doc_ids"] == plain["doc_ids"]
    assert answer["explanation"][2]["reasons"] == [{"text": "it is pinned", "effect": None}]
    assert {"/rerank", "/events", "/recommend", "/health", "/metrics"} == idle.ok("/openapi.json")["paths"].keys()
    assert idle.call("/rerank", ASKED, Origin="https://example.com")[0] == 403


def test_another_address_needs_a_token_and_the_log_holds_no_query_or_user(folder):
    refused = subprocess.run([sys.executable, "-c", BARE, "--host", "0.0.0.0"], cwd=folder, capture_output=True)
    assert refused.returncode == 2 and b"SLATEWISE_TOKEN" in refused.stderr
    environment = os.environ | {"SLATEWISE_TOKEN": "sixteen-letters!", "SLATEWISE_TIMEOUT_MS": "9000"}
    with serving(folder, "--deadline-ms", 0, env=environment) as server:
        assert [server.call("/rerank", ASKED, Authorization=given)[0] for given in ("", "Bearer é")] == [401, 401]
        right = {"Authorization": "Bearer sixteen-letters!"}
        late = server.call("/rerank", ASKED, **right)[1]
        assert (late["doc_ids"], late["fallback"]) == (RESULTS, "deadline") and server.ok("/health")["redis"] is None
        assert 'slatewise_fallbacks_total{reason="deadline"} 1.0' in server.call("/metrics", **right)[1]
        assert server.call("/recommend?query=bass", **right)[0] == 200
        server.process.terminate()
        assert not {"bass", "shopper"} & {*server.process.stderr.read().replace("-", " ").replace("=", " ").split()}


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_the_node_client_gets_the_servers_order_and_reports_what_it_showed(folder):
    with serving(folder) as server:
        expected = server.ok("/rerank", {"user_id": "shopper-1", "query": "bass", "results": RESULTS})["doc_ids"]
        command = ["node", EXAMPLES / "client.mjs", f"http://127.0.0.1:{server.port}", "shopper-1", "bass", *RESULTS]
        shown = subprocess.check_output(command, env=os.environ | {"SLATEWISE_TIMEOUT_MS": "9000"}, text=True).split()
        assert shown == expected != RESULTS and server.metric("slatewise_window_events") == 1


def test_copies_share_events_through_redis_and_outlive_it(folder, redis_port, tmp_path):
    options = "--redis", f"redis://127.0.0.1:{redis_port}"
    with redis_server(redis_port, tmp_path) as store, serving(folder, *options) as one:
        before, client = scores(one), redis.Redis(port=redis_port)
        client.xadd("slatewise:events", {"e": "junk"})
        client.config_set("maxmemory", 1)  # so it takes no events for a while
        assert (
            one.ok("/events", [ASKED | {"time": JUNE_30 - 60, "user_id": None}])["searches"]
            and scores(one) == before.expected
        )
        client.config_set("maxmemory", 0)
        until(lambda: client.xlen("slatewise:events") == 2)
        with serving(folder, *options) as other:
            other.ok("/events", crowd(JULY_1))
            assert scores(other) == scores(one).expected != before
        with serving(folder, *options) as restarted:
            assert scores(restarted) == scores(one).expected
            store.kill()
            store.wait()
            down = one.ok("/rerank", ASKED)
            assert (down["doc_ids"], down["fallback"]) == (RESULTS, "redis") and not one.ok("/health")["redis"]
            assert (
                one.ok("/events", crowd(JULY_1 + 100))["searches"] == 40
                and one.metric("slatewise_fallbacks_total") == 1
            )
            with redis_server(redis_port, tmp_path):
                until(lambda: restarted.metric("slatewise_window_events") == 81)
                assert scores(restarted) == scores(one).expected


def test_a_release_takes_over_with_no_failed_request_nothing_counted_twice_and_no_forgotten_user(
    exported, folder, own_shop, redis_url, tmp_path
):
    served, store = shutil.copytree(folder, tmp_path / "scorer"), redis.Redis.from_url(redis_url)
    theirs = ASKED | {"user_id": "shopper-2", "time": JULY_1 + 60, "clicks": ["d25"]}
    with serving(served, "--redis", redis_url) as server, ThreadPoolExecutor() as pool:

        def export(site, *options):
            job, old = pool.submit(site.ok, "export", "scorer", "--out", served, *options), server.ok("/health")
            until(lambda: scores(server) is not None and server.ok("/health") != old or job.done() and job.exception())

        server.ok("/events", crowd(JUNE_30 + 100) + crowd(JULY_1))
        first = scores(server)
        server.ok("/events", [theirs])
        own_shop.ok("forget", "shopper-2")
        own_shop.ok("export", "redis", "--out", tmp_path / "redis", "--url", redis_url)
        export(own_shop, "--no-states")
        assert not (served / "states.sqlite").exists() and server.ok("/events", [theirs])["ignored"] == 1
        until(lambda: store.xlen("slatewise:events") == 80)
        assert scores(server, user_id="shopper-2") == scores(server, user_id=None).expected != scores(server)
        with serving(served, "--redis", redis_url, "--prefix", "empty") as fresh:
            fresh.ok("/events", crowd(JULY_1))
            assert scores(fresh, user_id=None) == scores(server, user_id=None).expected
        export(exported)
        assert scores(server) == first.expected


@pytest.mark.slow
def test_slatewise_serve_follows_the_lake_through_a_rollback_and_forget(own_shop):
    command = [
        sys.executable,
        "-m",
        "slatewise",
        "serve",
        "--config",
        own_shop.config,
        "--set",
        f"lake={own_shop.lake}",
    ]
    live, earlier = (each["release"] for each in own_shop.status()["releases"])
    with started([*command, "--deadline-ms", 5000]) as server:
        assert (
            server.ok("/rerank", ASKED)["release"] == live and scores(server) != scores(server, user_id=None).expected
        )
        own_shop.ok("forget", "shopper-1")
        assert scores(server) == scores(server, user_id=None).expected
        own_shop.ok("rollback")
        until(lambda: server.ok("/rerank", ASKED)["release"] == earlier, 300)
