import json

import pytest

from tests.ingest.test_ingest import NOON, clicked, searched, site_with
from tests.support import write_lines


def with_catalogue(folder, files, settings="", **logs):
    site = site_with(folder, **logs or {"searches": [searched("s", 0)]})
    site.config.write_text(f'{site.config.read_text()}[documents]\npath = "products"\n{settings}')
    (folder / "products").mkdir()
    for name, content in files.items():
        file = folder / "products" / name
        file.write_text(content) if isinstance(content, str) else write_lines(file, content)
    return site


def documents(site):
    rows = site.rows("clean/documents")
    return {row["doc_id"]: (row["title"], dict(row["numbers"]) | dict(row["categories"])) for row in rows}


def test_a_row_updates_the_fields_that_it_has_and_a_null_or_a_later_files_blank_clears_one(spark, tmp_path):
    head = "doc_id,title,brand,price\n"
    files = {
        "1.csv": head + "a,Hat,Acme,5\na,,\\N,7\nb,Cap,Acme,3\nb,Cap,,NULL\nc,Mug,Kiln,9\nd,Pot,Kiln,4\nTotal,,,28\n",
        "2.csv": head + "c,Mug,,9\n",
        "10.csv": "doc_id,price\nc,8\n",
        "3.jsonl": [{"doc_id": "d", "price": None}, {"doc_id": "b", "title": "Red cap"}],
    }
    site = with_catalogue(tmp_path, files, 'attributes = ["brand", "price"]')
    site.ok("ingest")
    assert documents(site) == {
        "a": ("Hat", {"brand": ["acme"], "price": 7}),
        "b": ("Red cap", {"brand": ["acme"]}),
        "c": ("Mug", {"price": 8}),
        "d": ("Pot", {"brand": ["kiln"]}),
    }


def test_a_path_gives_the_least_of_its_variants_prices_and_a_nested_null_clears(parse):
    row = {"doc_id": "a", "title": "Hat", "variants": [{"price": "12.00"}, {"price": "9.50"}], "sale": {"price": None}}
    (found,) = parse(json.dumps(row), "p.jsonl", "documents", attributes=["variants.price", "sale.price"])
    assert (found["numbers"], found["cleared"]) == ([("variants.price", 9.5)], ["@sale.price"])


def test_item_events_update_and_clear_fields_across_nights(spark, tmp_path):
    def item(second, **fields):
        listed = [{"name": name, "value": value} for name, value in fields.items()]
        return {"event": "item", "id": second, "item": "a", "timestamp": NOON + second, "fields": listed}

    ranking = {"event": "ranking", "id": "s", "user": "u", "timestamp": NOON, "items": [{"id": "a"}]}
    site = site_with(tmp_path, metarank=[item(0, title="Hat", brand="Acme", price=12.5, sale=3), ranking])
    site.ok("ingest")
    write_lines(tmp_path / "metarank/2.jsonl", [item(1, price=9.5), item(2, sale=None)])
    site.ok("ingest")
    assert documents(site) == {"a": ("Hat", {"brand": ["acme"], "price": 9.5})}


def test_an_attributes_type_belongs_to_its_column(spark, tmp_path):
    content = "doc_id,title,brand,price,size\na,A,1664,$5,38\nb,B,Acme,call us,40\nc,C,None,$7,XL\nd,D,3M,N/A,42\n"
    site = with_catalogue(
        tmp_path, {"1.csv": content}, 'attributes = ["brand", "price", "size"]\ncategories = ["size"]'
    )
    found = json.loads(site.ok("validate", "--json"))
    assert found["attributes"] == {"brand": "category", "price": "number", "size": "category"}
    assert "1 of price, such as 'call us'" in found["mismatches"]["attributes"]
    site.ok("ingest")
    assert [documents(site)[name][1] for name in "abc"] == [
        {"brand": ["1664"], "price": 5, "size": ["38"]},
        {"brand": ["acme"], "size": ["40"]},
        {"brand": ["none"], "price": 7, "size": ["xl"]},
    ]


def test_validate_shows_rows_as_they_were_read_and_the_columns_that_were_not(spark, tmp_path):
    searches = [searched("s", 0, query="Red  HAT", clicks=["b"], device={"os": "x"})]
    site = with_catalogue(tmp_path, {"1.csv": "doc_id,title,colour\na,Hat,red\nb,Cap,tan\n"}, searches=searches)
    out = site.ok("validate")
    assert '"query": "red hat", "results": ["a", "b"]' in out and '"doc_id": "b", "position": 2' in out
    assert "as searches: device.os" in out and "as documents: colour" in out and "2026-03-04T12:00:00+00:00 to" in out


@pytest.mark.parametrize(
    ("catalogued", "click", "cause"),
    [
        ("1", {}, "lacks 24 of 24 ids sampled from the log, such as 'a'; its own look like '1'"),
        ("ab", {"doc_id": "A"}, "12 name a document that their search did not list"),
        ("ab", {"search_id": "other"}, "12 find no search"),
    ],
)
def test_inputs_that_do_not_fit_together_stop_every_night_until_they_do(spark, tmp_path, catalogued, click, cause):
    logs = {"searches": [searched(n, n) for n in range(12)], "clicks": [clicked(n, n) | click for n in range(12)]}
    site = with_catalogue(tmp_path, {"1.jsonl": [{"doc_id": doc, "title": doc} for doc in catalogued]}, **logs)
    for command in ("validate", "nightly", "nightly", "featurize")[bool(click) :]:
        refused = site.run(command)
        assert refused.code == 2 and cause in refused.err
    write_lines(tmp_path / "products/1.jsonl", [{"doc_id": doc, "title": doc} for doc in "ab"])
    write_lines(tmp_path / "clicks/1.jsonl", [clicked(n, n) for n in range(12)])
    site.ok("ingest", "--set", "logs.1.allow_shrink=true")
