"""The live release as bulk files for OpenSearch."""

from __future__ import annotations

import json
from collections.abc import Iterable
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

from slatewise.exports.rows import PROFILE, panels_of, rows_of
from slatewise.infra.lake import Lake
from slatewise.infra.releases import Release

BULK_ROWS = 5_000
_AFFINITY = (
    "def d = params._source.slatewise_vector; double sum = 0; if (d != null && params._source.slatewise_release =="
    " params.release) { for (int i = 0; i < d.size(); i++) { sum += d[i] * params.profile[i]; } } return"
    " Math.exp(params.weight * sum);"
)


def _bulk(out: Path, name: str, actions: Iterable[tuple[dict, dict]]) -> None:
    remaining, number = iter(actions), 0
    while chunk := list(islice(remaining, BULK_ROWS)):
        number += 1
        (out / f"{name}-{number:05}.ndjson").write_text(
            "".join(json.dumps(line) + "\n" for pair in chunk for line in pair)
        )


def _digest(*parts: str | None) -> str:
    return sha256(json.dumps(parts, ensure_ascii=False, separators=(",", ":")).encode()).hexdigest()


def boost_entry(row: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the `_id` and the body of a row of `boosts`, as `examples/boost_opensearch.py` reads them.

    Dynamic mapping types a field by its first value, so no text may look like a date, nor a number be an integer.
    """
    owner, doc, boost = (row["user_id"], row["word"], row["market"]), row["doc_id"], float(row["boost"])
    return _digest(*owner, doc), {"key": _digest(*owner), "doc": f"id:{doc}", "boost": boost, "magnitude": abs(boost)}


def write(out: Path, lake: Lake, live: Release, update_documents: bool) -> None:
    """Write the bulk files. Every action names an index of Slatewise's own, unless `update_documents` is set."""
    panels = (
        (sha256(query.encode()).hexdigest(), {"query": query, "entities": items})
        for query, items in panels_of(lake, live)
    )
    kinds = {
        "profiles": ((row["user_id"], row) for row in rows_of(lake, live, "user_profiles", PROFILE)),
        "entities": ((row["entity_id"], row) for row in rows_of(lake, live, "entity_vectors")),
        "panels": panels,
        "boosts": map(boost_entry, rows_of(lake, live, "boosts")),
    }
    if update_documents:
        _write_updates(out, lake, live)
    else:
        kinds["documents"] = ((row["doc_id"], row) for row in rows_of(lake, live, "document_vectors"))
    for kind, rows in kinds.items():
        index = f"slatewise-{kind}-{live.release}"
        _bulk(out, kind, (({"index": {"_index": index, "_id": key}}, row) for key, row in rows))


def _write_updates(out: Path, lake: Lake, live: Release) -> None:
    """Write the updates that add vectors to the site's own index, with their mapping and a rescore query.

    OpenSearch rebuilds an updated document from `_source`, and loses any field that is not there.
    """
    updates = (
        (
            {"update": {"_id": row["doc_id"]}},
            {"doc": {"slatewise_vector": row["vector"], "slatewise_release": live.release}},
        )
        for row in rows_of(lake, live, "document_vectors")
    )
    _bulk(out, "documents", updates)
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
