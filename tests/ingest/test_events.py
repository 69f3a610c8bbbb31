"""Actions, nested events, and UBI as OpenSearch's plug-in writes it."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.ingest.test_ingest import NOON, clicked, searched, site_with, table
from tests.ingest.test_records import TIDY
from tests.support import Site, write_lines

VIEWED = {"event": "Viewed", "who": {"id": 7}, "time": NOON, "on": {"q": "Hat", "hits": [{"id": "a"}, {"id": 2}]}}
PATHS = {"user_id": "who.id", "query": "on.q", "results": "on.hits.id"}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_only_clicks_are_clicks_and_every_action_is_counted_by_name(spark, tmp_path):
    names = ["impression", "impression", "Click", "AddToCart", "ADD TO CART", "dislike", None]
    clicks = [clicked("s", n, action=name) for n, name in enumerate(names)]
    site = site_with(tmp_path, searches=[searched("s", 0)], clicks=clicks)
    found = json.loads(site.ok("validate", "--json"))
    assert found["actions"] == {
        "click": {"click": 1},
        "cart": {"addtocart": 1, "add to cart": 1},
        "not used": {"impression": 2, "dislike": 1},
    }
    for job in ("ingest", "featurize"):
        site.ok(job)
    notes = json.loads((site.lake / "features/plan.json").read_text())["notes"]  # which the night's summary prints
    assert notes["unused actions"].startswith("impression 2, dislike 1. To use an action, add it to click_actions")
    assert table(site, "clicks", "grade") == [(1,), (1,), (2,), (2,)]


def test_a_log_of_clicks_in_which_no_action_is_one_stops_the_run(spark, tmp_path):
    refused = site_with(tmp_path, clicks=[clicked("s", 0, action="Hit Tapped")]).run("ingest")
    assert refused.code == 2 and "is a click: it has hit tapped 1. To use" in refused.err


def test_a_column_of_actions_that_is_not_mapped_stops_the_run(parse):
    content = lines(*(clicked("s", 0, event_type=name) for name in ("click", "impression")))
    assert 'Add action = "event_type" to columns' in parse(content, "log.jsonl", "clicks")


def test_a_path_finds_keys_however_they_are_spelt_and_with_dots_of_their_own(parse):
    row = searched("s", 0) | {"on": {"search.queryText": "Hat"}}
    assert parse(lines(row), "log.jsonl", columns={"query": "on.search.query_text"})[0]["query"] == "hat"


def test_a_query_reads_and_writes_times_in_the_sites_zone(spark, tmp_path):
    site = site_with(tmp_path, searches=[searched("s", 0, local="2026-03-04 07:00:00")])
    sql = "SELECT user_id, query, results, explode(array(to_timestamp(local), to_timestamp(time))) AS time FROM input"
    site.ok("ingest", "--set", f"logs.0.sql={sql}", "--set", "timezone=America/New_York")
    assert [time.timestamp() for (time,) in table(site, "searches", "time")] == [NOON]


def test_actions_that_follow_no_search_are_told_that_they_are_views(parse):
    assert 'format = "views"' in parse("action,user_id,doc_id,time\nlike,1,2,2026-03-04\n", format="clicks")


def test_json_with_a_prefix_on_each_line_is_rejected_with_the_cause(parse):
    assert "what stands before the {" in parse('ubi_queries\t{"query_id": "q"}\n', "log.json", "ubi")[0]["reason"]


def test_a_click_on_several_documents_is_one_for_each(parse):
    row = clicked("s", 0, ["a", "b"], position=[3, 5], value=10, action="purchase")
    found = parse(lines(row), "log.jsonl", "clicks")[0]["clicks"]
    assert [(click["doc_id"], click["position"], click["value"]) for click in found] == [("a", 3, 5), ("b", 5, 5)]


@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet", "log.csv"])
def test_paths_reach_through_objects_lists_and_json_text_in_the_rows_that_where_keeps(parse, tmp_path, name):
    rows, content = [VIEWED | {"event": "Page", "time": 0}, VIEWED], None
    if name == "log.parquet":
        rows = [row | {"on": row["on"] | {"hits": [{"id": "a"}, {"id": "2"}]}} for row in rows]
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / name)
    elif name == "log.csv":
        cells = ([v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows)
        content = "".join("\t".join(row) + "\n" for row in (VIEWED, *cells))
    else:
        content = lines(*rows)
    (found,) = parse(content, name, columns=PATHS, where={"event": ["Viewed"], "on.hits.id": 2})
    assert (found["user_id"], found["query"], found["results"]) == ("7", "hat", ["a", "2"])


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('logs.0.where={ event = "viewed" }', "`where` keeps none of the 1 rows"),
        ("logs.0.columns.query=on.query", "has no column 'on.query'; it has event, who.id, time, on.q, on.hits.id"),
        ("logs.0.sql=SELECT nope FROM input", "`nope` cannot be resolved"),
        ("logs.0.sql=DROP TABLE input", "The sql for"),
        ("logs.0.sql=SELECT who, time, `on`, CAST(event AS INT) AS position FROM input", "CAST_INVALID_INPUT"),
    ],
)
def test_a_setting_that_finds_nothing_is_refused_with_its_cause(spark, tmp_path, setting, cause):
    site = site_with(tmp_path, searches=[VIEWED])
    mapped = [word for ours, theirs in PATHS.items() for word in ("--set", f"logs.0.columns.{ours}={theirs}")]
    refused = site.run("ingest", *mapped, "--set", setting)
    assert (refused.code, len(refused.err.splitlines())) == (2, 1) and cause in refused.err


def test_a_query_keeps_its_history_when_files_come_and_go_and_its_unreadable_rows_are_counted(spark, tmp_path):
    sql = "SELECT who.id AS user_id, time, upper(`on`.q) AS query, `on`.hits.id AS results FROM input;"
    site = Site.of(tmp_path, f'[[logs]]\nformat = "searches"\npath = "log"\nsql = "{sql}"')
    days = [[VIEWED | {"time": NOON + 86_400 * day + n} for n in range(30)] for day in range(3)]
    first, second = (write_lines(tmp_path / f"log/{day}.jsonl", days[day]) for day in (0, 1))
    second.write_text(second.read_text() + '{"broken\n')
    site.ok("ingest")
    first.unlink()
    write_lines(tmp_path / "log/2.jsonl", days[2])
    site.ok("ingest")
    assert table(site, "searches", "user_id", "results") == [("7", ["a", "2"])] * 90
    assert table(site, "rejected", "row", "reason") == [('{"broken', "not valid JSON")]


def test_a_compressed_file_with_no_suffix_is_refused_with_the_setting_that_reads_it(parse):
    content = gzip.compress(TIDY.encode(), mtime=0)
    assert 'compression = "gz"' in parse(content, "part-0") and parse(content, "part-0", compression="gz") == parse(
        TIDY
    )


def test_encoded_queries_are_pointed_out_and_decoded_on_request(spark, tmp_path):
    site = site_with(tmp_path, searches=[searched(q, 0, query=q) for q in ("tea+pot", "Tea%20pot", "caf%C3%A9")])
    assert "set url_encoded = true" in site.ok("validate")
    site.ok("ingest", "--set", "logs.0.url_encoded=true")
    assert table(site, "searches", "query") == [("café",), ("tea pot",), ("tea pot",)]


def ubi_query(name, second, hits, start=0, id_field="sku"):
    request = {"from": start, "size": 2, "ext": {"ubi": {"user_query": "hat", "object_id_field": id_field}}}
    fields = {"client_id": "c", "user_query": "hat", "query": json.dumps(request), "query_response_hit_ids": hits}
    return {"query_id": name, "timestamp": 1000 * (NOON + second), **fields}


def ubi_event(name, action, doc, ordinal):
    attributes = {"object": {"object_id": doc}, "position": {"ordinal": ordinal}}
    when = 1000 * (NOON + 50)
    return {
        "action_name": action,
        "query_id": name,
        "client_id": "c",
        "timestamp": when,
        "event_attributes": attributes,
    }


def test_ubi_page_two_joins_page_one_although_it_has_another_query_id(spark, tmp_path):
    pages = [ubi_query("one", 0, ["a", "b"]), ubi_query("two", 30, ["c", "d"], start=2)]
    site = site_with(tmp_path, ubi=[*pages, ubi_event("two", "click", "c", 1)])
    site.ok("ingest")
    assert table(site, "searches", "results") == [(list("abcd"),)] and table(site, "clicks", "position") == [(3,)]


@pytest.mark.parametrize("says_so", [True, False])
def test_lucenes_own_numbers_give_way_to_impressions(spark, tmp_path, says_so):
    query = ubi_query("s", 0, ["17", "4"], id_field=None) | ({} if says_so else {"query": None})
    events = [ubi_event("s", "View", "a", 1), ubi_event("s", "View", "b", 2), ubi_event("s", "click", "b", 2)]
    site = site_with(tmp_path, ubi=[query, *events])
    assert "view 2. To use an action" in site.ok("validate")
    site.ok("ingest", "--set", 'logs.0.impression_actions=["view"]')
    assert table(site, "searches", "results") == [(["a", "b"],)] and table(site, "clicks", "shown") == [(True,)]


def test_ubi_comes_as_the_plug_in_sends_it_to_data_prepper(parse):
    query = {"timestamp": 1000 * NOON, "queryId": "s", "clientId": "c", "userQuery": "hat", "query": "{}"}
    query["queryResponse"] = {"queryId": "s", "queryResponseHitIds": ["a", "b"]}
    found, click = parse(lines([query], [ubi_event("s", "click", "b", 2)]), "log.json", "ubi")
    assert [found[name] for name in ("search_id", "user_id", "query", "results")] == ["s", "c", "hat", ["a", "b"]]
    assert click["clicks"][0]["doc_id"] == "b"
