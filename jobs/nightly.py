"""`spark-submit jobs/nightly.py --config FILE` runs `slatewise nightly`."""

import sys

from slatewise.jobs.cli import main

if __name__ == "__main__":
    main(["nightly", *sys.argv[1:]])
