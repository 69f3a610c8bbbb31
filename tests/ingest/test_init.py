import json
import tomllib

import pytest

from tests.support import slatewise


@pytest.fixture
def init(tmp_path):
    def init(content, name="data.csv"):
        (tmp_path / name).write_text(content)
        assert slatewise("init", tmp_path / name, "--config", tmp_path / "s.toml").code == 0
        return (text := (tmp_path / "s.toml").read_text()), tomllib.loads(text)

    return init


@pytest.mark.parametrize("content", ["colour,weight\nred,3\n", 'ubi_queries\t{"query_id": "q"}\n', "id,to\n1,2\n"])
def test_a_file_that_is_not_recognised_is_said_to_be_so(init, content):
    text, settings = init(content)
    assert "is not recognised" in text and "relations" not in settings and "data.csv" not in str(settings)


@pytest.mark.parametrize(
    ("content", "missing"),
    [
        ("search_id,session_id,time,query,doc_id,position,clicked\ns,v,2026-03-04,q,a,1,0\n", None),
        ("qid,user,time,query,sku,rank\n" + "".join(f"s,u,2026-03-04,q,d{n},{n}\n" for n in (1, 2, 3)), "clicked"),
    ],
)
def test_a_table_of_shown_results_is_never_taken_for_clicks(init, content, missing):
    text, settings = init(content)
    assert settings["logs"][0]["format"] == "results"
    assert f"add to `columns`: {missing}." in text if missing else settings["logs"][0]["user"] == "session_id"


@pytest.mark.parametrize(
    ("later", "pattern"), [("03/25/2026", "%m/%d/%Y %H:%M"), ("25/03/2026", "%d/%m/%Y %H:%M"), ("03/05/2026", None)]
)
def test_the_order_of_day_and_month_is_set_only_where_the_dates_show_it(init, later, pattern):
    text, settings = init(f"user_id,time,query,results\nu,03/04/2026 10:00,q,a\nu,{later} 10:00,q,a\n")
    assert settings["logs"][0].get("time_format") == pattern and ("Choose one" in text) == (not pattern)


def test_nested_fields_are_mapped_by_their_paths(init):
    row = {"@timestamp": "2026-03-04", "user": {"id": "u"}, "search": {"query": "q"}, "document": {"id": "a"}}
    assert init(json.dumps(row), "events.ndjson")[1]["logs"][0]["columns"] == {
        "user_id": "user.id",
        "time": "@timestamp",
        "query": "search.query",
        "doc_id": "document.id",
    }


def test_counts_are_not_taken_for_lists_and_mixed_events_are_pointed_out(init):
    text, settings = init("user,time,query,results,result_ids,type\nu,2026-03-04,q,25,a|b,x\nu,2026-03-04,q,3,c,y\n")
    assert settings["logs"][0]["columns"]["results"] == "result_ids" and '# where = { "type" = ' in text
