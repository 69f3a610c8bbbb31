"""`spark-submit jobs/train.py --config FILE` runs `slatewise train`."""

import sys

from slatewise.jobs.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
