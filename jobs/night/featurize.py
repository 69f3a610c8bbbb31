"""`clean/` into the night's plan, its vector space and its training rows."""

from __future__ import annotations

from dataclasses import asdict
from datetime import datetime

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity, artefacts
from slatewise.features.artefacts import Artefacts
from slatewise.features.ranking.spark import position_bias, training_rows, vocabulary
from slatewise.infra import clock, stream
from slatewise.infra.errors import BadInput
from slatewise.infra.frames import partitions
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Releases
from slatewise.ingest import traffic
from slatewise.ingest.forgotten import Forgotten
from slatewise.jobs.context import Context, say
from slatewise.jobs.night.featurize_entities import featurize_entities
from slatewise.jobs.night.history import History
from slatewise.training import planning

LEAST_CONTROL = 1000


def outline(run: Context, until: int | None, has_live: bool) -> Plan:
    ledger = run.ledger()
    if not ledger.days or ledger.dirty_from:
        raise BadInput(
            "`clean/` holds nothing from before that time. Run `slatewise ingest`, or choose a later --date or --until."
        )
    if until:  # a mistyped year must not outrank every later night
        until = min(until, clock.end_of(max(ledger.days), run.zone))
    else:
        until = traffic.night_of(ledger.days, run.settings.traffic, run.zone, has_live)
    return planning.outline(ledger, run.settings, min(until, ledger.until), Forgotten.load(run.forgotten_file).times)


def featurize(run: Context, until: int | None = None) -> Plan:
    with run.writing():
        current, releases = Plan.load(run.plan_file), Releases(run.lake)
        plan = outline(run, until, bool(releases.live))
        if current and current.release == plan.release and "featurize" in current.seconds:
            return current
        if (known := releases.find(plan.release)) and known.versions:  # published once, so never made again
            run.save(plan := run.plan_of(plan.release))
            return plan
        plan.seconds["ingest"] = run.ingest_seconds
        with run.timed("featurize", plan):
            run.plan_file.remove()
            for folder in ("models", "staged", "features/checkpoints"):
                (run.lake / folder / plan.release).remove()
            history = History.of(run, plan)
            history.note_plain_days()
            live = run.plan_of(releases.live.release) if releases.live else None
            _plan(run, plan, history, live)
            if plan.document_clicks or history.describer.log.searches.where("size(results) > 0").head():
                _ranking(run, plan, history, live)
            else:
                plan.notes["ranking"] = "Skipped: the log has no shown lists and no clicks on documents."
            featurize_entities(run, plan, history)
        return plan


def _plan(run: Context, plan: Plan, history: History, live: Plan | None) -> None:
    ledger, earliest = run.ledger(), clock.midnight(history.first_day, run.zone)
    if live and planning.may_warm_start(plan, live, ledger, run.settings):
        plan.warm_from, plan.space_date, earliest = live.release, live.space_date, live.until
        plan.lists, plan.document_clicks, plan.late = live.lists, live.document_clicks, planning.late_days(plan, live)
    searches = history.since(earliest) if plan.warm_from else history.searches
    planning.split(plan, searches, run.settings, earliest, sum(ledger.days[day].clicks for day in plan.late))
    if live and plan.warm_from:
        plan.first = live.first
    if plan.date >= datetime.now(run.zone).date():
        plan.notes["date"] = f"The day {plan.date} has not ended, so this release has learned from part of it."
    if plan.excluded:
        plan.notes["days"] = (
            f"Left out, for missing clicks or by traffic.exclude: {', '.join(map(str, plan.excluded))}."
        )
    if plan.late:
        plan.notes["late rows"] = f"Learned again from the days that have changed: {', '.join(map(str, plan.late))}."
    if fault := traffic.faulty_days(ledger.days, run.settings.traffic).get(plan.date):
        lack = (
            f"only {ledger.days[plan.date].volume:,} searches, far fewer than usual: most of its log is missing"
            if fault == traffic.THIN
            else "under a third of the usual clicks: they are missing, or a crawler flooded the day"
        )
        plan.problems.append(f"{plan.date} has {lack} ({traffic.FOR_GOOD})")
    crawled, shared = (
        sum(row["searches"] for row in history.crawled if row["crawler"] == kind) for kind in (True, False)
    )
    if crawled or shared:
        plan.notes["traffic"] = (
            f"{crawled:,} searches by crawlers were left out, and {shared:,} under shared ids made no profile."
        )
    today = sum(row["searches"] for row in history.crawled if row["crawler"] and row["day"] == plan.date)
    if today and today > ledger.days[plan.date].volume / 2:
        plan.problems.append(f"crawlers made most of the searches of {plan.date}")
    say(f"featurize: {'warm start from ' + plan.warm_from if plan.warm_from else 'full retrain'}")


def _space(run: Context, plan: Plan, history: History, live: Plan | None) -> None:
    folder, documents, most = (
        run.lake / "models" / plan.release,
        run.read("clean/documents"),
        run.settings.vectors.max_documents,
    )
    plan.facts["documents"] = run.ledger().catalogues["documents"]["digest"]
    reused = []
    if live and plan.warm_from and "bias" in live.facts:
        same_catalogue = live.facts["documents"] == plan.facts["documents"]
        reused = [
            artefacts.SPACE,
            artefacts.NAMES,
            *([artefacts.CATALOGUE, artefacts.DOC_IDS] if same_catalogue else []),
        ]
        for name in reused:
            (folder / name).write((run.lake / "models" / live.release / name).read())
        plan.facts["bias"] = live.facts["bias"]
    else:
        fit = history.searches.where(F.col("time") < plan.stage)
        space, names = vocabulary.make_space(fit, documents, run.settings)
        (folder / artefacts.SPACE).write_arrays(space.dump())
        (folder / artefacts.NAMES).write_json(names)
        plan.facts["bias"] = asdict(_bias(run, fit.where(F.col("time") >= plan.since)))
    if artefacts.CATALOGUE not in reused:
        if documents.count() > most:
            documents = (
                documents.join(vocabulary.showings(history.searches), "doc_id", "left")
                .orderBy(F.desc("shown"), "doc_id")
                .limit(most)
            )
        files = Artefacts(folder)
        arrays, ids = vocabulary.make_catalogue(documents, lambda: files().space)
        (folder / artefacts.CATALOGUE).write_arrays(arrays)
        (folder / artefacts.DOC_IDS).write_json(ids)
    if not plan.facts["documents"]:
        plan.notes["text"] = (
            "There is no document catalogue, so the ranker has clicks and learned id vectors but no text."
        )
    if not plan.facts["bias"]["seen"]:
        plan.notes["position bias"] = (
            "Not corrected: too few documents were clicked at different positions for one query."
        )


def _bias(run: Context, searches: DataFrame) -> position_bias.Bias:
    listed = searches.where("first_position = 1")
    control = listed.where(F.col("variant") == run.settings.traffic.control)
    enough = control.limit(LEAST_CONTROL).count() == LEAST_CONTROL
    return position_bias.estimate(control if enough else listed, F.col("results"), activity.clicked_docs())


def _ranking(run: Context, plan: Plan, history: History, live: Plan | None) -> None:
    _space(run, plan, history, live)
    files, since = Artefacts(run.lake / "models" / plan.release), min([clock.day_of(plan.since, run.zone), *plan.late])
    searches = history.since(clock.midnight(since, run.zone)) if plan.warm_from else history.searches
    requests = training_rows.targets(searches, plan, clock.midnight(since, run.zone), run.settings.seed)
    stale_from = history.totals_until()
    encoded = history.encode(requests, min(since, stale_from), lambda: files().engine)
    history.update_totals(encoded, stale_from)
    rows = history.visit(
        encoded, since, lambda piece: training_rows.rows(piece, piece.lists(files().catalogue)), stream.SCHEMA
    )
    count = partitions(run.spark, min(plan.lists, run.settings.train.max_searches), 40_000)
    plan.versions["lists"] = stream.write(run.lake.table("features/lists"), rows, count)
    if not any(day.searches for day in run.ledger().days.values()):
        plan.notes["lists"] = (
            "No shown lists were logged, so candidates are the query's earlier clicks and matches of its words."
        )
