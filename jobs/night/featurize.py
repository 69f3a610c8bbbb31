"""The `featurize` job, which makes the night's plan, vector space and training rows from `clean/`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features import artefacts
from slatewise.features.artefacts import Artefacts
from slatewise.features.ranking.featurizer import feature_names
from slatewise.features.ranking.spark import (
    attribute_space,
    leaks,
    position_bias,
    sequence_rows,
    training_rows,
    vocabulary,
)
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra import clock, stream
from slatewise.infra.errors import BadInput
from slatewise.infra.frames import partitions
from slatewise.infra.lake import ENCODINGS
from slatewise.infra.plan import Plan, RequestFormat
from slatewise.infra.progress import say
from slatewise.infra.releases import Releases, in_parallel
from slatewise.ingest import mismatches
from slatewise.ingest.forgotten import Forgotten
from slatewise.jobs.context import Context
from slatewise.jobs.night import pipelines
from slatewise.jobs.night.encode import Encoding
from slatewise.jobs.night.featurize_entities import featurize_entities
from slatewise.scoring import rules
from slatewise.scoring.release import RULES
from slatewise.serving.rules import Rules
from slatewise.training import planning

LEAST_HISTORY = 7 * clock.DAY  # of a column that tracks the log's totals, before it is learned from


def featurize(run: Context, until: int | None = None) -> Plan:
    ledger, current, releases = run.ledger(), Plan.load(run.plan_file), Releases(run.lake)
    if not ledger.days or ledger.dirty_from:
        raise BadInput(
            "`clean/` holds nothing from before that time. Run `slatewise ingest`, or choose a later --date or --until."
        )
    live_date = releases.live.date if releases.live else None
    plan = planning.initial_plan(ledger, run.settings, until, Forgotten.load(run.forgotten_file).times, live_date)
    if current and current.release == plan.release and "featurize" in current.done:
        return current
    if (known := releases.find(plan.release)) and known.versions:  # published once, so never made again
        run.save(plan := run.plan_of(plan.release))
        return plan
    mismatches.stop_if_unusable(odd := mismatches.of(ledger, run.settings))
    if run.settings.objective in ("purchases", "revenue") and not any(day.purchases for day in ledger.days.values()):
        raise BadInput(
            f'objective = "{run.settings.objective}", but the logs hold no purchase. Add their action to'
            " purchase_actions; `slatewise validate` shows what each action was taken for."
        )
    plan.notes |= {each.about: each.text for each in odd}
    plan.seconds["ingest"], plan.facts.requests = run.ingest_seconds, _request_format(run)
    with run.job("featurize", plan):
        run.plan_file.remove()
        for folder in ("models", "staged", "features/checkpoints"):
            (run.lake / folder / plan.release).remove()
        live = run.plan_of(releases.live.release) if releases.live else None
        encoding = Encoding(run, plan, live) if plan.facts.encoder else None
        if not encoding:
            run.lake.table(ENCODINGS).drop()
        pipeline = pipelines.open_for(run, plan)
        pipelines.store_plain_days(run, pipeline)
        planning.complete(plan, live, pipeline)
        say(f"featurize: {'warm start from ' + plan.warm_from if plan.warm_from else 'full retrain'}")
        if plan.document_clicks or pipeline.log.searches.where("size(results) > 0").head():
            _vector_space(run, plan, pipeline, encoding)
            _rules(run, plan, pipeline)
            _training_rows(run, plan, pipeline)
        else:
            plan.notes["ranking"] = "Skipped: the log has no shown lists and no clicks on documents."
        featurize_entities(run, plan, pipeline, encoding)
    return plan


def _new_space(
    run: Context, plan: Plan, pipeline: FeaturePipeline, documents: DataFrame, encoding: Encoding | None
) -> None:
    numbers = {name: each for name, each in run.ledger().attributes_of("documents").items() if each["type"] == "number"}
    since = {name: each.get("since", clock.NEVER) for name, each in numbers.items()}
    training = pipeline.searches.where(F.col("time") < plan.stacking_from)
    # Word vectors are trained on one core, so the rest is done beside them.
    steps: list[Callable[[], Any]] = [
        partial(vocabulary.make_space, training, documents, run.settings),
        partial(leaks.leaking, pipeline, documents, [name for name in since if since[name] > plan.since]),
        partial(attribute_space.fit, pipeline, plan, documents),
    ]
    (space, names), leaking, attributes = in_parallel(lambda step: step(), steps).values()
    plan.facts.left_out = [name for name in leaking if since[name] > plan.stacking_from - LEAST_HISTORY]
    kept = [at for at, name in enumerate(names["numbers"]) if name not in plan.facts.left_out]
    names["numbers"] = [names["numbers"][at] for at in kept]
    space = replace(space, number_keys=space.number_keys[kept], number_quantiles=space.number_quantiles[kept])
    known_from = {str(column): since[name] for column, name in enumerate(names["numbers"]) if name in leaking}
    attributes = replace(attributes, known_from=known_from)
    meaning = encoding.space(documents, names["words"]) if encoding else None
    (run.models(plan.release) / artefacts.SPACE).write_arrays(
        replace(space, attributes=attributes, meaning=meaning).dump()
    )
    (run.models(plan.release) / artefacts.NAMES).write_json(names)


def _request_format(run: Context) -> RequestFormat:
    """Return how requests are read: as any of the logs is, and with whatever names those were found to have."""
    logs, ledger = run.settings.logs, run.ledger()
    found = {name: {each for log in logs for each in getattr(log, name)} for name in RequestFormat.model_fields}
    found["result_attributes"] |= set(ledger.logged("result_attributes"))
    found["context"] = found["context"].union(ledger.logged("context")) - found["result_attributes"]
    return RequestFormat(**{name: sorted(values) for name, values in found.items()})


def _rules(run: Context, plan: Plan, pipeline: FeaturePipeline) -> None:
    ledger, documents, requests = run.ledger(), run.read("clean/documents"), plan.facts.requests
    names = rules.Names(
        {*requests.context, *requests.result_attributes}, *map(ledger.attributes_of, ("users", "documents"))
    )
    found = tuple(rules.resolved(rule, documents, names) for rule in run.settings.rules)
    (run.models(plan.release) / RULES).write_arrays(Rules(found, run.settings.max_move).dump())
    if idle := [f"rules.{at}" for at, rule in enumerate(found) if rules.is_idle(rule, pipeline, plan)]:
        plan.notes["rules"] = f"Nothing in the latest searches matches {' or '.join(idle)}."


def _vector_space(run: Context, plan: Plan, pipeline: FeaturePipeline, encoding: Encoding | None) -> None:
    """Write the release's vector space and catalogue. A warm start copies whatever has not changed."""
    folder, documents, facts = run.models(plan.release), run.read("clean/documents"), plan.facts
    files, live = Artefacts(folder), run.plan_of(plan.warm_from) if plan.warm_from else None
    facts.documents, reused = run.ledger().catalogues["documents"]["digest"], []
    if live and live.facts.bias:
        reused = [artefacts.SPACE, artefacts.NAMES]
        reused += [artefacts.CATALOGUE, artefacts.DOC_IDS] if live.facts.documents == facts.documents else []
        for name in reused:
            (folder / name).write((run.models(live.release) / name).read())
        facts.bias, facts.features, facts.left_out = live.facts.bias, live.facts.features, live.facts.left_out
    else:
        _new_space(run, plan, pipeline, documents, encoding)
    if facts.left_out:
        plan.notes["left out"] = (
            f"{', '.join(facts.left_out)}: today's values track the log's own totals, so they would give past clicks"
            " away. Each is used once the lake holds a week of its nightly values."
        )
    if artefacts.CATALOGUE not in reused:
        held = vocabulary.most_shown(documents, pipeline, run.settings.vectors.max_documents)
        held = encoding.of_documents(held) if encoding and files().space.meaning else held
        arrays, ids = vocabulary.make_catalogue(held, lambda: files().space)
        (folder / artefacts.CATALOGUE).write_arrays(arrays)
        (folder / artefacts.DOC_IDS).write_json(ids)
    if not facts.bias:
        learned = pipeline.searches.where(F.col("time").between(plan.since, plan.stacking_from - 1))
        earlier = run.plan_of(release.release).facts.bias if (release := Releases(run.lake).live) else None
        facts.bias = position_bias.of_results(learned, run.settings.traffic.control, files.catalogue, earlier)
    facts.features = facts.features or feature_names(files().catalogue)
    if not facts.documents:
        plan.notes["text"] = (
            "There is no document catalogue, so the ranker has clicks and learned id vectors but no text."
        )
    if facts.bias.source == "assumed":
        plan.notes["position bias"] = (
            "Assumed, since the engine's order hardly varies: half of the fall in clicks down the page is put down to"
            " position. Every estimated gain rests on that. To measure it, serve random swaps (examples/swaps.py)."
        )
    if facts.bias.only_clicked:
        plan.notes["gains"] = (
            "Nearly every logged search has a click, so the log cannot show how many more searches would get one. Read"
            " the gains as attention moved to the results that people choose, which may overstate the clicks."
        )


def _training_rows(run: Context, plan: Plan, pipeline: FeaturePipeline) -> None:
    files, since = Artefacts(run.models(plan.release)), min([clock.day_of(plan.since, run.zone), *plan.late])
    earliest = clock.midnight(since, run.zone)
    searches = pipeline.since(earliest) if plan.warm_from else pipeline.searches
    requests = training_rows.targets(searches, plan, earliest, run.settings)
    encoded = pipeline.encode(requests, min(since, pipeline.totals_until), lambda: files().engine)
    pipelines.store_totals(run, pipeline, encoded)
    rows = pipeline.map_batches(
        encoded,
        since,
        training_rows.RowPacker(files.catalogue, plan.facts.features, run.settings.min_users),
        stream.SCHEMA,
    )
    count = partitions(run.spark, min(plan.lists, run.settings.train.max_searches), 40_000)
    plan.versions["lists"] = stream.write(run.lake.table("features/lists"), rows, count)
    made = sum(day.clicks + day.views for date, day in pipeline.window.days.items() if date >= since)
    if run.plan_of(plan.warm_from).facts.has_items if plan.warm_from else made >= sequence_rows.LEAST_TO_TRAIN:
        windows = sequence_rows.rows(encoded.rows, plan, min(1, run.settings.train.max_searches / max(made, 1)))
        plan.versions["sequences"] = stream.write(run.lake.table("features/sequences"), windows, pipeline.cores)
    if not any(day.searches for day in pipeline.window.ingested.values()):
        plan.notes["lists"] = (
            "No shown lists were logged, so candidates are the query's earlier clicks and matches of its words."
        )
