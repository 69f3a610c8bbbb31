"""`spark-submit jobs/featurize.py --config FILE` runs `slatewise featurize`."""

import sys

from slatewise.jobs.cli import main

if __name__ == "__main__":
    main(["featurize", *sys.argv[1:]])
