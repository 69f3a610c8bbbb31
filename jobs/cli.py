"""The `slatewise` command. Each command imports what it needs, so that `--help` answers at once."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slatewise.infra.errors import BadInput, Busy, Refused
from slatewise.jobs.options import (
    AS_EXPORTED,
    CONFIG,
    DATE,
    INPUT,
    JSON,
    OUT,
    OUTPUT,
    SET,
    UNTIL,
    RankerOption,
    with_project,
)
from slatewise.serving.server.options import with_options

if TYPE_CHECKING:
    from slatewise.infra.releases import Release
    from slatewise.jobs.project import Export, Project


def _conclude(project: Project, decide: Callable[[], Release]) -> None:
    """Print the summary of a release, whether it went live or the gate refused it."""
    from slatewise.evaluation.report.text import summary

    try:
        click.echo(summary(project.metrics(decide().release), project.settings.lake))
    except Refused as refused:
        click.echo(summary(project.metrics(refused.release), project.settings.lake))
        raise


def _emit(result: dict[str, Any], as_json: bool, as_text: Callable[[dict[str, Any]], str]) -> None:
    click.echo(json.dumps(result, indent=1, default=str, ensure_ascii=False) if as_json else as_text(result))


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="slatewise")
def cli() -> None:
    """Nightly search personalisation on Spark."""


@cli.command()
@DATE
@UNTIL
@with_project
def nightly(project: Project, date: str | None, until: str | None) -> None:
    """Run the six jobs, skipping what is up to date."""
    _conclude(project, lambda: project.nightly(date, until))


@cli.command()
@DATE
@UNTIL
@with_project
def ingest(project: Project, date: str | None, until: str | None) -> None:
    """Read the logs and catalogues into clean/."""
    project.ingest(date, until)
    days = project.context.ledger().days.values()
    click.echo(
        f"clean/ holds {sum(d.searches for d in days):,} searches and {sum(d.clicks for d in days):,} clicks over"
        f" {len(days)} days."
    )


@cli.command()
@DATE
@UNTIL
@with_project
def featurize(project: Project, date: str | None, until: str | None) -> None:
    """Make the training rows."""
    click.echo(project.featurize(date, until))


@cli.command()
@with_project
def train(project: Project) -> None:
    """Train the ranker, the slate model and the entity matcher."""
    project.train()


@cli.command()
@with_project
def score(project: Project) -> None:
    """Write the candidate's tables to staged/."""
    project.score()


@cli.command()
@click.option("--compare", is_flag=True, help="Also train and evaluate every baseline and variant.")
@with_project
def evaluate(project: Project, compare: bool) -> None:
    """Evaluate the candidate on the latest part of the log."""
    from slatewise.evaluation.report.text import comparison

    click.echo(comparison(project.evaluate(compare)))


@cli.command()
@with_project
def publish(project: Project) -> None:
    """Make the candidate live, if it passed the gate."""
    _conclude(project, project.publish)


@cli.command()
@INPUT
@OUTPUT
@click.option("--ranker", cls=RankerOption, default="slate", show_default=True, metavar="NAME")
@AS_EXPORTED
@click.option(
    "--logged-clicks",
    is_flag=True,
    help="Order by the chance of a click where each result stood. For MAP on logged clicks, and never for serving.",
)
@with_project
def rerank(project: Project, **options: Any) -> None:
    """Order given candidates with the live release."""
    project.rerank_file(**options)


@cli.command()
@INPUT
@OUTPUT
@click.option("--top", type=click.IntRange(1, 1000), default=10, show_default=True, metavar="K")
@AS_EXPORTED
@with_project
def recommend(project: Project, **options: Any) -> None:
    """Give entities for any queries, seen or not."""
    project.recommend_file(**options)


@cli.command()
@INPUT
@JSON
@with_project
def explain(project: Project, source: str, as_json: bool) -> None:
    """Say why each result of a request moved."""
    from slatewise.evaluation.report import text

    _emit({"requests": project.explain(source)}, as_json, text.explanations)


@cli.command()
@with_options
@with_project
def serve(project: Project, **options: Any) -> None:
    """Serve the live release over HTTP, and follow it."""
    from slatewise.jobs.commands.serve import LiveRelease
    from slatewise.serving.server.run import run

    run(LiveRelease(project.context), **options)


@cli.command()
@click.option("--from", "start", metavar="TIME", help="Replay from this instant. Default: after 85% of the searches.")
@click.option("--compare", is_flag=True, help="Also train and replay every baseline and variant.")
@click.option("--keep", metavar="DIR", help="Keep the scratch lake in this new folder.")
@JSON
@with_project
def backtest(project: Project, as_json: bool, **options: Any) -> None:
    """Estimate the gain on your own log, without changing the lake."""
    from slatewise.evaluation.report import text

    _emit(project.backtest(**options), as_json, text.backtest)


@cli.command()
@click.argument("kind", type=click.Choice(["user", "query", "entity"]))
@click.argument("name")
@with_project
def show(project: Project, kind: str, name: str) -> None:
    """Show what is published for a user, a query or an entity."""
    from slatewise.jobs.commands.show import Published

    click.echo(getattr(Published(project.context.lake), kind)(name))


@cli.command()
@JSON
@with_project
def status(project: Project, as_json: bool) -> None:
    """List the releases, their figures and their age."""
    from slatewise.jobs.commands import status

    _emit(status.status(project.context.lake), as_json, status.as_text)


@cli.command()
@click.argument("release", required=False)
@with_project
def rollback(project: Project, release: str | None) -> None:
    """Go back to a release, by default the one before, and hold it."""
    click.echo(f"{project.rollback(release).release} is live, and held until `slatewise resume`.")


@cli.command()
@with_project
def resume(project: Project) -> None:
    """Let releases go live again after a rollback."""
    click.echo(f"{project.resume().release} is live and not held: the next release that passes the gate replaces it.")


@cli.command()
@click.argument("users", nargs=-1, required=True)
@with_project
def forget(project: Project, users: tuple[str, ...]) -> None:
    """Erase users from the lake, and keep them out of it."""
    click.echo(
        f"Erased {project.forget(*users):,} logged rows. The next night retrains from nothing; export again to bring"
        " other stores in line."
    )


@cli.command()
@JSON
@with_project
def validate(project: Project, as_json: bool) -> None:
    """Read the inputs and say what was understood. Writes nothing."""
    from slatewise.jobs.commands import validate

    result, problem = validate.validate(project.context)
    _emit(result, as_json, validate.as_text)
    if problem:
        raise problem


@cli.command()
@click.argument("paths", nargs=-1)
@CONFIG
def init(paths: tuple[str, ...], config: str) -> None:
    """Write starter settings, with the likely mapping for any files given."""
    from slatewise.jobs.commands.init import init

    click.echo(init(paths, Path(config)))


@cli.command()
@click.option("--install", is_flag=True, help="Fetch Java 25 and the text encoder, and make Spark start sooner.")
@CONFIG
@SET
def doctor(install: bool, config: str, overrides: tuple[str, ...]) -> None:
    """Check this machine, and fetch Delta's jars."""
    from slatewise.jobs.commands.doctor import doctor

    for line in doctor(install, config, overrides):
        click.echo(line)


@cli.command()
@OUT
@click.option("--searches", type=click.IntRange(1), required=True, metavar="N")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="S")
@click.option("--days", type=click.IntRange(1, 3650), default=30, show_default=True)
@click.option(
    "--without",
    multiple=True,
    type=click.Choice(
        ["tastes", "intents", "ambiguity", "position-bias", "near-copies"]
        + ["clickbait", "paid-slot", "filters", "sorting", "markets", "turnover", "discounts", "tiers"]
    ),
    help="Turn an effect off.",
)
@click.option(
    "--format",
    "log_format",
    type=click.Choice(["searches", "clicks", "results", "ubi", "metarank"]),
    default="searches",
    show_default=True,
)
def simulate(out: str, searches: int, seed: int, days: int, without: tuple[str, ...], log_format: str) -> None:
    """Write a simulated shop's logs, catalogues and settings."""
    from slatewise.jobs.commands.simulate import simulate
    from slatewise.simulator.trade import TradingShop

    click.echo(f"Wrote {simulate(Path(out), TradingShop(searches, seed, days, frozenset(without)), log_format)}")


@cli.command()
@click.option("--out", default="slatewise-demo", show_default=True, metavar="DIR")
def demo(out: str) -> None:
    """Simulate a shop, run a night, and show one query for two people."""
    from slatewise.jobs.demo import demo

    click.echo(demo(Path(out)))


@cli.command()
@click.argument("kind", type=click.Choice(["scorer", "redis", "opensearch", "trec", "letor"]))
@OUT
@click.option("--url", metavar="URL", help="For redis: also load the export into this server.")
@click.option("--prefix", default="slatewise", show_default=True, help="For redis: what this site's keys begin with.")
@click.option(
    "--update-documents",
    is_flag=True,
    help="For opensearch: put the vectors into your own index. That erases any field that its _source leaves out.",
)
@click.option("--no-states", "states", flag_value=False, default=True, help="For scorer: leave out the users' states.")
@with_project
def export(project: Project, kind: Export, out: str, **options: Any) -> None:
    """Write the live release's files for the serving side."""
    names = [file.name for file in project.export(kind, out, **options)]
    switched = "; Redis has been switched to it." if options["url"] and kind == "redis" else ""
    click.echo(f"Exported {project.metrics()['release']} to {out}: {', '.join(names[:12])}{switched}")


@cli.command()
@click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="D",
    help="The test's first day. Default: the first with a variant.",
)
@click.option(
    "--share",
    "shares",
    type=(str, click.FloatRange(0, min_open=True)),
    multiple=True,
    metavar="ARM N",
    help="An arm's intended share of users. Default: equal.",
)
@JSON
@with_project
def abtest(project: Project, since: datetime | None, shares: tuple[tuple[str, float], ...], as_json: bool) -> None:
    """Compare the arms of a live test, from the log's variant column."""
    from slatewise.evaluation.abtest import as_text
    from slatewise.jobs.commands.abtest import abtest

    _emit(abtest(project.context, since.date() if since else None, dict(shares)), as_json, as_text)


@cli.group()
def experiment() -> None:
    """Run a paper's benchmark."""


@experiment.command()
@click.option("--train", required=True, metavar="F")
@click.option("--valid", required=True, metavar="F")
@click.option("--test", required=True, metavar="F")
@click.option("--grade", type=click.IntRange(1), default=2, show_default=True, help="The lowest grade that is clicked.")
@click.option("--clicks", multiple=True, type=click.Choice(["plain", "diverse", "similar"]), help="Default: all three.")
@click.option("--variant", "variants", multiple=True, help="Default: all of them.")
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True)
@JSON
def seq2slate(as_json: bool, **options: Any) -> None:
    """Seq2Slate against LambdaMART and MMR, on LETOR files with simulated clicks."""
    from slatewise.training.experiment import benchmark

    _emit(benchmark.run(**options), as_json, benchmark.as_text)


def main(arguments: list[str] | None = None) -> None:
    try:
        cli.main(arguments, "slatewise")
    except (BadInput, Refused, Busy) as error:
        click.echo(f"slatewise: {error}", err=True)
        sys.exit(error.exit_code)
    except Exception as error:
        if os.environ.get("SLATEWISE_DEBUG"):
            raise
        lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("\t")]
        click.echo(
            f"slatewise: {type(error).__name__}: "
            + "\n".join(lines[-12:])
            + "\nSet SLATEWISE_DEBUG=1 for the traceback.",
            err=True,
        )
        sys.exit(1)
