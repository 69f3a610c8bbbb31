from collections import defaultdict

from slatewise.features.ranking.spark.slate_requests import slate_requests
from slatewise.infra.search_columns import SQL_TYPES
from slatewise.infra.settings import Settings

SETTINGS = Settings(lake="unused", logs=[{"format": "clicks", "path": "unused"}])
SEARCHES = (
    "search_key long, user_id string, time long, query string, results array<string>, first_position int,"
    " sort string, market string, pinned array<string>, engine_results array<string>,"
    f" clicks array<struct<doc_id: string>>, attributes {SQL_TYPES['attributes']}"
)


def test_a_slate_has_every_filter_and_page_in_its_market_and_no_one_visitor_decides_its_first_list(spark):
    def searched(time, user, results, position=1, sort=None, market=None, pinned=None):
        return time, user, time, "q", list(results), position, sort, market, pinned, None, None, None

    rows = [searched(n, f"u{n}", "abc") for n in range(12)] + [
        searched(20, "u0", "klm", position=11),
        searched(21, "u1", "vwxyz", pinned=["v"]),
        searched(22, "u2", "pqr", sort="price"),
        searched(23, "u3", "def", market="de"),
        searched(24, "filtered", "a"),
    ]
    found, slates = (
        slate_requests(spark.createDataFrame(rows, SEARCHES), SETTINGS, [100], lambda rows: rows).collect(),
        defaultdict(list),
    )
    for row in sorted(found, key=lambda row: row.list_number or 0):
        slates[row.user_id, row.market].append("".join(row.results) + "".join(row.pinned).upper())
    assert slates[None, None] == ["abcV", "vwxyzV", "klmV"] and slates[None, "de"] == slates["u3", "de"] == ["def"]
    assert [slates[user, None] for user in ("u0", "u1", "u2", "filtered")] == [
        ["abc", "klm"],
        ["vwxyzV", "abcV"],
        ["abc"],
        ["a", "abc"],
    ]
