"""Nudge a search's hits by a user's profile, from the indexes of `slatewise export opensearch`.

python serve_opensearch.py http://localhost:9200 RELEASE USER DOC_ID=SCORE…
"""

import json
import math
import sys
from urllib.request import Request, urlopen

WEIGHT = 0.5

url, release, user, *hits = sys.argv[1:]
scores = {doc: float(score) for doc, _, score in (hit.rpartition("=") for hit in hits)}
wanted = [("profiles", user), *(("documents", doc) for doc in scores)]
body = {"docs": [{"_index": f"slatewise-{kind}-{release}", "_id": key, "_source": ["vector"]} for kind, key in wanted]}
with urlopen(Request(f"{url}/_mget", json.dumps(body).encode(), {"Content-Type": "application/json"})) as answer:
    profile, *vectors = (found.get("_source", {}).get("vector", []) for found in json.load(answer)["docs"])

for doc, vector in zip(list(scores), vectors, strict=True):
    scores[doc] *= math.exp(WEIGHT * sum(a * b for a, b in zip(profile, vector, strict=False)))
print(*sorted(scores, key=scores.get, reverse=True))
