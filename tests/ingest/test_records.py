"""One test for each way that people bring a table."""

import bz2
import gzip
import json
import tracemalloc
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet
import pytest

from slatewise.infra.store import Place
from slatewise.ingest import records
from slatewise.ingest.files import discover

HEAD = "user_id,time,query,results,clicks\n"
TIDY = HEAD + "u1,2026-03-04T10:00:00Z,red shoe,a|b,b\n007,2026-03-04T11:00:00Z,hat,c|d,\n"
TEN = int(datetime(2026, 3, 4, 10, tzinfo=UTC).timestamp()) * 10**6


def test_a_tidy_file_gives_its_rows(parse):
    clicks = [
        dict.fromkeys(("entity_id", "dwell_seconds", "position", "value"))
        | {"doc_id": "b", "action": "click", "grade": 1}
    ]
    assert parse(TIDY)[0] == {
        "kind": "search",
        "user_id": "u1",
        "time": TEN,
        "query": "red shoe",
        "results": ["a", "b"],
        "clicks": clicks,
    }


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("zst", lambda b: pa.compress(b, "zstd", asbytes=True))],
)
def test_compressed_files_are_read(parse, suffix, compress):
    assert parse(compress(TIDY.encode()), f"log.csv.{suffix}") == parse(TIDY)


def test_a_folder_gives_its_data_files_and_not_its_markers(tmp_path):
    for name, content in {
        "date=1/a.csv": "x",
        "date=1/_SUCCESS": "x",
        "date=1/.a.csv.crc": "x",
        "empty.csv": "",
        "_temporary/b.csv": "x",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    assert (
        list(discover(Place(str(tmp_path)))) == list(discover(Place(f"{tmp_path}/*"))) == [f"{tmp_path}/date=1/a.csv"]
    )


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + TIDY,
        TIDY.replace("\n", "\r\n"),
        TIDY.replace("\n", "\n\n,,,,\n"),
        "Search log, March\n\n" + TIDY,
        TIDY.replace("007", HEAD + "007"),
        TIDY.replace(",", ";"),
        TIDY.replace(",", "\t"),
        TIDY.replace("user_id,time", " User ID ,TIME"),
        (
            "clicks,x,results,query,time,user_id\nb,1,a|b,red"
            " shoe,2026-03-04T10:00:00Z,u1\n,2,c|d,hat,2026-03-04T11:00:00Z,007\n"
        ),
        TIDY.replace("a|b", '"[""a"", ""b""]"').replace("c|d", "\"['c', 'd']\""),
        TIDY.replace("a|b", '"a, b"').replace("c|d", '"c,d"'),
        TIDY.replace("|", " "),
    ],
    ids=[
        "BOM",
        "CRLF",
        "blank rows",
        "title",
        "header again",
        "semicolons",
        "tabs",
        "header case",
        "order",
        "JSON list",
        "commas",
        "spaces",
    ],
)
def test_an_ordinary_file_gives_the_rows_of_a_tidy_one(parse, content):
    assert parse(content) == parse(TIDY)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_quoted_cells_hold_separators_quotes_and_line_breaks(parse, delimiter):
    content = (HEAD + 'u,2026-03-04,"a, ""b""\nc",a|b,\n').replace(",", delimiter)
    assert [row["query"] for row in parse(content)] == [" ".join(f'a{delimiter} "b" c'.split())]


def test_a_bare_quote_in_a_tsv_is_text(parse):
    queries = ['"red shoe', '24" tv"', '"exact phrase"', "hat"]
    content = HEAD.replace(",", "\t") + "".join(f"u\t2026-03-04\t{query}\ta\t\n" for query in queries)
    assert [row["query"] for row in parse(content)] == queries


def test_an_unclosed_quote_in_a_csv_costs_one_row(parse):
    assert [row.get("reason", "kept") for row in parse(TIDY.replace("red", '"red'))] == [
        "a quote is not closed",
        "kept",
    ]


def test_header_names_the_columns_of_a_file_with_none(parse):
    assert parse(TIDY.removeprefix(HEAD), header=HEAD.strip().split(",")) == parse(TIDY)


def test_another_encoding_is_named_and_never_garbled(parse):
    content = TIDY.replace("hat", "帽子").encode("gbk")
    assert "log.csv is not utf-8 text. Set encoding" in parse(content)
    assert parse(content, encoding="gbk")[1]["query"] == "帽子"


def test_ids_are_text_digit_for_digit(parse, tmp_path):
    row = {"user_id": 1234567890123456789, "time": TEN, "query": "q", "results": [7, 9007199254740993]}
    pyarrow.parquet.write_table(pa.Table.from_pylist([row]), tmp_path / "log.parquet")
    for rows in (parse(json.dumps(row), "log.jsonl"), parse(None, "log.parquet")):
        assert (rows[0]["user_id"], rows[0]["results"]) == ("1234567890123456789", ["7", "9007199254740993"])
    assert parse(TIDY)[1]["user_id"] == "007"


@pytest.mark.parametrize("word", ["null", "NA", "nan", "none", "true"])
def test_words_that_look_like_nulls_are_queries(parse, word):
    assert parse(TIDY.replace("hat", word))[1]["query"] == word.lower()


def results(clicked="1", dwell=""):
    return (
        f"search_id;user_id;time;query;doc_id;position;clicked;dwell_seconds\ns;u;2026-03-04;q;a;1;{clicked};{dwell}\n"
    )


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("true", "FALSE"), ("Yes", "no")])
def test_clicked_is_a_flag_however_it_is_spelt(parse, yes, no):
    assert ["clicks" in parse(results(word), format="results")[0] for word in (yes, no)] == [True, False]


def test_decimal_commas_are_read_and_a_doubtful_one_is_asked_about(parse):
    assert parse(results(dwell="12,5"), format="results")[0]["clicks"][0]["dwell_seconds"] == 12.5
    doubtful = results(dwell="1,234").replace(";", "\t")
    assert "'1,234' in column 'dwell_seconds' can be read in two ways. Set decimal" in parse(doubtful, format="results")
    assert parse(doubtful, format="results", decimal=".")[0]["clicks"][0]["dwell_seconds"] == 1234


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-04T10:00:00+00:00",
        "2026-03-04T10:00:00.000+0000",
        "2026-03-04 10:00:00 UTC",
        "2026-03-04 19:00:00",
        "2026/03/04 19:00",
        "4 Mar 2026 19:00:00",
        TEN // 10**6,
        TEN // 1000,
        TEN,
    ],
)
def test_times_are_one_instant_however_they_are_written(parse, written):
    assert parse(TIDY.replace("2026-03-04T10:00:00Z", str(written)), zone="Asia/Tokyo")[0]["time"] == TEN


@pytest.mark.parametrize(
    "written",
    [
        "2025-10-26 02:30:00",
        "2025-03-30 02:30:00",
        "2026-03-04",
        "2026-03-04T10:00:00.25+09:00",
        TEN // 1000,
        TEN * 1000,
    ],
    ids=["hour that comes twice", "hour that is skipped", "date", "offset", "ms", "ns"],
)
def test_a_bad_row_does_not_change_how_its_neighbours_are_read(parse, written):
    row = json.dumps({"user_id": 7, "time": written, "query": "Q", "results": [" a", "", "b"], "clicks": ["b"]})
    odd = json.dumps({"user_id": "u", "time": "soon", "query": 1, "results": "a|b", "clicks": [{"doc_id": 1}]})
    (alone,), (beside, bad) = (parse(text, "log.jsonl", zone="Europe/Paris") for text in (row, f"{row}\n{odd}"))
    assert alone == beside and alone["results"] == ["a", "b"] and bad["reason"].startswith("time is not")


def test_parquet_text_that_was_written_as_bytes_is_text(parse, tmp_path):
    row = {"user_id": b"u1", "time": TEN, "query": "café".encode(), "results": [b"a"]}
    pyarrow.parquet.write_table(pa.Table.from_pylist([row]), tmp_path / "log.parquet")
    assert [parse(None, "log.parquet")[0][name] for name in ("user_id", "query", "results")] == ["u1", "café", ["a"]]


def test_sparks_parquet_times_are_instants_whatever_the_zone_setting(parse, tmp_path):
    row = {"user_id": "u", "time": datetime(2026, 3, 4, 10, tzinfo=UTC), "query": "q", "results": ["a"]}
    pyarrow.parquet.write_table(pa.Table.from_pylist([row]), tmp_path / "log.parquet", flavor="spark")
    assert parse(None, "log.parquet", zone="Asia/Tokyo")[0]["time"] == TEN


def test_a_date_that_could_be_either_way_round_needs_time_format(parse):
    content = TIDY.replace("2026-03-04T10:00:00Z", "04/03/2026 10:00")
    assert "'04/03/2026 10:00' in column 'time' can be read in two ways. Set time_format" in parse(content)
    assert parse(content, time_format="%d/%m/%Y %H:%M")[0]["time"] == TEN


@pytest.mark.parametrize("written", ["0", "1970-01-01T00:00:05Z", f"{datetime.now().year + 2}-01-01"])
def test_a_wrong_clock_is_rejected(parse, written):
    assert parse(TIDY.replace("2026-03-04T10:00:00Z", written))[0]["reason"].startswith("time is before 1990 or in the")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"query": "x" * 2001}, "query longer than 2,000"),
        ({"results": list(range(10_001))}, "results holds more than 10,000"),
        ({"x": "x" * 4_000_001}, "row longer than 4,000,000"),
    ],
    ids=["query", "list", "row"],
)
def test_a_row_past_a_limit_is_rejected_by_name(parse, change, reason):
    assert parse(json.dumps({"user_id": "u", "time": TEN, "query": "q", "results": []} | change), "log.jsonl")[0][
        "reason"
    ].startswith(reason)


def test_a_cut_gzip_file_is_named(parse):
    assert "log.csv.gz cannot be read to its end" in parse(gzip.compress((TIDY * 500).encode())[:-20], "log.csv.gz")


def test_a_missing_column_is_named_with_those_that_there_are(parse):
    assert "has no column 'user_id'; it has who, time, query" in parse(TIDY.replace("user_id", "who"))


def test_a_document_loses_its_html_and_keeps_its_attributes(parse):
    (row,) = parse(
        "doc_id,title,text,price,brand\nd,,<p>Tom &amp; <b>Jerry</b></p> 1 < 2,9.5,Acme\n",
        format="documents",
        attributes=["price", "brand"],
    )
    assert (row["text"], row["numbers"], row["categories"]) == (
        "Tom & Jerry 1 < 2",
        [("price", 9.5)],
        [("brand", ["acme"]), ("price", ["9.5"])],  # the whole column decides later which it is
    )


def test_ubi_comes_plain_in_bulk_or_wrapped(parse):
    query = {
        "query_id": "s",
        "client_id": "c",
        "user_query": "Q",
        "timestamp": TEN // 1000,
        "query_response_object_ids": ["a", 2],
    }
    attributes = {"object": {"object_id": 2}, "position": {"ordinal": {"index": 1}}}
    event = {
        "action_name": "add_to_cart",
        "query_id": "s",
        "client_id": "c",
        "user_id": "u",
        "timestamp": TEN,
        "event_attributes": attributes,
    }
    lines = [{"index": {"_index": "ubi_queries"}}, query, {"_source": event}, event | {"action_name": "hover"}]
    content = "\n".join(map(json.dumps, lines))
    found, cart, hover = parse(content, "ubi.ndjson", "ubi")
    assert (
        found["results"],
        cart["user_id"],
        cart["clicks"][0]["doc_id"],
        cart["clicks"][0]["grade"],
        hover["kind"],
    ) == (["a", "2"], "c", "2", 2, "unused")
    assert parse(content, "ubi.ndjson", "ubi", user="user_id")[1]["user_id"] == "u"


def test_metarank_comes_as_lines_or_as_one_array(parse):
    events = [
        {
            "event": "item",
            "id": "1",
            "item": "a",
            "timestamp": "1772618400000",
            "fields": [{"name": "title", "value": "Hat"}, {"name": "tags", "value": ["X"]}],
        },
        {
            "event": "ranking",
            "id": "s",
            "user": "u",
            "timestamp": TEN // 1000,
            "fields": [{"name": "query", "value": "hat"}],
            "items": [{"id": "a"}],
        },
        {
            "event": "interaction",
            "id": "2",
            "user": "u",
            "timestamp": "2026-03-04T10:00:00Z",
            "type": "click",
            "fields": {},
            "item": "a",
        },
    ]
    item, ranking, click = rows = parse("\n".join(map(json.dumps, events)), "m.jsonl", "metarank")
    assert (item["document"]["categories"], ranking["query"], ranking["results"], click["time"]) == (
        [("tags", ["x"])],
        "hat",
        ["a"],
        TEN,
    )
    assert parse(json.dumps(events, indent=2), "m.json", "metarank") == rows


def outcomes(rows):
    return [row.get("reason") or row["query"] for row in rows]


@pytest.mark.parametrize("delimiter", ",;")
def test_two_stray_quotes_do_not_merge_the_rows_between_them(parse, delimiter):
    rows = (f"u{n},2026-03-04T10:0{n}:00Z,{query},a|b,\n" for n, query in enumerate(['"red shoe', "hat", 'tv 24"']))
    found = parse((HEAD + "".join(rows)).replace(",", delimiter))
    assert outcomes(found) == ["a quote is not closed", "hat", 'tv 24"']


def test_a_description_with_line_breaks_and_commas_stays_one_cell(parse):
    (row,) = parse('doc_id,title,text\n12,Hat,"Sizes:\nsmall, medium, large\nred, green, blue"\n', format="documents")
    assert row["text"] == "Sizes: small, medium, large red, green, blue"


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_a_truncated_character_costs_one_row(parse, name):
    head, row = {
        "log.csv": (HEAD, "u,2026-03-04,{},a,\n"),
        "log.jsonl": ("", '{{"user_id": "u", "time": "2026-03-04", "query": "{}", "results": []}}\n'),
    }[name]
    content = (head + "".join(map(row.format, ["hat"] * 30 + ["café"]))).encode().replace(b"\xa9", b"")
    assert outcomes(parse(content, name)) == ["hat"] * 30 + ["not utf-8 text"]


def test_another_encoding_stops_the_run_even_where_few_rows_show_it(parse):
    content = HEAD + "u,2026-03-04,hat,a,\n" * 500 + "u,2026-03-04,café,a,\n" * 3
    assert "Set encoding" in parse(content.encode("cp1252")) and "Set encoding" in parse(TIDY.encode("utf-16"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"time": "1e9999999999999999999999"}, "time is not ISO 8601"),
        ({"time": "-" * 100_000}, "time is not ISO 8601"),
        ({"results": "[" + "-" * 100_000 + "1]"}, "an id longer than"),
        ({"results": "[0x" + "f" * 10_000 + "]"}, "an id longer than"),
        ({"results": "[" * 100_000 + "]" * 100_000}, "an id longer than"),
        ({"results": "[" + "'a'," * 500_000 + "]"}, "a list that is not JSON"),
    ],
    ids=["exponent", "signs in a time", "signs in a list", "huge number", "brackets", "long list"],
)
def test_a_cell_that_would_exhaust_a_parser_is_one_rejected_row(parse, change, reason):
    row = {"user_id": "u", "time": TEN, "query": "q", "results": []}
    bad, good = outcomes(parse(f"{json.dumps(row | change)}\n{json.dumps(row)}", "log.jsonl"))
    assert bad.startswith(reason) and good == "q"


def test_a_json_array_that_is_too_deep_or_cut_short_is_named(parse):
    assert "at row 2, it is nested too deeply" in parse(
        '[{}, {"a": ' + "[" * 100_000 + "]" * 100_000 + "}]", "log.json"
    )
    assert "not a valid JSON array" in parse('[{"a": 1}, {"a": 2}', "log.json")


@pytest.mark.parametrize("start", [b"{", b'[{"a": "', HEAD.encode()], ids=["lines", "array", "table"])
def test_a_line_of_any_length_is_refused_in_bounded_memory(parse, start):
    content = gzip.compress(start) + gzip.compress(b"x" * (1 << 20)) * 200
    tracemalloc.start()
    found, peak = parse(content, "log.gz"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "4,000,000 characters" in str(found) and peak < 100 << 20


def test_a_json_array_is_read_across_the_pieces_that_it_is_held_in(parse, monkeypatch):
    rows = [{"user_id": n, "time": TEN, "query": "], " * (n % 7), "results": [n]} for n in range(300)]
    whole = parse("\n".join(map(json.dumps, rows)), "log.jsonl")
    monkeypatch.setattr(records, "ROW_LIMIT", 200)
    monkeypatch.setattr(records, "BLOCK_BYTES", 50)
    assert parse(json.dumps(rows), "log.json") == parse(json.dumps(rows, indent=1), "log.json") == whole


@pytest.mark.parametrize("kind", [pa.binary(), pa.string()])
def test_broken_text_in_parquet_costs_its_own_row(parse, tmp_path, kind):
    queries, ids = (pa.array(texts).view(kind) for texts in ([b"caf\xc3", b"hat", b"cap"], [b"a", b"\xff", b"b"]))
    columns = {"user_id": [1, 2, 3], "time": [TEN] * 3, "query": queries}
    results = pa.ListArray.from_arrays([0, 1, 2, 3], ids)
    pyarrow.parquet.write_table(pa.table(columns | {"results": results}), tmp_path / "log.parquet")
    found = parse(None, "log.parquet")
    assert outcomes(found)[:2] == [f"text that is not valid Unicode (column '{name}')" for name in ("query", "results")]
    assert (found[2]["query"], found[2]["results"]) == ("cap", ["b"])
