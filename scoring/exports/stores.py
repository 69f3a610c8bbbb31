"""The live release as commands for Redis and as bulk files for OpenSearch. Rows stream through; no Spark."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import redis

from infra.errors import BadInput
from infra.lake import Lake
from infra.releases import Release

HASHES = ("slates", "profiles", "states", "documents", "panels")
BULK_ROWS = 5_000
# The switch: the loaded hashes take the release's names, and the release before goes, all at once.
_SWITCH = """
local old = redis.call('GET', 'slatewise:live')
for i = 2, #ARGV do
  local loaded, key = 'slatewise:loading:' .. ARGV[i], 'slatewise:' .. ARGV[1] .. ':' .. ARGV[i]
  if old then redis.call('UNLINK', 'slatewise:' .. old .. ':' .. ARGV[i]) end
  if redis.call('EXISTS', loaded) == 1 then redis.call('RENAME', loaded, key) end
end
return redis.call('SET', 'slatewise:live', ARGV[1])
"""
_AFFINITY = (
    "def d = params._source.slatewise_vector; double sum = 0; if (d != null && params._source.slatewise_release =="
    " params.release) { for (int i = 0; i < d.size(); i++) { sum += d[i] * params.profile[i]; } } return"
    " Math.exp(params.weight * sum);"
)


def _rows(lake: Lake, live: Release, table: str) -> Iterator[dict[str, Any]]:
    return lake.table(f"published/{table}").scan(live.versions[table])


def _panels(lake: Lake, live: Release) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """`query_entities` is capped by `panel.queries`, so it can be sorted here."""
    rows = sorted(_rows(lake, live, "query_entities"), key=lambda row: (row["query"], row["rank"]))
    for query, items in groupby(rows, lambda row: row["query"]):
        yield (query, [{name: item[name] for name in ("entity_id", "score", "concept", "source")} for item in items])


def _profile(row: dict[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in ("user_id", "vector", "top_terms", "release")}


def redis_commands(lake: Lake, live: Release) -> Iterator[tuple[Any, ...]]:
    def put(name: str, field: str, value: Any) -> tuple[Any, ...]:
        return (
            "HSET",
            f"slatewise:loading:{name}",
            field,
            value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False),
        )

    yield ("UNLINK", *(f"slatewise:loading:{name}" for name in HASHES))
    yield from (
        put("slates", f"{row['user_id'] or ''}\t{row['query']}", row["doc_ids"]) for row in _rows(lake, live, "slates")
    )
    for row in _rows(lake, live, "user_profiles"):
        yield put("profiles", row["user_id"], _profile(row))
        yield put("states", row["user_id"], row["state"])
    yield from (put("documents", row["doc_id"], row["vector"]) for row in _rows(lake, live, "document_vectors"))
    yield from (put("panels", query, items) for query, items in _panels(lake, live))
    yield ("EVAL", _SWITCH, 0, live.release, *HASHES)


def write_redis(out: Path, lake: Lake, live: Release, url: str | None) -> None:
    encoder = redis.Connection()
    with open(out / "commands.resp", "wb") as file:
        for command in redis_commands(lake, live):
            file.writelines(encoder.pack_command(*command))
    if not url:
        return
    try:
        pipeline, commands = redis.Redis.from_url(url).pipeline(transaction=False), redis_commands(lake, live)
        for command in commands:
            # Everything before the switch must have succeeded.
            if len(pipeline) >= 1000 or command[0] == "EVAL":
                pipeline.execute()
            pipeline.execute_command(*command)
        pipeline.execute()
    except (redis.RedisError, ValueError) as error:
        raise BadInput(
            f"Redis was not switched: {str(error)[-200:]} Check --url, or load {out / 'commands.resp'} with redis-cli"
            " --pipe."
        ) from None


def _bulk(out: Path, name: str, actions: Iterable[tuple[dict, dict]]) -> None:
    remaining, number = iter(actions), 0
    while some := list(islice(remaining, BULK_ROWS)):
        number += 1
        (out / f"{name}-{number:05}.ndjson").write_text(
            "".join(json.dumps(line) + "\n" for pair in some for line in pair)
        )


def write_opensearch(out: Path, lake: Lake, live: Release) -> None:
    def index(name: str, key: str) -> dict:
        return {"index": {"_index": f"slatewise-{name}-{live.release}", "_id": key}}

    vectors = _rows(lake, live, "document_vectors")
    _bulk(
        out,
        "documents",
        (
            (
                {"update": {"_id": row["doc_id"]}},
                {"doc": {"slatewise_vector": row["vector"], "slatewise_release": live.release}},
            )
            for row in vectors
        ),
    )
    _bulk(
        out,
        "profiles",
        ((index("profiles", row["user_id"]), _profile(row)) for row in _rows(lake, live, "user_profiles")),
    )
    _bulk(out, "entities", ((index("entities", row["entity_id"]), row) for row in _rows(lake, live, "entity_vectors")))
    _bulk(
        out,
        "panels",
        (
            (index("panels", sha256(query.encode()).hexdigest()), {"query": query, "entities": items})
            for query, items in _panels(lake, live)
        ),
    )
    script = {"source": _AFFINITY, "params": {"profile": [], "release": live.release, "weight": 0.5}}
    rescore = {
        "window_size": 50,
        "query": {
            "score_mode": "multiply",
            "rescore_query": {"script_score": {"query": {"match_all": {}}, "script": script}},
        },
    }
    mapping = {
        "properties": {
            "slatewise_vector": {"type": "float", "index": False, "doc_values": False},
            "slatewise_release": {"type": "keyword"},
        }
    }
    for name, content in (("rescore", {"rescore": rescore}), ("mapping", mapping)):
        (out / f"{name}.json").write_text(json.dumps(content, indent=1))
