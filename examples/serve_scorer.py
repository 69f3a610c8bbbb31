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
    state, session, views = states.get(request["user_id"]), request.get("session", []), request.get("views", [])
    columns = {name: request[name] for name in scorer.columns if name in request}  # market, pinned, context and so on
    ranked = scorer.ranked(request["query"], request["results"], request["time"], state, session, views, columns)
    print(json.dumps(ranked._asdict() | {"entity_ids": scorer.recommend(request["query"])}))
