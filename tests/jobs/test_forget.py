import json
import re
from urllib.parse import quote

import pyarrow.parquet
import pytest

from slatewise.infra.record_batches import from_bytes
from slatewise.ingest.forgotten import Forgotten
from tests.ingest.test_ingest import clicked, searched, site_with, table
from tests.jobs.faults import after_writes
from tests.jobs.test_releases import served
from tests.support import write_lines


def decoded(file):
    if file.suffix != ".parquet":
        return file.read_bytes()
    rows = pyarrow.parquet.ParquetFile(file).read().to_pylist()
    inner = [from_bytes(row["payload"]).to_pylist() for row in rows if "bytes" in row]
    # Compressed, one id can look like the beginning of another.
    return str([[row | {"payload": None} if "bytes" in row else row for row in rows], inner]).encode()


def traces(site, user):
    """The id, where no further digit follows it."""
    return [file for file in site.files() if re.search(user.encode() + rb"(?!\d)", decoded(file))]


def test_a_forgotten_user_is_in_no_file_and_does_not_come_back(own_shop, tmp_path):
    user, others = "shopper-17", len(own_shop.rows("published/user_profiles")) - 1
    assert {"events", "rejected", "user_profiles", "searches"} <= {
        part for file in traces(own_shop, user) for part in file.parts
    }
    seen, (live, old) = set(), (release["release"] for release in own_shop.status()["releases"])
    with after_writes(lambda where: "/published/" in where and seen.update(served(own_shop))):
        own_shop.ok("forget", user)
    assert traces(own_shop, user) == [] and seen == served(own_shop) == {live}
    assert len(own_shop.rows("published/user_profiles")) == others
    for release in own_shop.status()["releases"]:
        for name, version in release["versions"].items():
            assert {row["release"] for row in own_shop.rows(f"published/{name}", version)} == {release["release"]}
    own_shop.ok("rollback")
    assert served(own_shop) == {old} and own_shop.rows("published/slates")
    own_shop.ok("ingest", "--set", "traffic.history_days=300")  # which reads every file again
    assert traces(own_shop, user) == []


def test_a_query_that_only_the_forgotten_typed_is_in_no_release(own_shop):
    holding = {file.name for file in traces(own_shop, "zebra")}
    assert "knowledge.safetensors" in holding
    own_shop.ok("forget", *(f"shopper-{n}" for n in (0, 1, 2, 3, 17)))
    assert traces(own_shop, "zebra") == []


@pytest.mark.slow
def test_a_query_that_was_common_only_through_the_forgotten_leaves_the_shared_tables_and_reports(own_shop):
    query = own_shop.metrics()["examples"]["panel"][0]["query"]
    users = sorted({row["user_id"] for row in own_shop.rows("clean/searches") if row["query"] == query})
    own_shop.ok("forget", *users[2:])
    shared = [row for row in own_shop.rows("published/slates") if not row["user_id"]]
    assert query not in {row["query"] for row in shared + own_shop.rows("published/query_entities")}
    assert f"“{query}”" not in "".join(page.read_text() for page in own_shop.lake.glob("reports/*/report.html"))
    assert own_shop.rows("published/query_entities")


@pytest.mark.parametrize("user", ["josé@ex.com", "auth0|77 x", "Ana María Ruiz", "a/b😀"])
@pytest.mark.parametrize(
    "spell",
    [
        lambda user: json.dumps({"user": user})[:-1],
        lambda user: json.dumps(json.dumps({"user": user})),
        lambda user: json.dumps({"user": user}).replace("/", "\\/"),
        lambda user: f"GET /search?u={quote(user, '')}&q=hat",
        lambda user: f"2026-03-04|{user}|hat",
    ],
    ids=["JSON", "JSON twice", "PHP", "URL", "bars"],
)
def test_a_broken_row_names_a_user_however_it_spells_them(user, spell):
    forgotten = Forgotten().adding([user])
    assert forgotten.named_in(spell(user)) and not forgotten.named_in(spell(user + "2"))


def test_a_forgotten_users_rejected_rows_go_with_them(spark, tmp_path):
    broken = [
        searched("no time", 0, "josé@ex.com", time="never"),
        {"query": "secret " * 1000, "user_id": "josé@ex.com"},  # the id is past what is kept of the row
        searched("another's", 0, "bob", time="never"),
    ]
    site = site_with(tmp_path, searches=[*(searched(f"s{n}", n) for n in range(80)), *broken])
    site.ok("ingest")
    site.ok("forget", "josé@ex.com")
    assert [json.loads(row)["user_id"] for (row,) in table(site, "rejected", "row")] == ["bob"]
    assert traces(site, "secret") == traces(site, "ex.com") == []


def test_rejected_rows_leave_with_their_day(spark, tmp_path):
    def day(n):
        return [*(searched(f"{n}-{at}", 86_400 * n + at) for at in range(30)), searched(f"bad {n}", 0, time="never")]

    site = site_with(tmp_path, searches=[row for n in range(4) for row in day(n)])
    site.ok("ingest", "--set", "traffic.history_days=2")
    assert [json.loads(row)["search_id"] for (row,) in table(site, "rejected", "row")] == ["bad 2", "bad 3"]
    assert sum(row["rows"] for row in site.rows("events")) == 62


def test_rows_that_are_a_users_only_through_their_search_id_go_too_and_stay_away(spark, tmp_path):
    site = site_with(
        tmp_path,
        searches=[searched("a", 0, None, "secret"), searched("b", 1, "ann"), searched("c", 2, None)],
        clicks=[clicked("a", 5, user="ann"), clicked("b", 6, user=None), clicked("c", 7, user=None)],
    )
    for command in (["ingest"], ["forget", "ann"], ["ingest", "--set", "traffic.history_days=300"]):
        site.ok(*command)
    assert table(site, "searches", "search_id") == table(site, "clicks", "search_id") == [("c",)]
    assert traces(site, "secret") == []


def test_a_forgotten_id_that_looks_like_a_date_does_not_hide_an_unreadable_file(spark, tmp_path):
    site = site_with(tmp_path, searches=[searched(f"s{n}", n) for n in range(20)])
    site.ok("ingest")
    site.ok("forget", "12")
    write_lines(tmp_path / "searches/2.jsonl", [searched(f"t{n}", 0, time="Fri 4 Dec, 12:00") for n in range(20)])
    assert site.run("ingest").code == 2
