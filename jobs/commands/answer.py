"""`rerank` and `recommend`: the live release, asked about rows in a file."""

from __future__ import annotations

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.infra import outputs
from slatewise.infra.errors import BadInput
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Releases
from slatewise.infra.settings import Source, given_path
from slatewise.infra.store import Place
from slatewise.ingest import read, tabular, traffic
from slatewise.ingest.input_format import Shape
from slatewise.ingest.parse import Parser
from slatewise.jobs.context import Context
from slatewise.jobs.night import inputs
from slatewise.jobs.night.history import History
from slatewise.scoring import entity_tables, rankers, rerank
from slatewise.scoring.release import Model


def _read(run: Context, shape: Shape, path: str) -> tuple[DataFrame, int]:
    source = Source(path=given_path(path))
    parsed = inputs.parse(run, Parser(shape, source, run.zone), inputs.files_of(run, source))
    read.check_rejects(parsed, source.path, most=0)
    return parsed.rows, parsed.kinds.total()


def live_model(run: Context, shared: bool = False) -> tuple[Plan, Model]:
    plan = run.plan_of(Releases(run.lake).require_live().release)
    panel = run.settings.panel.model_validate(plan.facts["panel"])
    return plan, Model.of(run.lake / "models" / plan.release, run.settings, shared=shared, panel=panel)


def _output(run: Context, source: str, target: str) -> Place:
    return outputs.checked(run.place(given_path(target)), given_path(source))


def rerank_file(run: Context, source: str, target: str, ranker: str = "slate", as_exported: bool = False) -> None:
    with run.reading():
        (plan, model), output = live_model(run, as_exported), _output(run, source, target)
        if "lists" not in plan.versions and ranker not in ("logged", "personal", "slate"):
            raise BadInput(f"{plan.release} has no ranking models. {plan.notes['ranking']}")
        if ranker in rankers.COMPARED and not model.weights(f"compare/{rankers.NETWORKS[-1]}").exists():
            raise BadInput(
                f"{ranker} has not been trained for {plan.release}. Run `slatewise evaluate --compare` first."
            )
        if as_exported and not model.weights(rerank.SHARED_CROWD).exists():
            raise BadInput("--as-exported needs the export's crowd statistics. Run `slatewise export scorer` first.")
        rows, count = _read(run, tabular.REQUESTS, source)
        trivial = F.lit(ranker == "logged" or "lists" not in plan.versions) | (F.size("results") < 2)
        ranked, earliest = (
            rerank.as_given(rows.where(trivial)),
            rows.where(~trivial).agg(F.min("time")).collect()[0][0],
        )
        if earliest is not None:
            ledger = run.ledger()
            start = run.settings.traffic.window_start(traffic.last_ordinary_day(ledger.days, run.settings.traffic))
            history = History(run, start, ledger.until, traffic.excluded_days(ledger.days, run.settings.traffic))
            visitor = rerank.Visitor(model, ranker)
            ranked = ranked.union(
                history.describe(rerank.requests(rows.where(~trivial)), earliest, visitor, rerank.SCHEMA, count=count)
            )
        outputs.write(ranked, count, outputs.RANKED, output)


def recommend_file(run: Context, source: str, target: str, top: int = 10, as_exported: bool = False) -> None:
    with run.reading():
        (plan, model), output = live_model(run, as_exported), _output(run, source, target)
        if not plan.entities:
            raise BadInput(f"{plan.release} has no entities. {plan.notes['entities']}")
        rows, count = _read(run, tabular.QUERIES, source)
        found = rows.join(entity_tables.panels(rows.select("query").distinct(), model, top), "query", "inner")
        outputs.write(found.withColumn("query", F.col("typed")), count, outputs.PANELS, output)
