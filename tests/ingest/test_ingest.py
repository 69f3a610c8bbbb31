import gzip
import json
import random
from datetime import datetime

import pytest

from slatewise.infra.delta import Table
from slatewise.infra.store import Place
from slatewise.ingest import clean
from slatewise.jobs.commands.simulate import simulate
from slatewise.simulator.shop import Shop
from tests.support import DATA, Site, read_lines, slatewise, write_lines

LOG = '[[logs]]\nformat = "{0}"\npath = "{0}"\n'
NOON = 1772625600  # 2026-03-04


def searched(name, second, user="u", query="q", results=("a", "b"), **more):
    return {"search_id": name, "user_id": user, "time": NOON + second, "query": query, "results": list(results), **more}


def clicked(name, second, doc="a", user="u", **more):
    return {"search_id": name, "user_id": user, "time": NOON + second, "doc_id": doc, **more}


def site_with(folder, **logs):
    for name, rows in logs.items():
        write_lines(folder / name / "1.jsonl", rows)
    return Site.of(folder, "".join(map(LOG.format, logs)))


def table(site, name, *columns):
    rows = site.rows(f"clean/{name}")
    return sorted((tuple(row[column] for column in columns or row) for row in rows), key=repr)


@pytest.fixture(scope="module")
def messy(spark, tmp_path_factory):
    def shown(name, second, positions):
        return [clicked(name, second, f"r{n}", "pager", query="long", position=n, clicked=n == 2) for n in positions]

    site = site_with(
        tmp_path_factory.mktemp("messy"),
        searches=[
            *[searched("twice", 0, query=" Ｒed  SHOE", results="abac")] * 2,
            searched("empty", 10, query="", results=[]),
            searched("early", 100),
            *(searched(f"bot{n}", n, "bot") for n in range(1001)),
            searched("guest", 5, "Guest"),
            searched("broken", -NOON),
        ],
        clicks=[
            clicked("early", 99, "b"),
            clicked("twice", 3, "unshown"),
            clicked("nowhere", 7),
            clicked(None, 20, "c", query="red shoe"),
        ],
        results=shown("page1", 0, [0, 1]) + shown("page2", 30, [2, 3]),
    )
    site.ok("ingest")
    return site


def test_repeats_pages_and_empty_searches_give_tidy_searches(messy):
    assert [row for row in table(messy, "searches", "search_id", "query", "results") if "bot" not in row[0]] == [
        ("early", "q", ["a", "b"]),
        ("empty", "", []),
        ("guest", "q", ["a", "b"]),
        ("page1", "long", ["r0", "r1", "r2", "r3"]),
        ("twice", "red shoe", ["a", "b", "c"]),
    ]


def test_every_click_is_kept_and_finds_its_search_where_there_is_one(messy):
    found = [
        (name, doc, place, shown, time.timestamp() - NOON)
        for name, doc, place, shown, time in table(messy, "clicks", "search_id", "doc_id", "position", "shown", "time")
    ]
    assert found == [
        ("early", "b", 2, True, 100),
        ("nowhere", "a", None, False, 7),
        ("page1", "r2", 3, True, 30),
        ("twice", "c", 3, True, 20),
        ("twice", "unshown", None, False, 3),
    ]


def test_a_bad_row_is_kept_with_its_file_and_reason(messy):
    ((row, file, reason),) = table(messy, "rejected", "row", "file", "reason")
    assert (json.loads(row)["search_id"], file.endswith("searches/1.jsonl"), reason) == (
        "broken",
        True,
        "time is before 1990 or in the future (column 'time')",
    )


def test_validate_accounts_for_every_row_and_writes_nothing(messy):
    before = messy.files()
    found = json.loads(messy.ok("validate", "--json"))
    assert found["rows"] == {"read": 1015, "kept": 1013, "duplicates": 1, "rejected": 1, "kept_but_unused": 0}
    assert [found["clicks"][name] for name in ("joined", "orphaned", "not_in_shown_list")] == [4, 1, 1]
    assert [found["searches"][name] for name in ("by_crawlers", "under_shared_ids", "with_a_document_twice")] == [
        1001,
        1,
        1,
    ]
    assert not found["enough_data"] and messy.files() == before


@pytest.mark.slow
def test_the_five_formats_give_the_same_tables_as_far_as_they_carry_them(spark, tmp_path):
    found = {}
    for name in ("searches", "results", "ubi", "metarank", "clicks"):
        site = Site(simulate(tmp_path / name, Shop(300, days=2), name), tmp_path / name / "lake")
        site.ok("ingest")
        clicks = [row for row in table(site, "clicks", "doc_id", "user_id", "query", "position", "action") if row[0]]
        found[name] = table(site, "searches", "search_id", "user_id", "time", "query", "results"), clicks
    searches, clicks = found["searches"]
    assert len(searches) == 300 and len(clicks) > 100
    assert found == dict.fromkeys(found, (searches, clicks)) | {"clicks": ([], clicks)}


def test_rows_shuffled_split_repeated_and_late_give_the_same_tables(first_night, tmp_path):
    columns = 'context = ["colour"]\nresult_attributes = ["discount"]\n'
    chance, site = random.Random(0), Site.of(tmp_path, LOG.format("searches") + columns + LOG.format("clicks"))
    parts = []
    for name in ("searches", "clicks"):
        rows = [
            row
            for file in sorted((first_night.config.parent / "logs" / name).rglob("*.json"))
            for row in read_lines(file)
        ]
        rows += chance.sample(rows, 500)
        chance.shuffle(rows)
        parts.append([(tmp_path / name / f"{n}.jsonl", rows[n::3]) for n in range(3)])
    for arrivals, day in (
        ([each[0] for each in parts], "2026-06-27"),
        ([part for each in parts for part in each[1:]], "2026-06-29"),
    ):
        for file, rows in arrivals:
            write_lines(file, rows)
        site.ok("ingest", "--date", day)
    assert [table(site, name) for name in ("searches", "clicks")] == [
        table(first_night, name) for name in ("searches", "clicks")
    ]


def tangled(folder, **more):
    """Ids that repeat or are missing, pages, and clicks that say only their query."""
    chance, logs = random.Random(0), {"searches": [], "clicks": []}
    for n in range(1500):
        name, second = chance.choice([None, f"s{n}", f"s{n}", f"s{n % 50}"]), chance.randrange(200_000)
        user, query = chance.choice([None, *range(40)]), chance.choice("abcdef")
        logs["searches"].append(searched(name, second, user, query, "wxy", clicks=chance.sample("wxyz", n % 2)))
        if n % 5 == 0:
            logs["searches"].append(searched(f"p{n}", second + 60, user, query, "uv", position=4))
        for doc in chance.sample("uwxz", n % 3):
            by = chance.choice([{"name": name}, {"name": name, "user": None}, {"name": None, "query": query}])
            logs["clicks"].append(
                clicked(**{"second": second + chance.randrange(-3, 50), "doc": doc, "user": user} | by)
            )
    return site_with(folder, **logs, **more)


def test_tables_do_not_depend_on_how_many_tasks_assemble_them(spark, tmp_path, monkeypatch):
    one = tangled(tmp_path, views=[{"user_id": n % 40, "time": NOON + 99 * n, "doc_id": "w"} for n in range(300)] * 2)
    one.ok("ingest")
    monkeypatch.setattr(clean, "BUCKET_BYTES", 100_000)
    (many := Site(one.config, tmp_path / "many")).ok("ingest")
    assert [table(many, name) for name in clean.TABLES] == [table(one, name) for name in clean.TABLES]
    assert sum(len(results) == 5 for (results,) in table(one, "searches", "results")) > 250


def test_a_changed_file_replaces_its_period_a_vanished_one_keeps_its_rows_and_columns_may_come_and_go(spark, tmp_path):
    site = site_with(tmp_path, searches=[searched("old", 0, session_id=None)])
    write_lines(tmp_path / "searches/it's.jsonl", [searched("first draft", 1)])
    site.ok("ingest")
    (tmp_path / "searches/1.jsonl").unlink()
    write_lines(tmp_path / "searches/it's.jsonl", [searched("second draft", 1, session_id="s", new_column=1)])
    Table(Place(str(tmp_path / "table"))).write(spark.createDataFrame([searched("from delta", 2)]))
    site.config.write_text(site.config.read_text() + '[[logs]]\nformat = "searches"\npath = "table"')
    site.ok("ingest")
    assert table(site, "searches", "search_id", "session_id") == [
        ("from delta", None),
        ("old", None),
        ("second draft", "s"),
    ]


def test_a_catalogue_keeps_an_ids_last_row_and_may_not_shrink(spark, tmp_path):
    site = site_with(tmp_path, searches=[searched("s", 0)])
    site.config.write_text(site.config.read_text() + '[documents]\npath = "d.csv"')
    (tmp_path / "d.csv").write_text("doc_id,title\na,Old\nb,\na,New\n")
    site.ok("ingest")
    (tmp_path / "d.csv").write_text("doc_id,title\na,New\n")
    assert "shrunk from 2 to 1" in site.run("ingest").err
    assert table(site, "documents", "doc_id", "title") == [("a", "New"), ("b", None)]


def test_a_ubi_search_takes_its_list_from_impressions_and_its_user_from_events(spark, tmp_path):
    def event(action, doc, ordinal):
        attributes = {"object": {"object_id": doc}, "position": {"ordinal": ordinal}}
        return {
            "action_name": action,
            "query_id": "s",
            "user_id": "u",
            "timestamp": NOON + 1,
            "event_attributes": attributes,
        }

    query = {"query_id": "s", "client_id": "c", "user_query": "hat", "timestamp": NOON}
    site = site_with(
        tmp_path, ubi=[event("impression", "b", 1), event("impression", "a", 0), query, event("click", "b", 7)]
    )
    site.ok("ingest", "--set", "logs.0.user=user_id")
    assert table(site, "searches", "user_id", "query", "results") == [("u", "hat", ["a", "b"])]
    assert table(site, "clicks", "doc_id", "position") == [("b", 2)]


def test_days_that_leave_the_history_window_leave_the_lake(spark, tmp_path):
    site = site_with(tmp_path, searches=[searched(f"day {n}", 86_400 * n) for n in range(4)])
    site.lake = tmp_path / "my lake {é}"
    site.ok("ingest", "--set", "traffic.history_days=2")
    assert (
        table(site, "searches", "search_id") == [("day 2",), ("day 3",)]
        and sum(row["rows"] for row in site.rows("events")) == 2
    )


GOOD = "user_id,time,query,results\n" + "u,2026-03-04,q,a|b\n" * 2000


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "does not exist"),
        ({"a.csv": b"user_id,time,query,results\n"}, "The log is empty"),
        ({"a.csv": GOOD.replace("query", "text").encode()}, "a.csv has no column 'query'"),
        ({"a.jsonl": b'{"user_id": 1, "time": 1772625600, "query": "a"}'}, "has no column 'results'"),
        (
            {"a.csv": GOOD.encode(), "b.csv.gz": gzip.compress(GOOD.encode())[:-20]},
            "b.csv.gz cannot be read to its end",
        ),
        ({"a.csv": GOOD.replace("2026-03-04", "soon", 101).encode()}, "101 of 2,000 rows"),
    ],
    ids=["no file", "no rows", "no column", "no field", "cut gzip", "over 5% bad"],
)
def test_bad_input_gives_one_message_and_leaves_no_lake(spark, tmp_path, files, message):
    site = Site.of(tmp_path, LOG.format("searches"))
    for name, content in files.items():
        (tmp_path / "searches").mkdir(exist_ok=True)
        (tmp_path / "searches" / name).write_bytes(content)
    done = site.run("nightly")
    assert (done.code, len(done.err.splitlines()), site.lake.exists()) == (2, 1, False) and message in done.err


def test_init_guesses_the_format_and_the_columns(tmp_path):
    (tmp_path / "log.tsv").write_text("AnonID\tQuery\tQueryTime\tItemRank\tClickURL\n1\tq\t2026-03-04\t1\tx\n")
    (tmp_path / "products.csv").write_text("SKU,Name\n1,Hat\n")
    out = slatewise("init", tmp_path / "log.tsv", tmp_path / "products.csv", "--config", tmp_path / "s.toml").out
    assert (
        'format = "clicks"' in out
        and 'user_id = "AnonID", time = "QueryTime", doc_id = "ClickURL", position = "ItemRank"' in out
    )
    assert "[documents]" in out and 'doc_id = "SKU", title = "Name"' in out
    assert slatewise("init", "--config", tmp_path / "s.toml").code == 2


@pytest.mark.skipif(not DATA.exists(), reason="needs the public logs")
@pytest.mark.parametrize(
    ("name", "file", "not_rows"),
    [
        ("chinese", "clicks.tsv", None),
        ("hotels", "searches.csv", b"user_id,"),
        ("ubi", "ubi_queries_events.ndjson.gz", b'{"index"'),
    ],
)
def test_validate_counts_the_rows_of_real_logs(spark, tmp_path, name, file, not_rows):
    content = (DATA / name / file).read_bytes()
    lines = (gzip.decompress(content) if file.endswith(".gz") else content).splitlines()
    found = json.loads(Site(DATA / name / "slatewise.toml", tmp_path).ok("validate", "--json"))
    assert found["rows"]["read"] == sum(not (not_rows and line.startswith(not_rows)) for line in lines)
    assert datetime.fromisoformat(found["days"]["first"]).year > 2000
