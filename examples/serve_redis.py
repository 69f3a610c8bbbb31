"""Serve a slate from `slatewise export redis`.

python serve_redis.py redis://localhost:6379 USER QUERY DOC_ID…
"""

import json
import sys

import redis
from slates import apply_slate, query_key

url, user, query, *results = sys.argv[1:]
store = redis.Redis.from_url(url, decode_responses=True)
own, shared = store.hmget(
    f"slatewise:{store.get('slatewise:live')}:slates", [f"{who}\t{query_key(query)}" for who in (user, "")]
)
print(*apply_slate(results, json.loads(own or shared or "null")))
