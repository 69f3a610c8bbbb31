"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from slatewise.infra.errors import BadInput

if TYPE_CHECKING:
    from slatewise.jobs.context import Context

Command = Callable[..., None]

CONFIG = click.option("--config", default="slatewise.toml", show_default=True, metavar="FILE", help="The settings.")
SET = click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a setting.")
JSON = click.option("--json", "as_json", is_flag=True, help="Write JSON, for a program.")
INPUT = click.option("--input", "source", required=True, metavar="F", help="JSON Lines, CSV, Parquet or Delta.")
OUTPUT = click.option(
    "--output",
    "target",
    required=True,
    metavar="F",
    help="A .jsonl file, a .csv or .parquet folder, or else a Delta table.",
)
AS_EXPORTED = click.option(
    "--as-exported", is_flag=True, help="Know only what `export scorer` wrote: no rare queries, and last night's crowd."
)
OUT = click.option("--out", required=True, metavar="DIR", help="The folder to write.")


def with_settings(command: Command) -> Command:
    @CONFIG
    @SET
    @wraps(command)
    def run(config: str, overrides: tuple[str, ...], **options: Any) -> None:
        from slatewise.infra import settings
        from slatewise.jobs.context import Context

        command(Context(settings.load(config, overrides)), **options)

    return run


def with_cutoff(command: Command) -> Command:
    @click.option(
        "--date",
        "day",
        type=click.DateTime(["%Y-%m-%d"]),
        metavar="D",
        help="With everything up to the end of this day.",
    )
    @click.option("--until", metavar="TIME", help="With everything before this instant.")
    @wraps(command)
    def run(context: Context, day: datetime | None, until: str | None, **options: Any) -> None:
        from slatewise.infra import clock
        from slatewise.ingest.cells import Cells, Reject

        if day and until:
            raise BadInput("Give --date or --until, not both.")
        try:
            instant = Cells("--until", context.settings.logs[0], context.zone).instant(until) if until else None
        except Reject:
            raise BadInput(f"--until {until}: write a time such as 2026-03-04T10:00:00Z.") from None
        command(context, clock.end_of(day.date(), context.zone) if day else instant, **options)

    return run
