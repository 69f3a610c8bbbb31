"""`validate`: what ingest would make of the inputs, with nothing written."""

from __future__ import annotations

from functools import reduce
from typing import Any

from pyspark.sql import DataFrame

from slatewise.evaluation.report.tables import text_table
from slatewise.features import activity
from slatewise.infra.errors import BadInput
from slatewise.infra.ledger import Ledger
from slatewise.ingest import clean, read, summary
from slatewise.jobs.context import Context
from slatewise.jobs.night import inputs

ENOUGH_LISTS = 400
_ODD = {"by_crawlers": True, "under_shared_ids": False}


def validate(run: Context) -> tuple[dict[str, Any], BadInput | None]:
    """Return a summary of the inputs, and the error that `ingest` would stop with, if there is one."""
    run.lake.check_owned()
    with run.caches:
        new, snapshots = inputs.new_events(run, Ledger()), inputs.new_catalogues(run, Ledger())
        ledger, problem = Ledger(files=new.files), None
        try:
            inputs.check(run, new, snapshots, ledger)
        except BadInput as error:
            problem = error
        assert new.packed is not None
        derived = clean.derive(new.packed, ledger, run.settings, run.keep)
        searches, clicks = (run.keep(derived.rows(table)) for table in clean.TABLES)
        documents = (
            clean.with_item_events(snapshots["documents"].rows, new.packed)
            if run.settings.documents or ledger.has_item_events()
            else None
        )
        found = summary.understood(
            searches, clicks, documents, snapshots["entities"].rows if run.settings.entities else None
        )
        odd = activity.odd_traffic(searches, clicks, run.settings.traffic).groupBy("crawler").sum("searches").collect()
        found["searches"] |= {name: sum(row[1] for row in odd if row[0] == crawler) for name, crawler in _ODD.items()}
        parsed = [*(each for _, each in new.parsed), *(s.parsed for s in snapshots.values() if s.parsed)]
        lists = (
            clicks.where("doc_id is not null and (shown or search_key is null and query is not null)")
            .select("search_id", "user_id", "query")
            .distinct()
            .count()
        )
        return {
            "files": len(new.files),
            "rows": summary.row_counts(new.packed),
            **found,
            "catalogues": {
                name: {k: s.stats[k] for k in ("read", "kept", "duplicates", "rejected")}
                for name, s in snapshots.items()
                if s.parsed
            },
            "rejects": read.reject_examples(reduce(DataFrame.union, (each.packed for each in parsed))),
            "parts": _parts(run, found, documents, lists),
            "lists_with_a_click": lists,
            "enough_data": lists >= ENOUGH_LISTS or found["clicks"]["on_entities"] >= ENOUGH_LISTS,
        }, problem


def _parts(run: Context, found: dict[str, Any], documents: DataFrame | None, lists: int) -> dict[str, str]:
    """Return whether each part of a night would run on these inputs, and with what limits."""
    listed = found["searches"]["total"] > found["searches"]["no_results"]
    if not listed and not found["clicks"]["on_documents"]:
        ranking = "skipped: no shown lists and no clicks on documents"
    elif lists < ENOUGH_LISTS:
        ranking = f"falls back to a simple order: {lists:,} lists have a click, and about {ENOUGH_LISTS} are needed"
    else:
        ranking = "runs" if listed else "runs, on candidates that Slatewise picks: no shown lists"
    named = (
        found["clicks"]["on_entities"]
        or found["searches"]["with_panel"]
        or (documents and documents.where("size(entity_ids) > 0").head())
    )
    return {
        "ranking": ranking,
        "document text": "used" if documents else "none: there is no document catalogue",
        "entities": (
            "run"
            if run.settings.entities
            else "run, as bare ids: no catalogue"
            if named
            else "skipped: nothing names an entity"
        ),
    }


def as_text(found: dict[str, Any]) -> str:
    def counts(values: dict[str, int]) -> str:
        return ", ".join(
            f"{count:,} {name.replace('_', ' ')}" for at, (name, count) in enumerate(values.items()) if count or not at
        )

    days = found["days"]
    rows = [
        ["rows", f"{counts(found['rows'])}, in {found['files']:,} files"],
        ["users", f"{found['users']:,}"],
        ["days", f"{days['count']}, from {days['first']} to {days['last']}"],
        ["searches", counts(found["searches"])],
        ["clicks", counts(found["clicks"])],
        [
            "by position",
            ", ".join(f"{place}: {count:,}" for place, count in list(found["clicks_by_position"].items())[:12])
            or "unknown",
        ],
        *([f"{name} catalogue", counts(values)] for name, values in found["catalogues"].items()),
        *(
            [
                "rejected",
                (
                    f"{r['rows']:,}: {r['reason']}; row {r['example']['line']} of {r['example']['file']}:"
                    f" {r['example']['row']!r}"
                ),
            ]
            for r in found["rejects"]
        ),
        *found["parts"].items(),
        ["enough data", "yes" if found["enough_data"] else "no: a night will run, with simple fall-backs"],
    ]
    return text_table(rows)
