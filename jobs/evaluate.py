"""`spark-submit jobs/evaluate.py --config FILE` runs `slatewise evaluate`."""

import sys

from slatewise.jobs.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
