"""What a team's serving code does with the published slates."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

import slatewise
from slatewise.infra.text import query_key
from slatewise.serving.ranking import apply_slate


def by_tables(project: slatewise.Project, searches: Iterable[dict[str, Any]]) -> list[list[str]]:
    """Return each search's results after applying the user's slate, or else the shared one."""
    rows = project.context.lake.table("published/slates").scan()
    slates = {(row["user_id"], row["query"]): row["doc_ids"] for row in rows}
    keyed = ((search.get("user_id"), query_key(search["query"]), search["results"]) for search in searches)
    return [apply_slate(results, slates.get((user, key), slates.get((None, key)))) for user, key, results in keyed]


def as_numbers(lists: list[list[str]]) -> np.ndarray:
    """Return lists of simulated document ids, such as `d12`, as an array of their numbers."""
    return np.array([[int(doc[1:]) for doc in docs] for docs in lists])
