"""`spark-submit jobs/publish.py --config FILE` runs `slatewise publish`."""

import sys

from slatewise.jobs.cli import main

if __name__ == "__main__":
    main(["publish", *sys.argv[1:]])
