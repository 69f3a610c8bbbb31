"""Finds where the inputs do not fit together, or were read in a way that their owner may not expect."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.infra.errors import BadInput
from slatewise.infra.ledger import Coverage, Ledger
from slatewise.infra.settings import Settings
from slatewise.ingest import actions

NOTED, MOSTLY_SORTED, NEARLY_ALL = 0.2, 0.3, 0.95
LEAST_TO_STOP, SAMPLED = 5, 20_000


class Mismatch(NamedTuple):
    about: str
    text: str
    stops: bool = False


def coverage(searches: DataFrame, clicks: DataFrame, documents: DataFrame) -> Coverage:
    """Count how many of a sample of the shown ids, or with none the clicked ones, the catalogue lacks."""
    shown = searches.where("size(results) > 0").limit(SAMPLED).select(F.explode(F.slice("results", 1, 10)).alias("id"))
    for ids in (shown, clicks.where("doc_id is not null").limit(SAMPLED).select(F.col("doc_id").alias("id"))):
        unknown = F.isnull("doc_id")
        total, missing, example = (
            ids.join(documents.select("doc_id"), F.col("id") == F.col("doc_id"), "left")
            .agg(F.count("*"), F.count_if(unknown), F.min(F.when(unknown, F.col("id"))))
            .collect()[0]
        )
        if total:
            break
    known = documents.agg(F.min("doc_id")).collect()[0][0] if missing >= max(NOTED * total, 1) else None
    return Coverage(ids=total, missing=missing, logged=(example or "")[:60], catalogued=(known or "")[:60])


def action_counts(ledger: Ledger) -> dict[str, Counter[str]]:
    """Return the count of each action's name, by what it was taken for."""
    each = {
        meaning: sum((stats.actions.get(meaning, Counter()) for stats in ledger.files.values()), Counter[str]())
        for meaning in actions.MEANINGS.values()
    }
    return {meaning: counts for meaning, counts in each.items() if counts}


def _of_clicks(ledger: Ledger, settings: Settings) -> Iterable[Mismatch]:
    days = [day for date, day in ledger.days.items() if day.searches and not settings.traffic.excludes(date)]
    total, unlisted, unmatched = (
        sum(getattr(day, name) for day in days) for name in ("on_documents", "not_in_list", "without_search")
    )
    if unlisted + unmatched < max(NOTED * total, 1):
        return
    causes = {
        f"{unlisted:,} name a document that their search did not list: check that `results` and the clicks' ids are"
        " the same kind of id, written alike"
        + ", and that the UBI plug-in is given object_id_field"
        * any(log.format == "ubi" for log in settings.logs): unlisted,
        f"{unmatched:,} find no search: check that both logs have the same search_id, or user and query, and that"
        " their times are in the same zone": unmatched,
    }
    text = "; ".join(cause for cause, count in causes.items() if count)
    stops = unlisted + unmatched >= max(NEARLY_ALL * total, 2 * LEAST_TO_STOP)
    yield Mismatch("clicks and lists", f"Of {total:,} clicks on documents, {text}.", stops)


def _of_catalogue(ledger: Ledger, settings: Settings) -> Iterable[Mismatch]:
    if (found := ledger.coverage) and found.missing >= max(NOTED * found.ids, 1):
        yield Mismatch(
            "catalogue and log",
            f"The catalogue lacks {found.missing:,} of {found.ids:,} ids sampled from the log, such as"
            f" {found.logged!r}; its own look like {found.catalogued!r}. Check that its doc_id is the column that the"
            " log uses, and that no leading zeros or digits were lost.",
            bool(settings.documents) and found.missing >= max(NEARLY_ALL * found.ids, LEAST_TO_STOP),
        )
    attributes = ledger.attributes_of("documents")
    if odd := [(name, each) for name, each in attributes.items() if each["type"] == "number" and each["texts"]]:
        text = "; ".join(f"{each['texts']:,} of {name}, such as {each['example']!r}" for name, each in odd)
        yield Mismatch(
            "attributes",
            f"These are not numbers, so they count as missing: {text}. To keep them, name the attribute in"
            " documents.categories.",
        )


def of(ledger: Ledger, settings: Settings) -> list[Mismatch]:
    found = [*_of_clicks(ledger, settings), *_of_catalogue(ledger, settings)]
    if unused := action_counts(ledger).get(actions.MEANINGS[actions.UNUSED]):
        found.append(Mismatch("unused actions", f"{actions.listed(unused)}. {actions.ADVICE}."))
    if (chosen := sum(day.with_a_sort for day in ledger.days.values())) > MOSTLY_SORTED * sum(
        day.volume for day in ledger.days.values()
    ):
        text = f"{chosen:,} searches seem to be sorted by their users, so they are neither learned from nor re-ranked."
        found.append(
            Mismatch("sorts", f"{text} If one of their values is the engine's order, add it to default_sorts.")
        )
    for log in settings.logs:
        looks = sum((stats.queries for stats in ledger.files.values() if stats.log == log.path), Counter[str]())
        if looks["encoded"] > looks["spaced"] and not log.url_encoded:
            text = f"Those of {log.path} look URL-encoded, like tea+pot or tea%20pot."
            found.append(Mismatch("queries", f"{text} To decode them, set url_encoded = true for that log."))
    return found


def stop_if_unusable(found: Iterable[Mismatch]) -> None:
    if fatal := [each.text for each in found if each.stops]:
        raise BadInput(f"The inputs do not fit together. {' '.join(fatal)}")
