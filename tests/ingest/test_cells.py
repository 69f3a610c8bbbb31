"""A cell is read whole, or refused with its column's name."""

import json

import pytest

from tests.ingest.test_records import HEAD, TEN


def csv_row(*cells):
    return ",".join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


def search(parse, results="a|b", clicks="", time="2026-03-04", user="u", query="q", **settings):
    found = parse(HEAD + csv_row(user, time, query, results, clicks), **settings)
    return found if isinstance(found, str) else found[0]


@pytest.mark.parametrize(
    ("cell", "ids"),
    [
        ("['A1' 'A2'\n 'A 3']", ["A1", "A2", "A 3"]),
        ("[ 1 20\n 3]", ["1", "20", "3"]),
        ("[11. 12.]", ["11", "12"]),
        ("array(['a', 'b'], dtype=object)", ["a", "b"]),
        ("[np.str_('a'), np.int64(7)]", ["a", "7"]),
        ("[1234_1, 1234_2]", ["1234_1", "1234_2"]),
        ("[007, 0x1F, 1e5]", ["007", "0x1F", "1e5"]),
        ("[1.10, 1.2]", ["1.10", "1.2"]),
        ("""["it's", 'a,b', None, 'None']""", ["it's", "a,b", "None"]),
        ("('a',)", ["a"]),
        ("{'a', 'b'}", ["a", "b"]),
        ('{a,"b c",NULL,"d\\"e"}', ["a", "b c", 'd"e']),
        ("{a}", ["a"]),
        ("ARRAY[1,2]", ["1", "2"]),
        ('"a","b"', ["a", "b"]),
        ("a\nb\tc", ["a", "b", "c"]),
        ("WrappedArray(a, b)", ["a", "b"]),
        ("{1-A}|{2-B}", ["{1-A}", "{2-B}"]),
        ("(new) hat|cap", ["(new) hat", "cap"]),
        ('["-", "NULL"]', ["-", "NULL"]),
        ("NA|null|007", ["NA", "null", "007"]),
        *((nothing, []) for nothing in ("NULL", "\\N", "-", "{}", "[]", "()", "nan", "None")),
    ],
)
def test_a_list_is_read_however_it_was_printed(parse, cell, ids):
    assert search(parse, cell)["results"] == ids


@pytest.mark.parametrize("cell", ["[1 2 3 ... 98 99]", "['a' ... 'z']", '["a", "b", "c', "['a', 'b]", "[a, b"])
def test_a_list_that_was_cut_short_is_rejected(parse, cell):
    assert search(parse, cell)["reason"].endswith("(column 'results')")


@pytest.mark.parametrize("nothing", ["NULL", "\\N", "-"])
def test_a_mark_for_nothing_is_no_user_no_query_and_no_click(parse, nothing):
    assert search(parse, user=nothing, query=nothing, clicks=nothing).keys() == {"kind", "time", "results"}


def test_clicks_may_be_printed_objects(parse):
    (click,) = search(parse, clicks="[{'doc_id': 'b', 'dwell_seconds': 4.5}]")["clicks"]
    assert (click["doc_id"], click["dwell_seconds"]) == ("b", 4.5)


def test_whole_numbers_that_pandas_wrote_as_floats_are_restored_and_versions_are_not(parse):
    found = search(parse, "11|12", "12.0", user="7.0")
    assert (found["user_id"], found["clicks"][0]["doc_id"]) == ("7", "12")
    assert search(parse, "1.0|1.1")["results"] == ["1.0", "1.1"] and search(parse, user='="007"')["user_id"] == "007"


@pytest.mark.parametrize("mangled", ["4.00638E+12", "4,00638E+12", "1e+16"])
def test_an_id_that_a_spreadsheet_rounded_is_rejected(parse, mangled):
    content = (HEAD + csv_row(mangled, "2026-03-04", "q", "12e45", "")).replace("user_id", "who")
    assert parse(content, columns={"user_id": "who"})[0]["reason"].endswith("as text (column 'who')")


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        ("Wed Mar 04 2026 02:00:00 GMT-0800 (PST)", None),
        ("Wed Mar 04 2026 11:00:00 GMT+0100 (Central European Standard Time)", None),
        ("Wed, 04 Mar 2026 05:00:00 EST", None),
        ("Wed Mar 04 10:00:00 UTC 2026", None),
        ("Wed Mar 04 18:00:00 CST 2026", None),
        ("2026-03-04 15:30:00 +05:30", None),
        ("2026-03-04 11:00:00 UTC+01", None),
        ("2026-03-04T11:00+01:00[Europe/Paris]", None),
        ("Wed, 04 Mar 2026 10:00:00 -0000", None),
        ("2026-03-04T10:00:00Z", "%Y-%m-%dT%H:%M:%SZ"),
        ("04.03.2026 10:00 UTC", "%d.%m.%Y %H:%M %Z"),
        ("Mar 4, 2026 @ 18:00:00.000", "%b %d, %Y @ %H:%M:%S.%f"),
        ("04.03.2026 18:00", "%d.%m.%Y %H:%M"),
        ("18:00 04-03-2026", "%H:%M %d-%m-%Y"),
    ],
)
def test_the_zone_that_a_time_names_is_used(parse, written, pattern):
    assert search(parse, time=written, time_format=pattern, zone="Asia/Shanghai")["time"] == TEN


@pytest.mark.parametrize(
    "written", ["Wed Mar 04 11:00:00 CET 2026", "2026-03-04 11:00:00 Europe/Paris", "4 Mar 2026 10:00 IST"]
)
def test_a_time_whose_zone_is_not_understood_is_rejected(parse, written):
    assert "zone is not understood" in search(parse, time=written)["reason"]


def test_an_epoch_that_a_spreadsheet_rounded_is_rejected(parse):
    assert "lost digits" in search(parse, time="1.77236E+12")["reason"]


def test_the_advice_on_dates_follows_the_whole_column(parse):
    content = HEAD + "".join(csv_row("u", time, "q", "a", "") for time in ("03/04/2026 9:00 PM", "03/25/2026 1:00 AM"))
    assert parse(content).endswith('Set time_format = "%m/%d/%Y %I:%M %p".')


def prices(parse, *cells, delimiter=","):
    rows = "".join(f'd{n}{delimiter}t{delimiter}"{cell}"\n' for n, cell in enumerate(cells))
    found = parse(delimiter.join(("doc_id", "title", "price\n")) + rows, format="documents", attributes=["price"])
    return found if isinstance(found, str) else [dict(row["numbers"]).get("price") for row in found]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (("12.50 USD", "1250.00 USD"), [12.5, 1250]),
        (("$1,250", "$9.99", "-$3"), [1250, 9.99, -3]),
        (("1.500 €", "79,95 €", "1.249,5 €", "12,- €"), [1500, 79.95, 1249.5, 12]),
        (("CHF 1'250.50", "1\u202f250", "1,23,456.00"), [1250.5, 1250, 123456]),
        (("1.500", "2"), [1.5, 2]),
        (("3M", "1_000", "10 20", "RTX 4090", "Infinity"), [None] * 5),
    ],
)
def test_a_number_may_have_a_currency_and_thousands_marks(parse, cells, numbers):
    assert prices(parse, *cells) == numbers


def test_numbers_that_cannot_be_told_apart_stop_the_run(parse):
    assert "'1.500' in column 'price' can be read in two ways" in prices(parse, "12", "1.500", delimiter=";")
    assert "another currency" in prices(parse, "12 USD", "12 EUR")


def test_json_rows_are_read_end_to_end_and_in_an_array_to_a_line(parse):
    rows = [json.dumps({"user_id": n, "time": TEN, "query": "}{", "results": []}) for n in range(4)]
    tidy = parse("\n".join(rows), "log.json")
    arrays = f"[{rows[0]}]\n[{rows[1]}, {rows[2]}]\n[]\n{rows[3]}\n"
    for content in ("".join(rows), arrays, f"[{rows[0]}]\n" + "\n".join(rows[1:]), "".join(f"[{row}]" for row in rows)):
        assert parse(content, "log.json") == tidy
    assert [row["kind"] for row in parse("".join(rows)[:-5], "log.json")] == ["search"] * 3 + ["rejected"]
    assert "rows end to end" in parse(rows[0] * 70_000, "log.json")
