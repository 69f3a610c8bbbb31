"""`validate`: what ingest would make of the inputs, with nothing written."""

from __future__ import annotations

import json
from collections import Counter
from functools import reduce
from itertools import accumulate
from typing import Any

from pyspark.sql import DataFrame

from slatewise.evaluation.report.tables import text_table
from slatewise.features import activity
from slatewise.infra.errors import BadInput
from slatewise.infra.ledger import Ledger
from slatewise.infra.settings import Source
from slatewise.infra.text import plain
from slatewise.ingest import actions, clean, mismatches, read, summary
from slatewise.jobs.context import Context
from slatewise.jobs.night import inputs

ENOUGH_LISTS, MOST_SHOWN = 400, 30
_LOGGED = {"context": "context", "result_attributes": "result attribute"}
_ODD = {"by_crawlers": True, "under_shared_ids": False}


def validate(run: Context) -> tuple[dict[str, Any], BadInput | None]:
    """Return a summary of the inputs, and the error that `ingest` would stop with, if there is one."""
    run.lake.check_owned()
    with run.caches:
        new = inputs.new_events(run, Ledger())
        packed = new.packed
        assert packed is not None
        ledger, problem = Ledger(files=new.files), None
        snapshots = inputs.new_catalogues(run, ledger, lambda: packed)
        derived = clean.derive(packed, ledger, run.settings, run.keep)
        searches, clicks = (run.keep(derived.rows(table)) for table in ("searches", "clicks"))
        documents = snapshots["documents"].rows if run.settings.documents or ledger.has_events("document") else None
        ledger.days, ledger.catalogues = derived.days, {name: each.stats for name, each in snapshots.items()}
        ledger.coverage = mismatches.coverage(searches, clicks, documents) if documents else None
        misfits = mismatches.of(ledger, run.settings)
        try:
            inputs.check(run, new, snapshots, ledger)
            mismatches.stop_if_unusable(misfits)
        except BadInput as error:
            problem = error
        found = summary.understood(
            searches, clicks, documents, snapshots["entities"].rows if run.settings.entities else None
        )
        odd = activity.odd_traffic(searches, clicks, run.settings.traffic).groupBy("crawler").sum("searches").collect()
        found["searches"] |= {name: sum(row[1] for row in odd if row[0] == crawler) for name, crawler in _ODD.items()}
        sources: list[tuple[Source, read.Parsed]] = [*new.parsed]
        sources += [(getattr(run.settings, name), each.parsed) for name, each in snapshots.items() if each.parsed]
        refused = {reason: value for _, each in sources for reason, value in each.sample.refused.items()}
        lists = (
            clicks.where("doc_id is not null and (shown or search_key is null and query is not null)")
            .select("search_id", "user_id", "query")
            .distinct()
            .count()
        )
        return {
            "files": len(new.files),
            "rows": summary.row_counts(packed),
            **found,
            "catalogues": {
                name: {k: s.stats[k] for k in ("read", "kept", "duplicates", "rejected")}
                for name, s in snapshots.items()
                if s.parsed
            },
            "rejects": read.reject_examples(reduce(DataFrame.union, (each.packed for _, each in sources)), refused),
            "period": summary.period(searches, clicks, run.zone),
            "examples": summary.examples(searches, clicks, documents, run.zone),
            "inputs": [_input(*each) for each in sources],
            "actions": mismatches.action_counts(ledger),
            "views": sum(day.views for day in ledger.days.values()),
            "attributes": {name: each["type"] for name, each in ledger.attributes_of("documents").items()},
            "user_attributes": {name: each["type"] for name, each in ledger.attributes_of("users").items()},
            **{kind: dict(ledger.logged(kind)) for kind in _LOGGED},
            "mismatches": {each.about: each.text for each in misfits},
            "parts": _parts(run, found, documents, lists),
            "lists_with_a_click": lists,
            "enough_data": lists >= ENOUGH_LISTS or found["clicks"]["on_entities"] >= ENOUGH_LISTS,
        }, problem


def _input(source: Source, parsed: read.Parsed) -> dict[str, Any]:
    """Return which of an input's rows were left out, and which of its columns are not read."""
    names = {plain(name) for name in (*parsed.input_format.names(source).values(), *source.where)}
    starts = {path: map(plain, accumulate(path.split("."), "{}.{}".format)) for path in parsed.sample.fields}
    return {
        "path": source.path,
        "format": parsed.input_format.name,
        "left_out": parsed.left_out,
        "left_out_values": {name: list(values) for name, values in parsed.sample.left_out.items()},
        "ignored_columns": [path for path, each in starts.items() if names.isdisjoint(each)],
    }


def _input_rows(found: dict[str, Any]) -> list[list[str]]:
    about, ignored = f"{found['path']} as {found['format']}", found["ignored_columns"]
    values = ", ".join(repr(value) for each in found["left_out_values"].values() for value in each[:8])
    more = f" and {len(ignored) - MOST_SHOWN} more" * (len(ignored) > MOST_SHOWN)
    return [
        *[["left out", f"{found['left_out']:,} rows of {about}" + f", such as {values}" * bool(values)]]
        * bool(found["left_out"]),
        *[["ignored columns", f"{about}: {', '.join(ignored[:MOST_SHOWN])}{more}"]] * bool(ignored),
    ]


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
        ["days", f"{days['count']}, from {' to '.join(found['period'])}"],
        ["searches", counts(found["searches"])],
        ["clicks", counts(found["clicks"])],
        *[["views", f"{found['views']:,}"]] * bool(found["views"]),
        [
            "by position",
            ", ".join(f"{place}: {count:,}" for place, count in list(found["clicks_by_position"].items())[:12])
            or "unknown",
        ],
        *([f"{name} catalogue", counts(values)] for name, values in found["catalogues"].items()),
        *([f"action: {meaning}", actions.listed(Counter(names))] for meaning, names in found["actions"].items()),
        *([f"attribute: {name}", kind] for name, kind in found["attributes"].items()),
        *([f"user attribute: {name}", kind] for name, kind in found["user_attributes"].items()),
        *([f"{_LOGGED[kind]}: {name}", f"{count:,} values"] for kind in _LOGGED for name, count in found[kind].items()),
        *(row for each in found["inputs"] for row in _input_rows(each)),
        *(
            [f"one of the {name}", json.dumps(row, ensure_ascii=False)]
            for name, examples in found["examples"].items()
            for row in examples
        ),
        *(["rejected", read.described(reject)] for reject in found["rejects"]),
        *([f"CHECK {about}", text] for about, text in found["mismatches"].items()),
        *found["parts"].items(),
        ["enough data", "yes" if found["enough_data"] else "no: a night will run, with simple fall-backs"],
    ]
    return text_table(rows)
