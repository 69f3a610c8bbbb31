"""`python -m slatewise` is the `slatewise` command."""

from slatewise.jobs.cli import main

main()
