"""The options of `slatewise serve`, which the exported server shares."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import click

_OPTIONS = (
    click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True, metavar="N"),
    click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        metavar="H",
        help="Any address but the loopback needs a token in SLATEWISE_TOKEN.",
    ),
    click.option("--redis", envvar="SLATEWISE_REDIS", metavar="URL", help="Share events and states with other copies."),
    click.option("--prefix", default="slatewise", show_default=True, help="What this site's keys in Redis begin with."),
    click.option(
        "--deadline-ms",
        type=click.FloatRange(0),
        default=100,
        show_default=True,
        metavar="N",
        help="A list that has waited this long keeps the engine's order.",
    ),
    click.option(
        "--events-mb",
        type=click.IntRange(1),
        default=200,
        show_default=True,
        metavar="N",
        help="The memory for the latest events.",
    ),
)


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    return reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), command)
