"""Serve a slate, or else the boosts, from `slatewise export redis`.

python serve_redis.py redis://localhost:6379 USER QUERY DOC_ID…
Set SLATEWISE_PREFIX if the export was given --prefix, and SLATEWISE_MARKET if your log has markets.
"""

import json
import os
import sys

import redis
from slates import apply_slate, query_key, slate_or_boosts

url, user, query, *results = sys.argv[1:]
store = redis.Redis.from_url(url, decode_responses=True)
prefix = os.environ.get("SLATEWISE_PREFIX", "slatewise")
live, key, market = f"{prefix}:{store.get(f'{prefix}:live')}", query_key(query), os.environ.get("SLATEWISE_MARKET")


def field(*parts: str) -> str:
    return "\t".join([*parts, market] if market else parts)


own, shared = store.hmget(f"{live}:slates", [field(user, key), field("", key)])
whose = {("", ""), (user, ""), *(("", word) for word in key.split())}
wanted = [(who, word, doc) for who, word in whose for doc in set(results)]
boosts = dict.fromkeys(results, 0.0)
for (_, _, doc), boost in zip(wanted, store.hmget(f"{live}:boosts", [field(*each) for each in wanted]), strict=True):
    boosts[doc] += float(boost or 0)
print(*apply_slate(results, slate_or_boosts(results, json.loads(own or shared or "null"), boosts)))
