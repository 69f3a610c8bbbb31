"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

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
    "--as-exported",
    is_flag=True,
    help="Know only what `export scorer` wrote: no rare queries, and last night's click statistics.",
)
OUT = click.option("--out", required=True, metavar="DIR", help="The folder to write.")


DATE = click.option("--date", metavar="D", help="With everything up to the end of this day.")
UNTIL = click.option("--until", metavar="TIME", help="With everything before this instant.")


class RankerOption(click.Option):
    """An option that imports the rankers only to list them in its help, which spares other commands the import."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from slatewise.scoring.rankers import RANKERS

        self.help = f"One of {', '.join(RANKERS)}."
        return super().get_help_record(ctx)


def with_project(command: Command) -> Command:
    """Give a command `--config` and `--set`, and call it with the project that they describe."""

    @CONFIG
    @SET
    @wraps(command)
    def run(config: str, overrides: tuple[str, ...], **options: Any) -> None:
        from slatewise.infra import settings
        from slatewise.jobs.project import Project

        command(Project(settings.load(config, settings.assignments(overrides))), **options)

    return run
