"""The context that every job is given."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from slatewise.infra.errors import BadInput
from slatewise.infra.lake import FEATURES, Lake
from slatewise.infra.ledger import Ledger
from slatewise.infra.plan import Plan
from slatewise.infra.progress import say
from slatewise.infra.settings import Settings
from slatewise.infra.store import Place

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

JOBS = ("ingest", "featurize", "train", "score", "evaluate", "publish")


class Context:
    """The settings, the lake, and a Spark session that starts when it is first needed."""

    def __init__(self, settings: Settings, spark: SparkSession | None = None) -> None:
        self.settings, self.zone, self.lake = settings, settings.zone, Lake(settings)
        self.ledger_file, self.plan_file = self.lake / "state/ledger.json", self.lake / "features/plan.json"
        self.forgotten_file, self.forgetting = (self.lake / "state/forgotten.json", self.lake / "state/forgetting")
        self.caches = ExitStack()
        self.ingest_seconds, self.given_spark = 0.0, spark

    @cached_property
    def spark(self) -> SparkSession:
        from slatewise.infra import session

        return session.start(self.settings, self.given_spark)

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

    def models(self, release: str) -> Place:
        return self.lake / "models" / release

    def plan_of(self, release: str) -> Plan:
        return Plan.model_validate((self.models(release) / "plan.json").read_json())

    def save(self, plan: Plan) -> None:
        self.lake.check_lease()
        plan.save(self.models(plan.release) / "plan.json")
        plan.save(self.plan_file)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keep the lake's data from deletion while a command reads it, since a night may be publishing."""
        with self.lake.reading(), self.caches:
            yield

    def drop_checkpoints(self) -> None:
        for folder in self.lake.release_folders("features/checkpoints"):
            folder.remove()

    def drop_training_rows(self) -> None:
        """Delete what a night made for its own training. The next `featurize` makes it again."""
        self.plan_file.remove()
        for name in FEATURES:
            self.lake.table(f"features/{name}").drop()
        self.drop_checkpoints()

    def plan_for(self, job: str) -> Plan:
        """Return the current plan. Raise unless the job before `job` has finished."""
        plan, earlier = Plan.load(self.plan_file), JOBS[JOBS.index(job) - 1]
        if not plan or earlier not in plan.done:
            raise BadInput(f"There is nothing to {job} yet. Run `slatewise {earlier}` first, or `slatewise nightly`.")
        return plan

    @contextmanager
    def job(self, job: str, plan: Plan) -> Iterator[None]:
        """Time a job, and mark it as done in the plan once it has ended."""
        say(f"{job}: {plan.release}")
        started = time.perf_counter()
        yield
        plan.seconds[job] = round(time.perf_counter() - started, 1)
        plan.done = list(dict.fromkeys([*plan.done, job]))
        self.save(plan)
        say(f"{job}: done in {plan.seconds[job]} s")
