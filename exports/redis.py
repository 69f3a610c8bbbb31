"""The live release as commands for Redis.

`redis-cli --pipe` carries on after an error, so every safeguard is in the script, which runs in the server.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import redis

from slatewise.exports.rows import PROFILE, panels_of, rows_of
from slatewise.infra.errors import BadInput
from slatewise.infra.lake import Lake
from slatewise.infra.releases import Release, Releases

SCRIPT = (Path(__file__).parent / "load.lua").read_text()
BATCH_FIELDS, BATCH_BYTES = 1000, 128 << 10
Command = tuple[Any, ...]


def _fields(lake: Lake, live: Release) -> dict[str, Iterator[tuple[str, Any]]]:
    """Return the (field, value) pairs of each Redis hash."""
    return {
        "slates": (
            ("\t".join([row["user_id"] or "", row["query"], *filter(None, [row.get("market")])]), row["doc_ids"])
            for row in rows_of(lake, live, "slates")
        ),
        "boosts": (
            (
                "\t".join([row["user_id"] or "", row["word"] or "", row["doc_id"], *filter(None, [row["market"]])]),
                round(row["boost"], 4),
            )
            for row in rows_of(lake, live, "boosts")
        ),
        "profiles": ((row["user_id"], row) for row in rows_of(lake, live, "user_profiles", PROFILE)),
        "states": (
            (row["user_id"], row["state"]) for row in rows_of(lake, live, "user_profiles", ["user_id", "state"])
        ),
        "documents": ((row["doc_id"], row["vector"]) for row in rows_of(lake, live, "document_vectors")),
        "panels": panels_of(lake, live),
    }


def _batches(fields: Iterator[tuple[str, Any]]) -> Iterator[dict[str, bytes]]:
    batch, size = {}, 0
    for field, value in fields:
        batch[field] = value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False).encode()
        if (size := size + len(batch[field])) >= BATCH_BYTES or len(batch) == BATCH_FIELDS:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def commands(lake: Lake, live: Release, prefix: str) -> Iterator[Command]:
    """Yield the calls of `load.lua`: one to begin, one for each batch of fields, and one to switch."""
    releases, counts = Releases(lake), {}
    call, site = ("EVAL", SCRIPT, 0, prefix, uuid.uuid4().hex), releases.table.identity()
    yield (*call, "begin", site, *(release.release for release in releases.all))
    for name, fields in _fields(lake, live).items():
        counts[name] = 0
        for batch in _batches(fields):
            counts[name] += len(batch)
            yield (*call, "put", name, *(part for pair in batch.items() for part in pair))
    yield (*call, "switch", site, live.release, *(part for pair in counts.items() for part in pair))


def write(out: Path, lake: Lake, live: Release, prefix: str, url: str | None) -> None:
    """Write `commands.resp`; with `url`, also run it there."""
    encoder = redis.Connection()
    try:
        store = redis.Redis.from_url(url) if url else None
        with open(out / "commands.resp", "wb") as file:
            for command in commands(lake, live, prefix):
                file.writelines(encoder.pack_command(*command))
                if store:
                    store.execute_command(*command)
    except redis.ResponseError as error:
        raise BadInput(f"Redis was not switched: {str(error)[-400:]}") from None
    except (redis.RedisError, ValueError) as error:
        raise BadInput(f"Redis was not switched: {str(error)[-200:]} Check --url.") from None
