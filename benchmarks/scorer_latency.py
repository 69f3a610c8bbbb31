"""The exported scorer on lists of 50, one thread: python -m benchmarks.scorer_latency EXPORT LAKE"""

from __future__ import annotations

import sys
import time
from datetime import UTC, datetime
from itertools import islice

import numpy as np

from slatewise.infra.delta import Table
from slatewise.infra.store import Place
from slatewise.serving.scorer import Scorer

if __name__ == "__main__":
    scorer, published, times = Scorer(sys.argv[1]), Place(sys.argv[2]) / "published", []
    docs = [row["doc_id"] for row in islice(Table(published / "document_vectors").scan(), 5000)]
    for at, profile in enumerate(islice(Table(published / "user_profiles").scan(), 400)):
        started = time.perf_counter()
        scorer.rerank(" ".join(profile["top_terms"][:2]), docs[at : at + 50], datetime.now(UTC), profile["state"])
        times.append(1000 * (time.perf_counter() - started))
    print("median {:.2f} ms, 99th percentile {:.2f} ms".format(*np.quantile(times[1:], [0.5, 0.99])))
