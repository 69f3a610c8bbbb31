"""The server of an exported scorer: `python -m kernel.server`, in the folder that `export scorer` wrote."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from slatewise.infra.errors import BadInput
from slatewise.serving.server.options import with_options
from slatewise.serving.server.releases import Folder
from slatewise.serving.server.run import run


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--folder", type=Path, default=Path(__file__).parents[3], metavar="DIR", help="Default: this export.")
@with_options
def main(folder: Path, **options: Any) -> None:
    """Serve an export over HTTP, and change to each later one that is written to its folder."""
    try:
        run(Folder(folder), **options)
    except BadInput as error:
        click.echo(f"slatewise: {error}", err=True)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
