"""`rerank`, `explain` and `recommend`: the live release applied to the rows of a file or of a DataFrame."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.infra.errors import BadInput
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Release, Releases
from slatewise.infra.settings import Log, given_path, nearest
from slatewise.ingest import read, tabular, traffic
from slatewise.ingest.input_format import InputFormat
from slatewise.ingest.parse import Parser
from slatewise.jobs.context import Context
from slatewise.jobs.night import inputs, pipelines
from slatewise.scoring import entity_tables, rerank
from slatewise.scoring.rankers import RANKERS
from slatewise.scoring.release import SHARED_CLICK_STATS, Model
from slatewise.serving import explain

MOST_EXPLAINED = 1000
Answers = tuple[DataFrame, int]  # the output rows, each with its input's `file` and `line`, and their number


def _read(run: Context, input_format: InputFormat, asked: str | DataFrame, **chosen: Any) -> tuple[DataFrame, int]:
    source = Log.model_construct(path="the DataFrame" if isinstance(asked, DataFrame) else given_path(asked), **chosen)
    if isinstance(asked, DataFrame):
        parsed = read.read_frame(asked, Parser(input_format, source, run.zone))
        run.caches.callback(parsed.cache.unpersist)
    else:
        parsed = inputs.parse(run, Parser(input_format, source, run.zone), inputs.files_of(run, source))
    read.check_rejects(parsed, source.path, most=0)
    return parsed.rows, parsed.kinds.total()


def live_model(run: Context, shared: bool = False) -> tuple[Plan, Model]:
    return model_of(run, Releases(run.lake).require_live(), shared)


def model_of(run: Context, release: Release, shared: bool) -> tuple[Plan, Model]:
    """Return a release's plan and model. With `shared`, the model leaves out rare queries."""
    plan = run.plan_of(release.release)
    return plan, Model.of(run.models(plan.release), run.settings, shared=shared, panel=plan.facts.panel)


def ranked(
    run: Context, asked: str | DataFrame, ranker: str = "slate", as_exported: bool = False, logged_clicks: bool = False
) -> Answers:
    """Re-rank the requests of a path or DataFrame with the live release."""
    plan, model = live_model(run, as_exported)
    if ranker not in RANKERS:
        raise BadInput(f"There is no ranker '{ranker}'; did you mean '{nearest(ranker, list(RANKERS))}'?")
    if (file := RANKERS[ranker].file) and not model.weights(file).exists():
        advice = "Run `slatewise evaluate --compare` first." if plan.has_ranking else plan.notes["ranking"]
        raise BadInput(f"{ranker} has not been trained for {plan.release}. {advice}")
    if as_exported and not model.weights(SHARED_CLICK_STATS).exists():
        raise BadInput("--as-exported needs the export's click statistics. Run `slatewise export scorer` first.")
    rows, count = _read(run, tabular.REQUESTS, asked, **plan.facts.requests.model_dump())
    if ranker == "logged" or not plan.has_ranking:
        return rerank.as_given(rows), count
    return rerank.ranked(_whole_log(run), rows, count, rerank.Reranker(model, ranker, logged_clicks)), count


def _whole_log(run: Context) -> FeaturePipeline:
    days, until, settings = (ledger := run.ledger()).days, ledger.until, run.settings.traffic
    start = settings.window_start(traffic.last_ordinary_day(days, settings))
    return pipelines.open_window(run, start, until, traffic.excluded_days(days, settings))


def explained(run: Context, asked: str | DataFrame) -> list[dict[str, Any]]:
    """Return each request's `request_id`, `query` and `results`, as `rerank` orders them, with titles and reasons."""
    plan, model = live_model(run)
    rows, count = _read(run, tabular.REQUESTS, asked, **plan.facts.requests.model_dump())
    if count > MOST_EXPLAINED or rows.where(F.size("results") > explain.LONGEST_LIST).head():
        raise BadInput(
            f"`explain` takes at most {MOST_EXPLAINED:,} requests, of at most {explain.LONGEST_LIST} results each."
        )
    given = sorted(rows.select("file", "line", "request_id", "query", "results", "time").collect())
    reasons: dict[Any, str] = {}
    if plan.has_ranking and (times := [row["time"] for row in given if len(row["results"]) > 1]):
        requests, explainer = rerank.requests(rows.where("size(results) > 1")), partial(rerank.explanations, model)
        found = _whole_log(run).map_requests(requests, min(times), explainer, rerank.EXPLAINED)
        reasons = {row[:3]: row["results"] for row in found.collect()}
    ids = list({doc for row in given for doc in row["results"]})
    named = run.lake.table("clean/documents").scan(None, pc.field("doc_id").isin(ids or [""]), ["doc_id", "title"])
    titles = {row["doc_id"]: row["title"] for row in named}

    def results(row: Any) -> list[dict[str, Any]]:
        listed = json.loads(reasons[row[:3]]) if row[:3] in reasons else explain.unexplained(row["results"])
        return [each | {"title": titles.get(each["doc_id"])} for each in listed]

    return [{"request_id": row["request_id"], "query": row["query"], "results": results(row)} for row in given]


def recommended(run: Context, asked: str | DataFrame, top: int = 10, as_exported: bool = False) -> Answers:
    """Recommend entities for the queries of a path or DataFrame with the live release."""
    plan, model = live_model(run, as_exported)
    if not plan.entities:
        raise BadInput(f"{plan.release} has no entities. {plan.notes['entities']}")
    rows, count = _read(run, tabular.QUERIES, asked)
    return entity_tables.recommended(rows, model, top), count
