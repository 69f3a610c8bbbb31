"""A first guess at what a file is, for `init`. The user confirms it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from slatewise.infra.settings import Source
from slatewise.infra.store import Place
from slatewise.infra.text import plain
from slatewise.ingest import paths, times
from slatewise.ingest.catalogues import CATALOGUES
from slatewise.ingest.columns import as_list
from slatewise.ingest.input_format import InputFormat
from slatewise.ingest.records import Block, Records
from slatewise.ingest.tabular import CLICKS, RESULTS, SEARCHES, VIEWS

# Other names that logs use for each of our columns, likeliest first.
SYNONYMS = {
    "user_id": "user uid anonid customerid customer clientid visitorid visitor memberid userpseudoid"
    " usertoken anonymousid",
    "time": "timestamp clicktime ts eventtime querytime datetime createdat when searchedat date",
    "query": "q querytext searchquery searchterm searchterms term keywords keyword searchtext search",
    "results": "impressions resultids docids items shown hits productids skus ranking"
    " resultsid resultsdocid hitsid itemsid",
    "clicks": "clicked clickeddocs clickedids clickeditems reference",
    "clicked": "click isclicked isclick wasclicked clickbool clickflag label",
    "search_id": "queryid requestid impressionid srchid qid",
    "session_id": "session sid visitid",
    "doc_id": "documentid doc docno itemid item productid product sku handle objectid objectids clickurl url asin id",
    "entity_id": "entity id",
    "related_id": "related relatedentity relatedentityid",
    "position": "rank itemrank pos ordinal",
    "dwell_seconds": "dwell dwelltime timeonpage",
    "action": "actiontype eventtype eventaction eventname event feedbacktype",
    "value": "revenue amount",
    "variant": "arm bucket experimentgroup",
    "market": "locale storefront",
    "sort": "sortby sortorder orderby",
    "pinned": "sponsored issponsored",
    "title": "name productname producttitle headline",
    "text": "description body bodyhtml content summary",
    "name": "label title",
}
_NAMES = {ours: [plain(ours), *theirs.split()] for ours, theirs in SYNONYMS.items()}
_KNOWN = {name for names in _NAMES.values() for name in names}
_OF_LISTS = {*_NAMES["results"], "clicks"}  # names that may also be those of counts
_INNER = _KNOWN - {"id", "name", "url", "value", "search", "date", "label"}  # known by the last key of a path alone


@dataclass
class Guess:
    """What a file seems to be. `kind` is `logs`, a catalogue's name, or None where it is not known."""

    columns: list[str]
    kind: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # the required columns that nothing resembles
    time_formats: list[str] = field(default_factory=list)  # where more than one fits
    mixed_by: str | None = None  # a column by which the file seems to hold several kinds of event


def _mapping(input_format: InputFormat, columns: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return a mapping from our column names to the file's, and the required columns that nothing resembles."""
    ends = Counter(plain(column.rpartition(".")[2]) for column in columns)
    free = {end: column for column in columns if ends[end := plain(column.rpartition(".")[2])] == 1 and end in _INNER}
    free, found = free | {plain(column): column for column in columns}, dict[str, str]()
    for ours in "|".join(input_format.required + input_format.optional).split("|"):
        names = (n for n in _NAMES.get(ours, [plain(ours)]) if n != "id" or input_format in CATALOGUES.values())
        if match := next((free[name] for name in names if name in free and free[name] not in found.values()), None):
            found[ours] = match
    if "user_id" not in found and "session_id" in found:
        found["user_id"] = found["session_id"]
    return found, [need.split("|")[0] for need in input_format.required if not found.keys() & need.split("|")]


def _is_count(value: Any) -> bool:
    return value is None or (not isinstance(value, list) and len(str(value)) < 5 and str(value).isdigit())


def _lists_results(values: Callable[[str], list[Any]], found: dict[str, str]) -> bool:
    """Return whether rows of one document each are shown results: they have a click flag, or fill each list's top."""
    if "clicked" in found:
        return True
    if not {"search_id", "position"} <= found.keys() or "action" in found:
        return False
    places = defaultdict(set)
    for search, position in zip(values(found["search_id"]), values(found["position"]), strict=True):
        places[str(search)].add(str(position))
    return 2 * sum(each >= {"1", "2"} and len(each) > 2 for each in places.values()) > len(places)


def _format(file: Place, columns: list[str], values: Callable[[str], list[Any]]) -> InputFormat | None:
    found = _mapping(RESULTS, columns)[0]
    if "time" in found and found.keys() & {"user_id", "query", "search_id"}:
        if "results" in _mapping(SEARCHES, columns)[0]:
            return SEARCHES
        if "doc_id" in found and _lists_results(values, found):
            return RESULTS
        if {"user_id", "doc_id"} <= found.keys() and not found.keys() & {"query", "search_id", "position"}:
            return VIEWS
        fitting = (each for each in (CLICKS, SEARCHES) if len(_mapping(each, columns)[1]) < 2)
        return next((each for each in fitting if each is CLICKS or "query" in found), None)
    catalogues = (each for each in CATALOGUES.values() if each.name != "users" or re.search("user|customer", file.name))
    named = sorted(catalogues, key=lambda each: (each.name != "relations", each.name[:5] not in file.name))
    return next((each for each in named if not _mapping(each, columns)[1]), None)


def guess(file: Place) -> Guess:
    rows = Records(file, Source(path=file.url), lambda cells: len(_KNOWN & set(map(plain, cells))))
    first = next(iter(rows), Block({}, [], {})).columns
    columns = rows.header or paths.of_first_rows(first)

    def values(name: str) -> list[Any]:
        return [] if (found := paths.find(first, name)) is None else as_list(found)

    if {"user_query", "userQuery", "action_name"} & {column.removeprefix("_source.") for column in columns}:
        return Guess(columns, "logs", {"format": "ubi"})
    if any(kind in ("item", "user", "ranking", "interaction") for kind in values("event")):
        return Guess(columns, "logs", {"format": "metarank"})
    counts = [name for name in columns if plain(name) in _OF_LISTS and all(map(_is_count, values(name)))]
    if not (input_format := _format(file, usable := [name for name in columns if name not in counts], values)):
        return Guess(columns)
    found, missing = _mapping(input_format, usable)
    is_log, formats = input_format.name not in CATALOGUES, times.patterns(values(found.get("time", "time")))
    settings: dict[str, Any] = {"format": input_format.name} if is_log else {}
    if "user_id" in found and found["user_id"] == found.get("session_id"):
        settings["user"] = found.pop("user_id")
    if renamed := {ours: theirs for ours, theirs in found.items() if plain(ours) != plain(theirs) or "." in theirs}:
        settings["columns"] = renamed
    if is_log and len(formats) == 1:
        settings["time_format"] = formats.pop()
    kinds = (name for name in columns if plain(name) in (*_NAMES["action"], "type") and name not in found.values())
    mixed = next((name for name in kinds if is_log and len(set(map(str, values(name)))) > 1), None)
    return Guess(columns, "logs" if is_log else input_format.name, settings, missing, formats * is_log, mixed)
