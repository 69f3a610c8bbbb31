"""`spark-submit jobs/score.py --config FILE` runs `slatewise score`."""

import sys

from slatewise.jobs.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
