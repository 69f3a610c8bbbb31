"""Re-rank a list with the session so far, and fill a panel, from `slatewise export scorer`.

python serve_scorer.py EXPORT LAKE < requests.jsonl
Needs numpy, scipy, safetensors, onnxruntime, faiss-cpu and deltalake; no Spark, Torch or Slatewise.
"""

import json
import sys

from deltalake import DeltaTable, QueryBuilder

export, lake = sys.argv[1:]
sys.path.insert(0, export)
from kernel.scorer import Scorer  # noqa: E402

scorer = Scorer(export)
# A service would fetch one user's state from its own store; see `slatewise export redis`.
profiles = QueryBuilder().register("profiles", DeltaTable(f"{lake}/published/user_profiles"))
rows = profiles.execute("select user_id, state from profiles").read_all()
states = dict(zip(rows["user_id"].to_pylist(), rows["state"].to_pylist(), strict=True))

for request in map(json.loads, sys.stdin):
    state, session = states.get(request["user_id"]), request.get("session", [])
    doc_ids = scorer.rerank(request["query"], request["results"], request["time"], state, session)
    print(json.dumps({"doc_ids": doc_ids, "entity_ids": scorer.recommend(request["query"])}))
