import numpy as np

from slatewise.features.ranking.spark import counters, routing, shards
from slatewise.infra.store import unpack
from tests.support import MARCH


def test_a_billion_searches_shards_write_hundreds_of_messages_each_and_not_one_for_each_bucket():
    keys = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 500_000)
    route = counters.to_buckets(buckets := counters.bucket_count(10**9, 128))
    first = route.sent({"key": keys}, sender=5)
    second = route.relayed(first.slice(7, 1))
    assert buckets > 30_000 and len(first) < 200 and 200 < len(second) <= 256
    for receiver, payload in zip(second["receiver"].to_pylist(), second["payload"].to_pylist(), strict=True):
        assert set(route.address(unpack(payload))) == {receiver}


def test_lists_are_ranked_alike_whether_their_counts_go_by_relays_or_directly(two_days, tmp_path, monkeypatch):
    asked = [
        {"request_id": n, "user_id": f"u{n}", "time": MARCH + 8000 * n, "query": f"q{n % 7}", "results": list("abcd")}
        for n in range(1, 20)
    ]
    direct = two_days.ask("rerank", asked, tmp_path, "--ranker", "popularity")
    monkeypatch.setattr(counters, "bucket_count", lambda *_: 7)
    monkeypatch.setattr(shards, "shard_count", lambda *_: 5)
    monkeypatch.setattr(routing, "MOST_DIRECT", 1)
    monkeypatch.setattr(routing, "RELAYED", 3)
    assert two_days.ask("rerank", asked, tmp_path, "--ranker", "popularity") == direct
    assert len({row["scores"][0] for row in direct}) > 10
