import pytest

from slatewise.features.ranking.spark.slate_requests import slate_requests
from slatewise.infra.settings import Settings

SETTINGS = Settings(lake="unused", logs=[{"format": "clicks", "path": "unused"}])
SEARCHES = (
    "search_key long, user_id string, time long, query string, results array<string>, first_position int,"
    " engine_results array<string>, clicks array<struct<doc_id: string>>"
)


@pytest.mark.parametrize(
    ("results", "position", "own"),
    [(list("klm"), 11, list("abc")), (list("vwxyz"), 1, list("vwxyz"))],
    ids=["page two", "a filter"],
)
def test_one_visitors_odd_list_is_not_the_shared_slates_candidates(spark, results, position, own):
    rows = [(n, f"u{n}", n, "q", list("abc"), 1, None, None) for n in range(12)]
    rows.append((99, "u0", 99, "q", results, position, None, None))
    found = slate_requests(spark.createDataFrame(rows, SEARCHES), SETTINGS, [100]).collect()
    assert {row.user_id: row.results for row in found if row.user_id in (None, "u0")} == {None: list("abc"), "u0": own}
