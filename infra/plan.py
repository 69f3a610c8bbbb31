"""The plan of a release, which each job of a night reads and adds to."""

from __future__ import annotations

import hashlib
import json
from datetime import date as Date
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from slatewise.infra.settings import Panel
from slatewise.infra.store import Place

PARTS = ("train", "stacking", "validation", "test")
_STORED_NAMES = ConfigDict(validate_by_name=True, serialize_by_alias=True)


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


class Saved(BaseModel):
    """A model that is stored as a JSON file."""

    @classmethod
    def load(cls, file: Place) -> Self | None:
        return cls.model_validate(file.read_json()) if file.exists() else None

    def save(self, file: Place) -> None:
        content = self.model_dump_json(indent=1).encode()
        if not file.exists() or file.read() != content:
            file.write(content)


class PositionBias(BaseModel):
    """The position bias estimated from the log."""

    model_config = _STORED_NAMES
    # The chance that each position is examined, relative to the first; empty when no lists were logged.
    propensity: Annotated[list[float], Field(alias="seen")] = []
    slope_error: float = 0  # the standard error of the exponent with which it falls
    displaced: list[float] = []  # by position: the later clicks that are lost, for each unit of appeal put there
    only_clicked: bool = False  # the log seems to leave out the searches that got no click
    evidence: float = 0  # the clicks that the estimate rests on
    source: Literal["randomised", "natural", "assumed", "no lists"] = "natural"


class RequestFormat(BaseModel):
    """The settings of a release's logs by which its requests are read, under the names that a log has them."""

    context: list[str] = []
    result_attributes: list[str] = []
    default_sorts: list[str] = []
    cart_actions: list[str] = []
    purchase_actions: list[str] = []


class Facts(BaseModel):
    """The findings of a night's jobs, kept for the later jobs, the next night and the report."""

    documents: int = 0  # a digest of the document catalogue; 0 where there is none
    encoder: str | None = None  # the identity of the text encoder
    entities: str | None = None  # a digest of the entities that it encoded
    encoded: dict[str, int] = {}  # by kind, the texts that this night had to encode
    features: list[str] = []  # the columns of the ranker's training rows
    requests: RequestFormat = RequestFormat()
    left_out: list[str] = []  # the catalogue's attributes that track the log's own totals
    objective: str = "clicks"
    bias: PositionBias | None = None
    buckets: int = 0  # the rows of the matcher's table of hashed words
    training: dict[str, dict[str, Any]] = {}  # each training run's progress, by label
    validation: dict[str, float] = {}  # the estimated gain of each option for the ranker
    position_weight: float | None = None
    has_items: bool = False  # the release uses the next-item model or the item graph
    slate_gain: float | None = None
    fell_back: bool = False  # a model had too little to learn from, or did not help
    index: dict[str, str | int | float] | None = None  # what was measured of the FAISS index
    sizes: dict[str, int] | None = None  # the staged rows of each kind, before any are withheld
    served: dict[str, bool] = {}  # whether `personal` and `shared` slates, and `boosts`, are published
    panel: Panel = Panel()


class Plan(Saved):
    """The state of one release while it is being built.

    Time is split at instants into four periods. Models learn on `train`, the models that are stacked on them learn on
    `stacking`, choices are made on `validation`, and the gate decides on `test`.
    """

    model_config = _STORED_NAMES
    release: str
    date: Date
    until: int
    start: Date  # the first day of the history window
    excluded: list[Date]
    signature: str  # a digest of the settings and the features, which a warm start must share
    space_date: Date  # the date of the last full retrain
    forgotten: int = 0  # how many times `forget` had run
    days: dict[Date, int] = {}  # the digest of each day that it learns from
    limits: dict[str, int] = {}  # the settings that bound the published tables
    warm_from: str | None = None
    late: list[Date] = []  # days before `since` that have changed after the live release learned from them
    first: int = 0  # the time of the first search
    last: int = 0  # the time of the last search
    since: int = 0  # searches from here on are learned from
    slices: list[int] = []  # further instants within the train period
    stacking_from: Annotated[int, Field(alias="stage")] = 0
    validation_from: Annotated[int, Field(alias="valid")] = 0
    test_from: Annotated[int, Field(alias="gate")] = 0
    test_searches: int = 0
    sample: float = 1  # the share of the searches that is learned from
    lists: int = 0  # the lists in the window that a ranker could learn from
    document_clicks: int = 0
    entities: int = 0
    versions: dict[str, int] = {}  # the Delta version of each table under `features/`
    facts: Facts = Facts()
    notes: dict[str, str] = {}  # by part: what was skipped or ran on less, and why
    problems: list[str] = []  # reasons to keep the live release
    seconds: dict[str, float] = {}  # how long each job took
    done: list[str] = []  # the jobs that have finished

    @model_validator(mode="before")
    @classmethod
    def _from_format_2(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """Read a plan of lake format 2, in which a job had finished if it had a time."""
        return {"done": list(saved.get("seconds", ()))} | saved

    @property
    def has_ranking(self) -> bool:
        return "lists" in self.versions
