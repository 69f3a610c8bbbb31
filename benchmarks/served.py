"""What a team's serving code does with the published slates, and with the exported scorer."""

from __future__ import annotations

import runpy
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import slatewise
from slatewise.infra.logged_values import chosen_sort
from slatewise.infra.text import query_key
from slatewise.serving.rules import apply_slate
from slatewise.serving.scorer import Scorer

slate_or_boosts = runpy.run_path(str(Path(__file__).parents[1] / "examples/slates.py"))["slate_or_boosts"]


def by_tables(project: slatewise.Project, searches: Iterable[dict[str, Any]]) -> list[list[str]]:
    """Return each search's results after applying the user's slate, or else the shared one, or else the boosts."""
    rows = project.context.lake.table("published/slates").scan()
    slates = {(row["user_id"], row["query"], row["market"]): row["doc_ids"] for row in rows}
    rows = project.context.lake.table("published/boosts").scan()
    boosts = {(row["user_id"], row["word"], row["doc_id"], row["market"]): row["boost"] for row in rows}

    def served(search: dict[str, Any]) -> list[str]:
        key = query_key(search["query"]), search.get("market")
        slate = slates.get((search.get("user_id"), *key), slates.get((None, *key)))
        keys = {(None, None), (search.get("user_id"), None), *((None, word) for word in key[0].split())}
        sums = {doc: sum(boosts.get((*each, doc, key[1]), 0) for each in keys) for doc in search["results"]}
        slate = None if chosen_sort(search.get("sort")) else slate_or_boosts(search["results"], slate, sums)
        return apply_slate(search["results"], slate, search.get("pinned"), project.settings.max_move)

    return list(map(served, searches))


def by_scorer(project: slatewise.Project, searches: Iterable[dict[str, Any]]) -> list[list[str]]:
    """Return each search's results as the exported scorer orders them, given the user's searches before it."""
    project.export("scorer", folder := Path(project.settings.lake).with_name("scorer"))
    scorer, sessions, served = Scorer(folder), defaultdict(list), []
    states = {row["user_id"]: row["state"] for row in project.context.lake.table("published/user_profiles").scan()}
    for search in searches:
        user, results = search["user_id"], search["results"]
        columns = {name: search[name] for name in scorer.columns if name in search}
        served.append(
            scorer.rerank(search["query"], results, search["time"], states.get(user), sessions[user], **columns)
        )
        sessions[user].append(search)
    return served


def as_numbers(lists: list[list[str]]) -> np.ndarray:
    """Return lists of simulated document ids, such as `d12`, as an array of their numbers."""
    return np.array([[int(doc[1:]) for doc in docs] for docs in lists])
