"""The results of evaluation, which the gate decides on. `metrics.json` holds them under the same names."""

from __future__ import annotations

from itertools import product
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

GOALS = ("clicks", "purchases", "revenue")
LESS = {"clicks": "fewer clicks", "purchases": "fewer purchases", "revenue": "less revenue"}
PATHS = {"tables": "published", "scorer": "slate", "server": "server"}  # the system that stands for each way of serving
_ENDS = {"value": "", "low": "_low", "high": "_high"}
SHUFFLED = "shuffled lists"  # their logged order is not the engine's, so they make a slice apart


class Figure(BaseModel):
    """A difference between two systems, with its 95% interval."""

    value: float
    low: float
    high: float
    count: int  # of searches
    groups: int  # of users
    differing: int | None = None  # the groups of users for whom the two systems differed at all


class SystemFigures(BaseModel):
    """One system's mean of each metric, by the metric's name, and its gain over the baseline."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, int | float | None] = Field(init=False)
    gain: Figure | None = None
    clicks_gain: Figure | None = None  # the estimated share of clicks that it would add to the engine's order
    purchases_gain: Figure | None = None
    revenue_gain: Figure | None = None

    def mean(self, metric: str) -> float | None:
        return self.__pydantic_extra__.get(metric)


class Comparison(BaseModel):
    """The figures of several systems on the same test searches."""

    searches: int = 0
    systems: dict[str, SystemFigures] = {}
    slices: dict[str, dict[str, SystemFigures]] = {}
    last_step: dict[str, Figure | None] = {}  # by figure: the shipped weights' gain over those that were evaluated

    def gain(self, system: str) -> Figure | None:
        return self.systems[system].gain if system in self.systems else None

    def mean(self, system: str, metric: str) -> float | None:
        return self.systems[system].mean(metric) if system in self.systems else None


class Paths(BaseModel):
    """One relative gain for each way of serving a release, from only what that way knows."""

    tables: Figure | None = None
    scorer: Figure | None = None
    server: Figure | None = None


class RankingResult(Comparison):
    period: list[str] = []
    click_among_candidates: float | None = None
    published_kinds: dict[str, bool] = {}  # whether `personal` and `shared` slates, and `boosts`, are published
    served: dict[str, float] = {}  # the share of searches that were served by each of those
    clicks: Paths = Paths()  # the estimated gain in clicks over the engine's order
    purchases: Paths = Paths()
    revenue: Paths = Paths()
    purchases_logged: int = 0  # what those two rest on: the held-out purchases, and those that a model still expects
    purchases_awaited: int = 0
    objective: str = "clicks"
    # The gate's figures are for the objective, and for readers who tire at least as fast as 1 / √position. Both sides
    # have the candidate's rules, since those are the team's own choice.
    against_engine: Paths = Paths()
    against_live_release: Paths = Paths()
    sales_checks: dict[str, Paths] = {}  # gains in sales that must not be losses, by what a loss would mean


class EntityResult(Comparison):
    against_popularity: Figure | None = None
    against_live_release: Figure | None = None


class TableCheck(BaseModel):
    """A staged table's rows, and how many have each fault."""

    model_config = ConfigDict(validate_by_name=True)
    rows: int
    repeated_keys: Annotated[int, Field(alias="repeated keys")]
    nulls: Annotated[int, Field(alias="rows with nulls")]
    not_finite: Annotated[int, Field(alias="rows with numbers that are not finite")]


class Evaluation(BaseModel):
    """All that was measured of a candidate release, with the gate's objections to it."""

    ranking: RankingResult | None = None
    entities: EntityResult | None = None
    tables: dict[str, TableCheck] = {}
    not_finite: list[str] = []  # the shipped networks that hold a NaN or an infinity
    same_searches_as_live: bool = False  # the live release has learned from all of the candidate's searches
    examples: dict[str, list[dict[str, Any]]] = {}  # for the report
    objections: list[str] = []  # the gate's

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)

    def headline(self) -> dict[str, float]:
        """Return the figures that the `releases` table keeps."""
        ranking, entities = self.ranking or RankingResult(), self.entities or EntityResult()
        figures = {
            "map_server": ranking.mean("server", "map"),
            "map_live": ranking.mean("slate", "map"),
            "map_as_published": ranking.mean("published", "map"),
            "map_logged": ranking.mean("logged", "map"),
            "entity_mrr": entities.mean("panel", "mrr"),
        }
        for goal, path, (end, suffix) in product(GOALS, Paths.model_fields, _ENDS.items()):
            figures[f"gain_{goal}_{path}{suffix}"] = getattr(getattr(getattr(ranking, goal), path), end, None)
        return {name: value for name, value in figures.items() if value is not None}
