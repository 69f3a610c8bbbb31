"""Serve a slate from `slatewise export redis`.

python serve_redis.py redis://localhost:6379 USER QUERY DOC_ID…
Set SLATEWISE_PREFIX if the export was given --prefix, and SLATEWISE_MARKET if your log has markets.
"""

import json
import os
import sys

import redis
from slates import apply_slate, query_key

url, user, query, *results = sys.argv[1:]
store = redis.Redis.from_url(url, decode_responses=True)
prefix = os.environ.get("SLATEWISE_PREFIX", "slatewise")
key = "\t".join([query_key(query), *filter(None, [os.environ.get("SLATEWISE_MARKET")])])
own, shared = store.hmget(f"{prefix}:{store.get(f'{prefix}:live')}:slates", [f"{who}\t{key}" for who in (user, "")])
print(*apply_slate(results, json.loads(own or shared or "null")))
