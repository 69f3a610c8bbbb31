"""The Python API. The command line is a thin layer over it. Each method imports what it needs when it is called."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import date as Date
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from slatewise.infra import clock
from slatewise.infra.errors import BadInput, Refused
from slatewise.infra.releases import Release, Releases
from slatewise.infra.settings import Settings, given_path
from slatewise.jobs.context import Context

if TYPE_CHECKING:
    import pandas
    from pyspark.sql import DataFrame, SparkSession

    from slatewise.jobs.commands.answer import Answers

Frame = TypeVar("Frame", "DataFrame", "pandas.DataFrame")
Export = Literal["scorer", "redis", "opensearch", "trec", "letor"]


class Project:
    """One site's settings and lake. Make one with `slatewise.open`."""

    def __init__(self, settings: Settings, spark: SparkSession | None = None) -> None:
        self.settings, self.context = settings, Context(settings, spark)

    @property
    def spark(self) -> SparkSession:
        """The session that the jobs run in: one beside yours, or else one that is started when first needed."""
        return self.context.spark

    def nightly(self, date: Date | str | None = None, until: datetime | str | None = None) -> Release:
        """Run a night, skipping what is up to date, and return its release. Raises `Refused` if the gate refuses it.

        It learns from the log up to the end of `date`, or before `until`; by default, from every day that has ended.
        """
        from slatewise.jobs.night import evaluate, featurize, ingest, score, train

        cutoff = self._cutoff(date, until)
        with self._writing():
            train.check_cluster(self.context)
            self._job(ingest.ingest, cutoff or "last night")
            self._job(featurize.featurize, cutoff)
            for job in (train.train, score.score, evaluate.evaluate):
                self._job(job)
            return self.publish()

    def ingest(self, date: Date | str | None = None, until: datetime | str | None = None) -> None:
        """Read what is new in the logs and catalogues into `clean/`; by default, all that there is."""
        from slatewise.jobs.night.ingest import ingest

        self._job(ingest, self._cutoff(date, until) or "all")

    def featurize(self, date: Date | str | None = None, until: datetime | str | None = None) -> str:
        """Make the training rows of the next release, and return its name."""
        from slatewise.jobs.night.featurize import featurize

        return str(self._job(featurize, self._cutoff(date, until)).release)

    def train(self) -> None:
        """Train the personal ranker, the slate model and the entity models."""
        from slatewise.jobs.night.train import train

        self._job(train)

    def score(self) -> None:
        """Write the candidate's tables to `staged/`."""
        from slatewise.jobs.night.score import score

        self._job(score)

    def evaluate(self, compare: bool = False) -> dict[str, Any]:
        """Evaluate the candidate, and return its `metrics.json`. With `compare`, also train every baseline."""
        from slatewise.jobs.night import evaluate, reporting

        with self._writing():
            plan = self._job(evaluate.evaluate)
            if compare:
                from slatewise.jobs.night import compare as baselines

                self._job(baselines.compare, plan)
            return reporting.write_report(self.context, plan)

    def publish(self) -> Release:
        """Make the candidate live and return it. Raises `Refused` if the gate keeps the live release."""
        from slatewise.jobs.night.publish import publish

        release: Release = self._job(publish)
        if release.status == "rejected":
            raise Refused(release.release, release.reason)
        return release

    def rerank(
        self, requests: Frame, ranker: str = "slate", as_exported: bool = False, logged_clicks: bool = False
    ) -> Frame:
        """Order each request's `results` with the live release, and return `request_id`, `doc_ids` and `scores`.

        `requests` is a Spark or pandas DataFrame with the columns of `slatewise rerank`, and the answer is of its kind.
        """
        from slatewise.infra.outputs import RANKED
        from slatewise.jobs.commands.answer import ranked

        return self._answer(
            requests, partial(ranked, ranker=ranker, as_exported=as_exported, logged_clicks=logged_clicks), RANKED
        )

    def recommend(self, queries: Frame, top: int = 10, as_exported: bool = False) -> Frame:
        """Return `query`, `entity_ids`, `scores` and `sources` for each `query` of a Spark or pandas DataFrame."""
        from slatewise.infra.outputs import PANELS
        from slatewise.jobs.commands.answer import recommended

        return self._answer(queries, partial(recommended, top=top, as_exported=as_exported), PANELS)

    def explain(self, requests: Frame | str) -> list[dict[str, Any]]:
        """Return each request's `results` as `rerank` orders them, each with where it `was` and its `reasons`.

        `requests` is a DataFrame or the path of a file.
        """
        from slatewise.infra import handover
        from slatewise.jobs.commands.answer import explained

        with self.context.reading():
            return explained(
                self.context, requests if isinstance(requests, str) else handover.take(requests, self.spark)
            )

    def rerank_file(
        self, source: str, target: str, ranker: str = "slate", as_exported: bool = False, logged_clicks: bool = False
    ) -> None:
        """Do as `rerank` does, from one file, folder or table to another."""
        from slatewise.infra.outputs import RANKED
        from slatewise.jobs.commands.answer import ranked

        self._answer_file(
            source, target, partial(ranked, ranker=ranker, as_exported=as_exported, logged_clicks=logged_clicks), RANKED
        )

    def recommend_file(self, source: str, target: str, top: int = 10, as_exported: bool = False) -> None:
        """Do as `recommend` does, from one file, folder or table to another."""
        from slatewise.infra.outputs import PANELS
        from slatewise.jobs.commands.answer import recommended

        self._answer_file(source, target, partial(recommended, top=top, as_exported=as_exported), PANELS)

    def backtest(
        self, start: datetime | str | None = None, compare: bool = False, keep: str | None = None
    ) -> dict[str, Any]:
        """Learn from the log before `start` in a scratch lake, replay the rest, and return each path's estimated gain.

        By default it learns from the first 85% of the searches. `keep` names a new folder in which to keep that lake.
        """
        from slatewise.jobs.commands.backtest import backtest

        return backtest(self.context, self._cutoff(None, start, "--from"), compare, keep)

    def releases(self) -> list[Release]:
        """Return every release, the oldest first."""
        return Releases(self.context.lake).all

    def metrics(self, release: str | None = None) -> dict[str, Any]:
        """Return the `metrics.json` of a release; by default, of the live one."""
        name = release or Releases(self.context.lake).require_live().release
        if not (file := self.context.lake / f"reports/{name}/metrics.json").exists():
            raise BadInput(f"{self.context.lake.root} has no report of a release {name}.")
        return dict(file.read_json())

    def rollback(self, release: str | None = None) -> Release:
        """Make a kept release live again, by default the one before, and hold it until `resume`."""
        from slatewise.jobs.commands.rollback import rollback

        restored: Release = self._job(rollback, release)
        return restored

    def resume(self) -> Release:
        """Let releases go live again after a rollback, and return the one that is live."""
        from slatewise.jobs.commands.rollback import resume

        live: Release = self._job(resume)
        return live

    def forget(self, *users: str) -> int:
        """Erase users from the lake and keep them out of it. Returns the number of logged rows that were erased."""
        from slatewise.jobs.commands.forget import forget

        return int(self._job(forget, users))

    def export(
        self,
        kind: Export,
        out: str | Path,
        url: str | None = None,
        prefix: str = "slatewise",
        update_documents: bool = False,
        states: bool = True,
    ) -> list[Path]:
        """Write the live release's files for the serving side, as `slatewise export` does, and return them."""
        from slatewise.jobs.commands.export import Options, export

        return export(self.context, kind, Path(out), Options(url, prefix, update_documents, states))

    def _writing(self) -> AbstractContextManager[None]:
        from slatewise.jobs.commands.recovery import writing

        return writing(self.context)

    def _job(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Run a job under the lease, and free its cached frames afterwards."""
        with self._writing():
            return job(self.context, *arguments)

    def _cutoff(self, date: Date | str | None, until: datetime | str | None, option: str = "--until") -> int | None:
        """Return the instant that `date` or `until` names, or None if neither is given."""
        from slatewise.ingest.cells import CellParser
        from slatewise.ingest.values import Reject

        if date and until:
            raise BadInput("Give --date or --until, not both.")
        try:
            if date:
                return clock.end_of(Date.fromisoformat(date) if isinstance(date, str) else date, self.settings.zone)
            return CellParser(option, self.settings.logs[0], self.settings.zone).instant(until) if until else None
        except Reject, ValueError, OverflowError:
            raise BadInput(
                f"{date or until}: write a day such as 2026-03-04, or a time such as 2026-03-04T10:00:00Z."
            ) from None

    def _answer(self, frame: Frame, answer: Callable[[Context, DataFrame], Answers], columns: list[str]) -> Frame:
        from slatewise.infra import handover

        with self.context.reading():
            rows, _ = answer(self.context, handover.take(frame, self.spark))
            return handover.give(rows, columns, like=frame)  # type: ignore[no-any-return]

    def _answer_file(
        self, source: str, target: str, answer: Callable[[Context, str], Answers], columns: list[str]
    ) -> None:
        from slatewise.infra import outputs

        output = outputs.checked(self.context.place(given_path(target)), given_path(source))
        with self.context.reading():
            outputs.write(*answer(self.context, source), columns, output)
