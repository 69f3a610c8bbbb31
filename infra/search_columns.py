"""The optional columns about a search. Declaring one here carries it through every path that a search takes.

A column is read from every log format, stored in `events/` and `clean/searches`, and joined to the log that features
are made from. With `in_requests`, `rerank` and the scorer take it too, and features find it in `Requests.columns`.
The next `ingest` after a change reads the log files again; rows whose files are gone have a null.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

SQL_TYPES = {
    "id": "string",
    "ids": "array<string>",
    "number": "double",
    "flag": "boolean",
    "sort": "string",
    "attributes": "array<struct<name: string, doc_id: string, value: string>>",
}


@dataclass(frozen=True)
class SearchColumn:
    """The declaration of one optional column about a search."""

    name: str
    kind: Literal["id", "ids", "number", "flag", "sort", "attributes"]
    in_requests: bool = False  # it is known before the results are shown, so a ranker may use it
    only_in: str | None = None  # the one log format that has it
    on_clicks: bool = False  # a click keeps it, for when its search is not in the log

    @property
    def sql_type(self) -> str:
        return SQL_TYPES[self.kind]


SEARCH_COLUMNS = (
    SearchColumn("session_id", "id"),
    SearchColumn("entities", "ids", only_in="searches"),  # the panel that was shown
    SearchColumn("engine_results", "ids"),  # the engine's own order, where what was shown had been re-ranked
    SearchColumn("variant", "id", on_clicks=True),  # the arm of an A/B test
    SearchColumn("shuffled", "flag", in_requests=True),  # the whole list was shown in random order
    SearchColumn("swap_seed", "id"),  # of a random swap near the top
    SearchColumn("interleaved", "ids"),  # in an interleaved list, the results that Slatewise's team drafted
    SearchColumn("market", "id", in_requests=True, on_clicks=True),  # a site or locale
    SearchColumn("sort", "sort", in_requests=True, on_clicks=True),  # the order that the user chose; null for relevance
    SearchColumn("pinned", "ids", in_requests=True),  # the results that hold their place
    # The values of `context`, with no doc_id, and of `result_attributes`. No file has a column of this name.
    SearchColumn("attributes", "attributes", in_requests=True, on_clicks=True),
)
LOGGED_COLUMNS = tuple(column for column in SEARCH_COLUMNS if column.kind != "attributes")
CLICK_COLUMNS = tuple(column for column in SEARCH_COLUMNS if column.on_clicks)
REQUEST_COLUMNS = tuple(column for column in SEARCH_COLUMNS if column.in_requests)
# A request has these under their own names, so no attribute may take one.
RESERVED = {"request_id", "user_id", "time", "query", "results", *(column.name for column in REQUEST_COLUMNS)}
