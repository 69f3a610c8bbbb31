"""The live release's rows in the form that Redis and OpenSearch hold, streamed without Spark."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from slatewise.infra.lake import Lake
from slatewise.infra.releases import Release

PROFILE = ["user_id", "vector", "top_terms", "release"]


def rows_of(lake: Lake, live: Release, table: str, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    if table not in live.versions:  # the release is older than the table
        return iter(())
    return lake.table(f"published/{table}").scan(live.versions[table], columns=columns)


def panels_of(lake: Lake, live: Release) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield each query and its panel. `query_entities` is capped by `panel.queries`, so it can be sorted in memory."""
    rows = sorted(rows_of(lake, live, "query_entities"), key=lambda row: (row["query"], row["rank"]))
    for query, items in groupby(rows, lambda row: row["query"]):
        yield (query, [{name: item[name] for name in ("entity_id", "score", "concept", "source")} for item in items])
