"""The settings file. `docs/settings.md` is generated from these classes."""

from __future__ import annotations

import difflib
import os
import posixpath
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from uuid import UUID
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from slatewise.infra.errors import BadInput
from slatewise.infra.search_columns import RESERVED

_PATHS = ("lake", "path")


def located(path: str, base: str | Path = "") -> str:
    """Return an absolute path, or a URL in the one spelling that Hadoop, fsspec and delta-rs all read alike."""
    if url := re.fullmatch(r"([a-zA-Z][a-zA-Z0-9+.-]+):(?://([^/]*)|(?=/))(.*)", path, re.DOTALL):
        scheme, host, rest = url[1].lower(), url[2], url[3]
        if scheme != "file":
            if host is None:
                advice = f"the mounted folder /dbfs{rest}" if scheme == "dbfs" else f"{scheme}://HOST{rest}"
                raise ValueError(f"{path} is neither a path nor a whole URL. Write {advice}")
            return f"{scheme}://{host}{posixpath.normpath('/' + rest.lstrip('/')).rstrip('/')}"
        if host not in (None, "", "localhost", ".", "..", "~"):
            raise ValueError(f"{path} names a machine, {host}. Write file:///… or a plain path")
        path = rest if host in (None, "", "localhost") else host + rest
    return os.path.abspath(os.path.join(base, os.path.expanduser(path)))


def _beside_settings(path: str, info: ValidationInfo) -> str:
    return located(path, (info.context or {}).get("base", ""))


def given_path(text: str) -> str:
    """Resolve a path or URL that was typed in a shell, and so is relative to the working directory."""
    try:
        return located(text)
    except ValueError as error:
        raise BadInput(f"{error}.") from None


Location = Annotated[str, Field(min_length=1), AfterValidator(_beside_settings)]


QueryEncoder = Literal["dnn", "ngram", "bilstm"]
QUERY_ENCODERS: tuple[str, ...] = get_args(QueryEncoder)


def option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def nearest(word: str, known: Sequence[str]) -> str:
    """Return the known word that is spelt most like `word`."""
    return difflib.get_close_matches(word, known, 1, 0)[0]


def _as_texts(given: Any) -> list[Any]:
    """Write one value, or a list's, as the text that a cell would hold."""
    values = given if isinstance(given, list) else [given]
    return [str(value).lower() if isinstance(value, int | float) else value for value in values]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown setting '{key}'; did you mean '{nearest(key, list(cls.model_fields))}'?")
        return given


class Source(Section):
    path: Location = option(..., "A file, folder, glob, Delta table or URL.")
    columns: dict[str, str] = option(
        {},
        'Our column names to theirs, or to dotted paths: `{ user_id = "AnonID", results = "hits.id" }`.'
        ' `""` leaves an optional one out.',
    )
    where: dict[str, Annotated[list[str], BeforeValidator(_as_texts)]] = option(
        {}, 'Keeps the rows that have one of these values in each column or path: `{ event = ["Search"] }`.'
    )
    sql: str | None = option(None, "A Spark SQL query over `input`, whose result is read in place of the files.")
    compression: Literal["gz", "bz2", "xz", "zst"] | None = option(None, "For files whose names do not end with it.")
    header: list[str] | None = option(None, "Names the columns of files that have no header row.")
    encoding: str = option("utf-8", "The encoding of text files.")
    delimiter: str | None = option(
        None, "Between cells. Default: whichever of `,` tab `;` `|` splits the header.", max_length=1
    )
    list_separator: str | None = option(
        None, "Between the items of a list in one cell. Default: `|`, else a comma, else (for ids) a space."
    )
    decimal: Literal[".", ","] | None = option(None, "The decimal mark. Needed only for numbers such as `1,234`.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError as error:
            raise ValueError(str(error)) from None
        return name


class Log(Source):
    format: Literal["searches", "clicks", "results", "views", "ubi", "metarank"] = option(..., "What a row is.")
    context: list[str] = option(
        [],
        "Columns about the search to use as features: text, numbers or lists. Default for UBI and Metarank: all of"
        " `query_attributes`, or of a ranking's fields.",
    )
    result_attributes: list[str] = option(
        [],
        "Columns with a value for each shown result, as it was then. Default for Metarank: all fields of a ranking's"
        " items.",
    )
    default_sorts: Annotated[list[str], BeforeValidator(_as_texts)] = option(
        [], "Your values of `sort` for the engine's own order, beyond the usual words for relevance."
    )
    time_format: str | None = option(None, "A `strptime` pattern, such as `%d/%m/%Y %H:%M`.")
    user: str | None = option(
        None, "The field that is the user. Default: `user_id`; `client_id` for UBI; `user` for Metarank."
    )
    first_position: Literal[0, 1] | None = option(
        None, "The top result's position. Default: 0 if the log holds about as many 0s as 1s, or more; else 1."
    )
    url_encoded: bool = option(False, "Decodes queries such as `tea+pot` and `caf%C3%A9`.")
    allow_shrink: bool = option(False, "Let a changed file replace its period even where many rows are lost by it.")
    click_actions: list[str] = option(
        ["click", "clicked", "click_through", "item_click", "product_click", "result_click", "search_click", "select"],
        "Actions that are clicks. Case and separators do not matter in any of these lists.",
    )
    cart_actions: list[str] = option(
        ["cart", "add_to_cart", "added_to_cart"], "Actions of grade 2. They are always satisfied."
    )
    purchase_actions: list[str] = option(
        ["purchase", "purchased", "buy", "order", "conversion"], "Actions of grade 3. They are always satisfied."
    )
    impression_actions: list[str] = option(
        ["impression"], "Actions that say that a result was shown. They make the list of a search that has none."
    )

    @field_validator("time_format")
    @classmethod
    def _twelve_hours(cls, pattern: str | None) -> str | None:
        if pattern and "%p" in pattern and "%H" in pattern:
            raise ValueError("%H ignores AM and PM. Write %I")
        return pattern

    @model_validator(mode="after")
    def _has_such_columns(self) -> Log:
        if self.result_attributes and self.format in ("clicks", "views"):
            raise ValueError(f"result_attributes: a log of {self.format} has no shown results")
        if self.context and self.format == "views":
            raise ValueError("context: a log of views has no searches")
        if taken := RESERVED.intersection(self.result_attributes):
            raise ValueError(
                f"result_attributes: '{min(taken)}' has a meaning of its own; give it another name in columns"
            )
        if both := set(self.context) & set(self.result_attributes):
            raise ValueError(f"'{min(both)}' is in both context and result_attributes")
        return self

    @property
    def is_nested(self) -> bool:
        return self.format in ("ubi", "metarank")


class CatalogueSource(Source):
    allow_shrink: bool = option(False, "Accept a snapshot that is over a fifth smaller than the last.")


class Documents(CatalogueSource):
    attributes: list[str] = option([], "Numeric or categorical columns to use as features.")
    categories: list[str] = option([], "Attributes that are categories although most of their values are numbers.")
    _for_rules: list[str] = []  # the names in rules, which are read too if the catalogue has them

    @property
    def all_attributes(self) -> list[str]:
        return list(dict.fromkeys([*self.attributes, *self._for_rules]))


class RuleSettings(Section):
    action: Literal["pin", "boost", "bury"] = option(
        ..., "`pin` holds a result in its place. `boost` puts it above the others, and `bury` below them."
    )
    where: dict[str, Annotated[list[str], BeforeValidator(_as_texts), Field(min_length=1)]] = option(
        ...,
        "The results that have one of these values for each name: `doc_id`, a catalogue column, a result attribute,"
        " context or a user's attribute.",
        min_length=1,
    )
    query: str | None = option(None, "The one query that it applies to. Default: all.")
    market: str | None = option(None, "The one market that it applies to. Default: all.")
    position: int | None = option(None, "For `pin`: the place to put it in, from 1. Default: the engine's.", gt=0)

    @model_validator(mode="after")
    def _only_pins_have_places(self) -> RuleSettings:
        if self.position and self.action != "pin":
            raise ValueError(f"position goes with pin, and not with {self.action}")
        return self


class Traffic(Section):
    anonymous_ids: list[str] = option(
        [
            "anonymous",
            "anon",
            "guest",
            "unknown",
            "null",
            "none",
            "undefined",
            "-",
            "-1",
            "nan",
            "(not set)",
            str(UUID(int=0)),
        ],
        "User ids that mean nobody in particular, in any case.",
    )
    max_daily_searches: int = option(1000, "An id with more searches in a day is a crawler for that day.", gt=0)
    history_days: int = option(400, "Days of log to learn from and keep in `clean/`.", gt=1)
    exclude: list[tuple[date, date]] = option(
        [], "Periods to leave out, as first and last day: `[[2026-03-01, 2026-03-02]]`."
    )
    usual_from: date | None = option(
        None, "The day on which traffic changed for good. The gate takes nothing from before it as a yardstick."
    )
    control: str = option("control", "The `variant` that shows the engine's own order.")

    def window_start(self, last_day: date) -> date:
        return last_day - timedelta(self.history_days - 1)

    def excludes(self, day: date) -> bool:
        return any(first <= day <= last for first, last in self.exclude)


class Vectors(Section):
    dim: int = option(32, "Width of word, document and profile vectors.", gt=1)
    words: Location | None = option(None, "Your own word vectors, in word2vec's text format; they set the width.")
    max_words: int = option(200_000, "Cap on the vocabulary.", gt=0)
    max_documents: int = option(
        1_000_000, "Cap on the documents whose text the ranker holds; the most clicked come first.", gt=0
    )
    max_ids: int = option(200_000, "Cap on the documents that get a learned vector.", gt=0)


class Text(Section):
    encoder: str = option(
        ..., "A Sentence Transformers model: its name on the Hugging Face hub, or a folder.", min_length=1
    )
    fetch_seconds: int = option(300, "How long its first download and conversion may take before the job fails.", gt=0)

    @field_validator("encoder")
    @classmethod
    def _name_or_folder(cls, given: str, info: ValidationInfo) -> str:
        path = _beside_settings(given, info)
        if "://" in path:
            raise ValueError("a URL cannot be read. Give the model's name, or copy it to a folder")
        return path if given.startswith((".", "/", "~")) or os.path.isdir(path) else given


class SequenceSettings(Section):
    encoder: Literal["gru", "transformer"] = option("gru", "What reads a user's latest clicks and views.")
    dim: int = option(64, "Width of the next-item model's own vectors.", gt=1, multiple_of=2)


class Train(Section):
    processes: int = option(1, "Training processes. More than one runs under TorchDistributor.", gt=0)
    device: Literal["auto", "cpu", "gpu"] = option(
        "auto", "For training and scoring. `auto` takes a GPU where the process that does the work has one."
    )
    epochs: int = option(16, "The most passes over the data; validation stops sooner.", gt=0)
    max_searches: int = option(
        1_000_000, "Searches sampled for a full retrain. All of them still count as history.", gt=0
    )
    held_out_days: float = option(
        3,
        "Cap on each of the three held-out periods of 5% of the log. It never cuts one below 200 searches.",
        gt=0,
    )
    full_every_days: int = option(7, "Days between full retrains. Nights between start from the live model.", gt=0)
    timeout_seconds: int = option(600, "How long a process waits for another before the job fails.", gt=0)


class MatcherSettings(Section):
    encoder: QueryEncoder = option("ngram", "The query encoder.")
    dim: int = option(64, "Width of entity vectors.", gt=1)
    max_pairs: int = option(2_000_000, "Cap on the query-entity pairs that a release remembers.", gt=0)
    max_entities: int = option(2_000_000, "Cap on the entities; the most clicked come first.", gt=0)
    exact_below: int = option(20_000, "The FAISS index is exact for fewer entities than this.", ge=0)


class Panel(Section):
    size: int = option(10, "Entities per query and neighbours per entity.", gt=0)
    queries: int = option(20_000, "Most queries in `query_entities`; the commonest come first.", gt=0)
    explore: float = option(0.5, "Share of queries whose last slot is filled by Thompson sampling.", ge=0, le=1)


class Slate(Section):
    head: int = option(20, "Results that Seq2Slate orders; the tail keeps its order.", gt=1)
    encoder: Literal["lstm", "transformer"] = option("lstm", "What reads the list.")
    decoder: Literal["sequential", "one_step"] = option("sequential", "`one_step` sorts by the first step's scores.")
    loss: Literal["cross_entropy", "hinge"] = option("cross_entropy", "The step loss.")
    policy: Literal["greedy", "sampling", "reinforce"] = option("greedy", "What training follows.")
    first_steps: int | None = option(
        None, "Weigh only this many steps, equally. Default: every step, by `1 / log2(j + 1)`.", gt=0
    )
    beam: int = option(1, "Width of the beam when decoding.", gt=0)
    per_user: int = option(50, "Most rows of `slates` for one user.", ge=0)
    shared: int = option(100_000, "Most shared rows of `slates`.", ge=0)


class Storage(Section):
    endpoint: str | None = option(None, "URL of an S3-compatible server. Credentials come from the usual providers.")
    region: str | None = option(None, "The S3 region.")


class Settings(Section):
    lake: Location = option(..., "What Slatewise writes: a new or empty folder, or an `s3a://` or `s3://` URL.")
    logs: list[Log] = option(..., "One `[[logs]]` section for each log.", min_length=1)
    timezone: str = option("UTC", "Where a day ends, and the zone of times that name none.")
    objective: Literal["auto", "clicks", "purchases", "revenue"] = option(
        "auto", "What to rank for. `auto` takes purchases where there are 200 to learn from, and else clicks."
    )
    max_move: int | None = option(None, "No result moves further than this, except by a rule. Default: no limit.", ge=0)
    rules: list[RuleSettings] = []
    seed: int = option(0, "Seeds every random choice.", ge=0)
    min_users: int = option(5, "A query or word typed by fewer people stays out of shared outputs.", gt=0)
    keep_releases: int = option(7, "Releases kept for rollback.", gt=1)
    simulated: bool = option(False, "Marks every report as made from simulated data.")
    documents: Documents | None = option(None, "The document catalogue.")
    entities: CatalogueSource | None = option(None, "The entity catalogue.")
    relations: CatalogueSource | None = option(None, "Edges between entities.")
    users: Documents | None = option(None, "A table of users: `user_id`, and the columns named in `attributes`.")
    text: Text | None = option(None, "A pretrained text encoder. Without it, nothing is downloaded.")
    traffic: Traffic = Traffic()
    vectors: Vectors = Vectors()
    sequence: SequenceSettings = SequenceSettings()
    train: Train = Train()
    matcher: MatcherSettings = MatcherSettings()
    panel: Panel = Panel()
    slate: Slate = Slate()
    storage: Storage = Storage()
    spark: dict[str, Any] = option({}, 'Spark properties, such as `"spark.driver.memory" = "8g"`.')

    @field_validator("lake")
    @classmethod
    def _tested_store(cls, lake: str) -> str:
        if "://" in lake and not re.match("s3a?://[^/]", lake):
            raise ValueError(
                f"{lake} cannot hold a lake. Use a folder that every machine has mounted, or s3a://BUCKET/… on S3 or a"
                " server like it"
            )
        return lake

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except KeyError, ValueError, OSError:
            raise ValueError(
                f"unknown zone '{name}'; did you mean '{nearest(name, sorted(available_timezones()))}'?"
            ) from None
        return name

    @model_validator(mode="after")
    def _rules_name_columns(self) -> Settings:
        if self.documents:
            self.documents._for_rules = sorted({name for rule in self.rules for name in rule.where} - {"doc_id"})
        return self

    @property
    def sources(self) -> list[Source]:
        catalogues = (self.documents, self.entities, self.relations, self.users)
        return [source for source in (*self.logs, *catalogues) if source]

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)


def assignments(typed: Sequence[str]) -> dict[str, Any]:
    """Read the values of `--set key=value` as TOML, or as text where they are not TOML."""
    found = {}
    for key, equals, text in (assignment.partition("=") for assignment in typed):
        if not equals:
            raise BadInput(f"--set {key}: write it as key=value, such as train.epochs=3.")
        found[key] = text
        if key.rpartition(".")[2] not in _PATHS:
            with suppress(tomllib.TOMLDecodeError):
                found[key] = tomllib.loads(f"value = {text}")["value"]
    return found


def _override(tree: Any, key: str, value: Any) -> None:
    *parents, last = key.split(".", 1) if key.startswith("spark.") else key.split(".")
    if last in _PATHS or (key == "text.encoder" and (str(value).startswith(".") or os.path.isdir(str(value)))):
        value = given_path(str(value))
    try:
        for parent in parents:
            tree = tree[int(parent)] if isinstance(tree, list) else tree.setdefault(parent, {})
        tree[last] = value
    except IndexError, ValueError, TypeError, AttributeError:
        raise BadInput(f"--set {key}: there is no such setting. A log's are named like logs.0.path.") from None


def load(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    try:
        tree = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"Cannot read {path} ({error.strerror}). Pass --config, or run `slatewise init`.") from None
    except ValueError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None
    for key, value in (overrides or {}).items():
        _override(tree, key, value)
    try:
        return Settings.model_validate(tree, context={"base": Path(path).parent})
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        cause = "this setting is required" if first["type"] == "missing" else first["msg"].removeprefix("Value error, ")
        raise BadInput(": ".join(filter(None, (str(path), where, cause)))) from None
