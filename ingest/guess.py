"""A first guess at what a file is, for `init`. The user confirms it."""

from __future__ import annotations

from typing import Any

from slatewise.infra.settings import Source
from slatewise.infra.store import Place
from slatewise.ingest.catalogues import CATALOGUES
from slatewise.ingest.columns import as_list
from slatewise.ingest.input_format import InputFormat
from slatewise.ingest.records import Block, Fields, Records, plain
from slatewise.ingest.tabular import CLICKS, RESULTS, SEARCHES

# Other names that logs use for each of our columns, likeliest first.
SYNONYMS = {
    "user_id": "user uid anonid customerid customer clientid visitorid visitor memberid userpseudoid",
    "time": "timestamp clicktime ts eventtime querytime datetime createdat when searchedat date",
    "query": "q querytext searchquery searchterm searchterms term keywords keyword searchtext search",
    "results": "impressions resultids docids items shown hits productids skus ranking",
    "clicks": "clicked clickeddocs clickedids clickeditems reference",
    "clicked": "click isclicked wasclicked clickbool label",
    "search_id": "queryid requestid impressionid srchid qid",
    "session_id": "session sid visitid",
    "doc_id": "documentid doc docno itemid item productid product sku clickurl url asin id",
    "entity_id": "entity id",
    "related_id": "related target to",
    "position": "rank itemrank pos ordinal",
    "dwell_seconds": "dwell dwelltime timeonpage",
    "action": "actiontype eventtype",
    "value": "revenue amount",
    "variant": "arm bucket experimentgroup",
    "title": "name productname producttitle headline",
    "text": "description body content summary",
    "name": "label title",
}
_NAMES = {ours: [plain(ours), *theirs.split()] for ours, theirs in SYNONYMS.items()}
_KNOWN = {name for names in _NAMES.values() for name in names}


def _mapping(input_format: InputFormat, columns: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return a mapping from our column names to the file's, and the required columns that nothing resembles."""
    free, found = {plain(column): column for column in columns}, {}
    for ours in "|".join(input_format.required + input_format.optional).split("|"):
        names = _NAMES.get(ours, [plain(ours)])
        if match := next(
            (name for name in names if name in free and (name != "id" or input_format in CATALOGUES.values())), None
        ):
            found[ours] = free.pop(match)
    return found, [need.split("|")[0] for need in input_format.required if not found.keys() & need.split("|")]


def guess(file: Place) -> tuple[str, dict[str, Any], list[str], list[str]]:
    """Return (`logs` or a catalogue's name, its settings, the required columns not found, the file's columns)."""
    rows = Records(file, Source(path=file.url), lambda cells: len(_KNOWN & set(map(plain, cells))))
    first = next(iter(rows), Block({}, [], {})).columns
    wrapped = [record for record in as_list(first["_source"]) if isinstance(record, dict)] if "_source" in first else []
    columns = rows.header or [*first, *Fields(wrapped)]
    if {"user_query", "action_name"} & set(columns):
        return "logs", {"format": "ubi"}, [], columns
    if "event" in first and any(kind in ("item", "user", "ranking", "interaction") for kind in as_list(first["event"])):
        return "logs", {"format": "metarank"}, [], columns
    timed = bool(set(_NAMES["time"]) & set(map(plain, columns))) and bool(
        {*_NAMES["user_id"], *_NAMES["query"]} & set(map(plain, columns))
    )
    formats = [RESULTS, SEARCHES, CLICKS]
    if not timed:
        formats = (
            sorted(
                CATALOGUES.values(),
                key=lambda input_format: (input_format.name != "relations", input_format.name[:5] not in file.name),
            )
            + formats[::-1]
        )
    input_format = min(
        formats,
        key=lambda input_format: (
            len(missing := _mapping(input_format, columns)[1]),
            len(missing) and input_format not in (SEARCHES, CLICKS),
        ),
    )
    found, missing = _mapping(input_format, columns)
    renamed = {ours: theirs for ours, theirs in found.items() if plain(ours) != plain(theirs)}
    section = {"columns": renamed} if renamed else {}
    return (
        (input_format.name, section, missing, columns)
        if input_format.name in CATALOGUES
        else ("logs", {"format": input_format.name} | section, missing, columns)
    )
