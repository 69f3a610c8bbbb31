"""Context, result attributes, views, users, and attributes as they were."""

import json

import pytest

from slatewise.features.ranking.spark.as_of import Attributes
from slatewise.infra.delta import Table
from slatewise.infra.logged_values import chosen_sort
from slatewise.infra.search_columns import SQL_TYPES
from slatewise.infra.store import Place
from tests.ingest.test_catalogues import with_catalogue
from tests.ingest.test_ingest import NOON, searched, site_with, table
from tests.support import Site, write_lines


def entries(row):
    return sorted((each["name"], each["doc_id"] or "", each["value"]) for each in row.get("attributes") or ())


def test_context_and_result_attributes_are_read_as_text_numbers_and_lists(parse):
    head = "user_id,time,results,filters,nights,prices\n"
    good, short, blank = parse(
        head + f'u,{NOON},a|b|c,Pool|Free WiFi,2.0,"$1,200.50||9"\nu,{NOON},a|b,,,7\nu,{NOON},a|b,,,\n',
        context=["filters", "nights"],
        result_attributes=["prices"],
    )
    context = [("filters", "", "free wifi"), ("filters", "", "pool"), ("nights", "", "2")]
    assert entries(good) == [*context, ("prices", "a", "1200.5"), ("prices", "c", "9")]
    assert blank["kind"] == "search" and not entries(blank)
    assert short["reason"] == "a result attribute has not one value for each result (column 'prices')"


def test_a_path_through_the_results_stays_in_line_where_one_lacks_the_attribute(parse):
    row = {"user_id": "u", "time": NOON, "hits": [{"id": "a"}, {"id": "b", "price": 5}], "facets": {"brand": ["Acme"]}}
    chosen = {"columns": {"results": "hits.id"}, "result_attributes": ["hits.price"], "context": ["facets"]}
    (found,) = parse(json.dumps(row), "log.jsonl", **chosen)
    assert entries(found) == [("facets", "", "brand:acme"), ("hits.price", "b", "5")]


def test_pins_are_ids_or_a_flag_beside_each_result(parse):
    cells = ["a|b|c,c", "a|b|c,true|false|TRUE", "a|b,0|1", "0|1,1|0", "a|b,0|0", "a|b,"]
    found = parse("user_id,time,results,pinned\n" + "".join(f"u,{NOON},{cell}\n" for cell in cells))
    assert [row.get("pinned") for row in found] == [["c"], ["a", "c"], ["b"], ["1", "0"], None, None]


def test_an_unknown_column_and_a_query_that_was_not_named_are_refused(parse):
    assert "no column 'device'" in parse(f"user_id,time,results\nu,{NOON},a\n", context=["device"])
    assert "no column 'query'" in parse(content := f"user_id,time,results,sort,wish\nu,{NOON},a,up,hat\n")
    assert not {"query", "sort"} & parse(content, columns={"query": "", "sort": ""})[0].keys()


def test_ubi_and_metarank_bring_their_own_attributes(parse):
    about = {"device": "Mobile", "geo": {"country": "DE"}, "market": "eu", "sort": [{"price": "asc"}]}
    row = {"query_id": "s", "timestamp": NOON, "query_response_hit_ids": ["a"], "query_attributes": about}
    (ubi,) = parse(json.dumps(row), "ubi.jsonl", "ubi")
    assert entries(ubi) == [("device", "", "mobile"), ("geo.country", "", "de")]
    assert ubi["market"] == "eu" and "price" in ubi["sort"]

    def fields(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    items = [{"id": "a", "relevancy": 2.5, "fields": fields(tags=["x", "y"], pinned=True)}]
    rows = [
        {"event": "ranking", "id": "s", "timestamp": NOON, "fields": fields(query="hat", source="ad"), "items": items},
        {"event": "user", "id": "e", "user": "u", "timestamp": NOON, "fields": fields(age=33)},
    ]
    ranking, user = parse("\n".join(map(json.dumps, rows)), "m.jsonl", "metarank")
    assert entries(ranking) == [("relevancy", "a", "2.5"), ("source", "", "ad"), ("tags", "a", "x"), ("tags", "a", "y")]
    assert ranking["pinned"] == ["a"]
    assert (user["user_id"], user["document"]["numbers"]) == ("u", [("age", 33)])
    assert parse(None, "m.jsonl", "metarank", user="session")[1]["kind"] == "unused"


def test_only_an_order_that_the_user_chose_is_a_sort():
    usual = (None, "", "Relevance", "best_match", "bestMatch", "_score desc", "Most relevant", float("nan"), "NULL")
    assert not any(map(chosen_sort, (*usual, False, "N/A", {"field": "_score"}))) and not chosen_sort("Top", ["top"])
    assert all(map(chosen_sort, ("price_asc", "Sort By Popularity", "newest", "review score", "2", "价格")))


def test_rows_of_results_make_one_search_with_its_pins_and_views_stay_apart(spark, tmp_path):
    shown = {"search_id": "s", "user_id": "u", "time": NOON, "device": "tv", "market": "de", "clicked": 0}
    rows = [shown | {"doc_id": doc, "position": at, "pinned": at != 2, "price": at} for at, doc in enumerate("abc", 1)]
    view = {"user_id": "u", "time": NOON - 5, "doc_id": "b"}
    write_lines(tmp_path / "results.jsonl", rows)
    write_lines(tmp_path / "views.jsonl", [view, view, view | {"doc_id": ["a", "c"], "action": "Order", "value": 8}])
    logs = '[[logs]]\nformat = "results"\npath = "results.jsonl"\ncontext = ["device"]\nresult_attributes = ["price"]\n'
    site = Site.of(tmp_path, logs + '[[logs]]\nformat = "views"\npath = "views.jsonl"')
    site.ok("ingest")
    (search,) = site.rows("clean/searches")
    assert (search["query"], search["market"], sorted(search["pinned"])) == ("", "de", ["a", "c"])
    assert entries(search) == [("device", "", "tv"), ("price", "a", "1"), ("price", "b", "2"), ("price", "c", "3")]
    assert table(site, "views", "doc_id", "grade", "value") == [("a", 3, 4), ("b", 1, None), ("c", 3, 4)]
    assert not site.rows("clean/clicks")


def as_of(spark, site, second):
    tables = (Table(Place(f"{site.lake}/clean/{name}")).read(spark) for name in ("users", "past_values"))
    schema = f"search_key long, user_id string, time long, results array<string>, attributes {SQL_TYPES['attributes']}"
    requests = spark.createDataFrame([(1, "u", second * 10**6, ["a", "b"], None)], schema)
    (found,) = Attributes(*tables).added_to(requests).collect()
    return [(each.name, each.doc_id, each.value) for each in found.attributes]


def test_a_search_gets_the_attributes_of_its_time_and_forget_erases_a_users(spark, tmp_path):
    settings = 'attributes = ["price"]\n[users]\npath = "users.csv"\nattributes = ["tier"]'
    site = with_catalogue(tmp_path, {"1.csv": "doc_id,title,price\na,Hat,5\nb,Cap,3\n"}, settings)
    (tmp_path / "users.csv").write_text("user_id,tier\nu,new\nv,new\n")
    site.ok("ingest")
    write_lines(tmp_path / "searches/2.jsonl", [searched("t", 86_400)])
    (tmp_path / "products/1.csv").write_text("doc_id,title,price\na,Hat,7\nb,Cap,3\n")
    (tmp_path / "users.csv").write_text("user_id,tier\nu,gold\nv,new\n")
    site.ok("ingest")
    assert as_of(spark, site, NOON + 86_400) == [("@price", "a", "price=5.0"), ("tier", None, "new")]
    assert as_of(spark, site, NOON + 2 * 86_400) == [("tier", None, "gold")]
    site.ok("forget", "u")
    assert table(site, "users", "user_id") == [("v",)] and table(site, "past_values", "name") == [("price",)]


def test_metarank_events_date_their_own_values(spark, tmp_path):
    def update(second, kind, who, **fields):
        listed = [{"name": name, "value": value} for name, value in fields.items()]
        return {"event": kind, "id": second, kind: who, "timestamp": NOON + second, "fields": listed}

    ranking = {"event": "ranking", "id": "s", "user": "u", "timestamp": NOON, "items": [{"id": "a"}]}
    items = [update(0, "item", "a", price=5, brand="x"), update(20, "item", "a", price=7)]
    site = site_with(
        tmp_path, metarank=[ranking, *items, update(1, "user", "u", age=3), update(30, "user", "u", age=4)]
    )
    site.ok("ingest")
    assert as_of(spark, site, NOON + 10) == [("@price", "a", "price=5.0"), ("age", None, "3")]
    assert as_of(spark, site, NOON + 40) == [("age", None, "4")]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ('[[rules]]\naction = "hide"\nwhere = { doc_id = "a" }', "rules.0.action"),
        ('[[rules]]\naction = "bury"', "rules.0.where"),
        ('[[rules]]\naction = "bury"\nposition = 2\nwhere = { doc_id = "a" }', "position goes with pin"),
        ('[[rules]]\naction = "bury"\nwhere = { in_stok = false }', "in_stok"),
    ],
)
def test_a_bad_rule_is_refused_by_name(spark, tmp_path, settings, named):
    site = with_catalogue(tmp_path, {"1.csv": "doc_id,title,in_stock\na,Hat,false\n"}, settings)
    refused = site.run("ingest")
    assert refused.code == 2 and named in refused.err and not site.lake.exists()
