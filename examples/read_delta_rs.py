"""Look a slate up with delta-rs, at the live release's version.

python read_delta_rs.py LAKE USER QUERY DOC_ID…
Set SLATEWISE_MARKET if your log has markets.
"""

import os
import sys

from deltalake import DeltaTable, QueryBuilder
from slates import apply_slate, query_key

lake, user, query, *results = sys.argv[1:]
releases = QueryBuilder().register("releases", DeltaTable(f"{lake}/published/releases"))
live = releases.execute("select versions['slates'] as version from releases where status = 'live'").read_all()
table = QueryBuilder().register("slates", DeltaTable(f"{lake}/published/slates", live["version"].to_pylist()[0]))

slates = {}  # what a service would load into its cache once a night
for batch in table.execute("select user_id, query, market, doc_ids from slates"):
    slates |= {tuple(key): docs for *key, docs in zip(*(column.to_pylist() for column in batch.columns), strict=True)}
key = query_key(query), os.environ.get("SLATEWISE_MARKET")
print(*apply_slate(results, slates.get((user, *key)) or slates.get((None, *key))))
