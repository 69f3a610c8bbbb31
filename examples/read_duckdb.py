"""Look a slate up with DuckDB, over the files that delta-rs lists.

python read_duckdb.py LAKE USER QUERY DOC_ID…
Set SLATEWISE_MARKET if your log has markets.
"""

import os
import sys

import duckdb
from deltalake import DeltaTable
from slates import apply_slate, query_key

lake, user, query, *results = sys.argv[1:]
found = duckdb.execute(
    "select doc_ids from read_parquet(?) where query = ? and market is not distinct from ?"
    " and (user_id = ? or user_id is null) order by user_id nulls last",
    [DeltaTable(f"{lake}/published/slates").file_uris(), query_key(query), os.environ.get("SLATEWISE_MARKET"), user],
).fetchone()
print(*apply_slate(results, found and found[0]))
