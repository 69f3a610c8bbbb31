"""What every job is handed: the settings, the lake, and Spark once it is needed."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from slatewise.infra.errors import BadInput
from slatewise.infra.lake import FORMAT, Lake
from slatewise.infra.ledger import Ledger
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Releases
from slatewise.infra.settings import Settings
from slatewise.infra.store import Place

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

JOBS = ("ingest", "featurize", "train", "score", "evaluate", "publish")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Context:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.zone, self.lake = settings, settings.zone, Lake(settings)
        self.ledger_file, self.plan_file = self.lake / "state/ledger.json", self.lake / "features/plan.json"
        self.forgotten_file, self.forgetting = (self.lake / "state/forgotten.json", self.lake / "state/forgetting")
        self.caches = ExitStack()
        self.ingest_seconds = 0.0

    @cached_property
    def spark(self) -> SparkSession:
        from slatewise.infra import session

        return session.start(self.settings)

    def keep(self, frame: DataFrame) -> DataFrame:
        """Cache a frame until the job ends."""
        from slatewise.infra.frames import cached

        return self.caches.enter_context(cached(frame))

    def read(self, table: str, version: int | None = None) -> DataFrame:
        return self.lake.table(table).read(self.spark, version)

    def place(self, url: str) -> Place:
        return Place(url, self.settings.storage)

    def ledger(self) -> Ledger:
        return Ledger.load(self.ledger_file) or Ledger()

    def save_ledger(self, ledger: Ledger) -> None:
        self.lake.check_lease()
        ledger.save(self.ledger_file)

    def plan_of(self, release: str) -> Plan:
        return Plan.model_validate_json((self.lake / f"models/{release}/plan.json").read())

    def save(self, plan: Plan) -> None:
        self.lake.check_lease()
        plan.save(self.lake / f"models/{plan.release}/plan.json")
        plan.save(self.plan_file)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lease, and first finish what a run that died left half done."""
        with self.lake.writing() as first, self.caches:
            if first and self.lake.format < FORMAT:
                from slatewise.jobs.commands.migrate import migrate

                migrate(self)
            if first and self.forgetting.exists():
                from slatewise.jobs.commands import forget

                forget.erase(self)
            elif first:
                Releases(self.lake).repair(lambda: self.spark)
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For a command that reads the lake while a night may be publishing."""
        with self.lake.reading(), self.caches:
            yield

    def drop_checkpoints(self) -> None:
        for folder in self.lake.release_folders("features/checkpoints"):
            folder.remove()

    def plan_for(self, job: str) -> Plan:
        plan, earlier = Plan.load(self.plan_file), JOBS[JOBS.index(job) - 1]
        if not plan or earlier not in plan.seconds:
            raise BadInput(f"There is nothing to {job} yet. Run `slatewise {earlier}` first, or `slatewise nightly`.")
        return plan

    @contextmanager
    def timed(self, job: str, plan: Plan) -> Iterator[None]:
        """The job counts as done only once this has ended."""
        say(f"{job}: {plan.release}")
        started = time.perf_counter()
        yield
        plan.seconds[job] = round(time.perf_counter() - started, 1)
        self.save(plan)
        say(f"{job}: done in {plan.seconds[job]} s")
