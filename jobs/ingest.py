"""`spark-submit jobs/ingest.py --config FILE` runs `slatewise ingest`."""

import sys

from slatewise.jobs.cli import main

if __name__ == "__main__":
    main(["ingest", *sys.argv[1:]])
