"""Add boosts to the scores of the top hits inside OpenSearch, with no change to your index.

found = client.search(index=f"slatewise-boosts-{release}", body=boosts_search(user, query_key(text), market))
client.search(index="products", body={"query": yours, "rescore": rescore(summed(found), weight)})
"""

import heapq
import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from hashlib import sha256
from typing import Any

MOST = 1000  # the default limit is 1,024 clauses


def rescore(boosts: Mapping[str, float], weight: float, window: int = 50) -> dict[str, Any]:
    """Add weight × (boost + a constant) to each top hit, found by `_id`. Lucene refuses a negative score."""
    if not weight >= 0:
        raise ValueError(f"The weight is {weight}. Give 0 or more.")
    kept = heapq.nlargest(MOST, boosts.items(), key=lambda item: (abs(item[1]), item[0]))
    shift = max([0.0, *(-boost for _, boost in kept)])
    functions = [{"filter": {"ids": {"values": [doc]}}, "weight": shift + boost} for doc, boost in kept]
    scores = {"functions": [*functions, {"weight": shift}], "score_mode": "first", "boost_mode": "replace"}
    query = {"rescore_query": {"function_score": scores}, "rescore_query_weight": weight, "score_mode": "total"}
    return {"window_size": window, "query": query}


def boosts_search(
    user: str | None, key: str, market: str | None = None, among: Collection[str] | None = None, rows: int = 3000
) -> dict[str, Any]:
    """The search of `slatewise-boosts-<release>` for the largest rows that apply to this user and query key.

    A row beyond the largest counts as 0. For exact sums, give the ids of a first search's top hits as `among`.
    """
    owners = [(None, None), (user, None), *((None, word) for word in key.split())]
    if among is None:
        wanted = {"terms": {"key.keyword": sorted({_digest(*owner, market) for owner in owners})}}
    else:
        wanted = {"ids": {"values": sorted({_digest(*owner, market, doc) for owner in owners for doc in among})}}
    order = [{"magnitude": "desc"}]
    return {"query": wanted, "sort": order, "size": rows, "_source": ["doc", "boost"], "track_total_hits": False}


def summed(answer: Mapping[str, Any]) -> dict[str, float]:
    """Each document's boost, from the answer to `boosts_search`."""
    boosts: dict[str, float] = defaultdict(float)
    for hit in answer["hits"]["hits"]:
        boosts[hit["_source"]["doc"].removeprefix("id:")] += hit["_source"]["boost"]
    return dict(boosts)


def _digest(*parts: str | None) -> str:
    text = json.dumps(parts, ensure_ascii=False, separators=(",", ":"))
    return sha256(text.encode(errors="surrogatepass")).hexdigest()
