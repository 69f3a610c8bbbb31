"""Says why each result of a list moved, from what each group of features really adds to the ranker's score.

A group's effect is the change in a result's score when the group goes from the list's mean to the result's own values.
Groups are switched on one by one, in one order and in its reverse, and the two changes are averaged. So the effects and
the engine's position add up to the score.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slatewise.features.ranking import batches
from slatewise.features.ranking.requests import Requests
from slatewise.infra.arrays import Array, Arrays
from slatewise.serving.ranking import Ranking

MOST_REASONS, LEAST_EFFECT = 3, 0.05
LONGEST_LIST = 200
POSITION = "its place in the engine's order"


class Group(NamedTuple):
    """Features that make one reason. `more` and `less` word it for a result above or below its list in `lead`."""

    features: str  # a pattern; a feature belongs to the first group that it matches
    about: str
    lead: str = ""
    more: str = ""
    less: str = ""


_TASTE = Group(
    r"(typed|clicked)_.*terms|traits_.*|(taste|intent|topic|view)_cosine|meaning_taste|number_\d+_.*",
    "how it fits what the user has typed and chosen",
)
_OTHERS = Group("", "what people with a history like the user's went on to choose")
_GROUPS = (
    Group(r"position|height|shuffled|places_to_end|pinned|context: .*", POSITION),
    Group(
        r"own_(session_query|query|like_query|best_query)_.*",
        "the user's clicks under queries like this",
        "own_like_query_clicks",
        "the user has clicked it under queries like this",
        "the user has clicked other results more under queries like this",
    ),
    Group(
        r"own_.*view.*|is_last_view",
        "the user's views",
        "own_views",
        "the user has viewed it",
        "the user has viewed other results more",
    ),
    Group(
        r"own_.*|is_last_click|(last_)?seen(_and)?_clicked",
        "the user's own clicks",
        "own_clicks",
        "the user has clicked it before",
        "the user has clicked other results more",
    ),
    Group(r".*touch.*|.*_last_click|steps_.*", "where the user last was in this list"),
    Group(r"seen.*|skipped.*|last_seen_.*|in_last_list", "what the user has been shown before"),
    _TASTE,
    Group(
        r"pair_.*",
        "everyone's clicks under this query",
        "pair_click_lift",
        "people click it under this query, for where it is shown",
        "people click other results more under this query",
    ),
    Group(r"term_.*|terms_(shown|with_clicks)", "everyone's clicks under the query's words"),
    Group(
        r"doc_(cart|purchase).*",
        "its sales",
        "doc_purchase_rate",
        "its clicks lead to purchases",
        "clicks on other results lead to more purchases",
    ),
    Group(
        r"doc_(shown|click|first|view|usual).*",
        "how often it is shown and clicked",
        "doc_click_lift",
        "people click it, for where it is shown",
        "people click other results more",
    ),
    Group(
        r"meaning_match.*",
        "how near its meaning is to the query's",
        "meaning_match",
        "its meaning is near the query's",
        "other results are nearer the query in meaning",
    ),
    Group(r"number_\d+", "its numbers in the catalogue"),
    Group(
        r"[a-z_]*(match|missed|covered|query_cosine|in_order)[a-z_]*|doc_length|doc_weight|one_word_doc",
        "how its text matches the query",
    ),
)


def _groups(names: Sequence[str]) -> dict[Group, list[int]]:
    """Return the columns of each group. Each of a site's own attributes makes a group."""
    found: dict[Group, list[int]] = {_TASTE: []}
    attributes = [name.removesuffix(" missing") for name in names if re.fullmatch("result: .* missing", name)]
    for column, name in enumerate(names):
        if own := re.fullmatch(r"(?:is|result:) (.*?)(=.*| clicked)?", name):
            of_number = (each.removeprefix("result: ") for each in attributes if f"{name} ".startswith(f"{each} "))
            group = Group("", f"its {next(of_number, own[1])}")
        elif name.startswith("matches "):
            group = Group("", f"how it matches the search's {name.removeprefix('matches ')}")
        else:
            group = next((each for each in _GROUPS if re.fullmatch(each.features, name)), Group("", "other signals"))
        found.setdefault(group, []).append(column)
    del found[_GROUPS[0]]
    return found


def effects(ranking: Ranking, lists: Arrays) -> dict[Group, Array]:
    """Return what each group adds to the score of each result of one list, against the list's mean."""
    own, size = lists["features"].astype(np.float32), len(lists["docs"])
    varies, groups = np.ptp(own, axis=0) > 0, _groups(ranking.choices.features)
    groups = {group: columns for group, columns in groups.items() if group == _TASTE or varies[columns].any()}
    groups |= {_OTHERS: []} if ranking.choices.ranks_by_items else {}
    steps = np.tri(len(groups) + 1, len(groups), -1, dtype=bool)
    switched_on = np.vstack([steps, steps[:, ::-1]])  # (variants, groups)
    features = np.repeat(own[None], len(switched_on), axis=0)
    for is_on, columns in zip(switched_on.T, groups.values(), strict=True):
        features[np.ix_(~is_on, np.arange(size), np.array(columns, int))] = own[:, columns].mean(axis=0)
    variants = batches.take(lists, np.zeros(len(switched_on), np.int64))
    has_vectors = np.repeat(switched_on[:, list(groups).index(_TASTE)], size)
    variants |= {name: variants[name] * has_vectors for name in ("docs", "ids")}
    if _OTHERS in groups:
        variants["interactions"] = variants["interactions"] * switched_on[:, -1:]
    scores = ranking.personal(variants | {"features": features.reshape(-1, own.shape[1])}).reshape(2, -1, size)
    scores = scores - scores.mean(axis=2, keepdims=True)
    forward, backward = np.diff(scores, axis=1)
    return dict(zip(groups, (forward + backward[::-1]) / 2, strict=True)) | {_GROUPS[0]: scores[0, 0]}


def _worded(group: Group, effect: Array, ranking: Ranking, lists: Arrays) -> list[str]:
    """Word a group for each result. It says more or less only where the lead feature and the effect agree."""
    if group.lead not in ranking.choices.features:
        return [group.about] * len(lists["docs"])
    lead = ranking.feature(lists, group.lead)
    sides = np.sign(effect).astype(int) * ((lead - lead.mean()) * effect > 0)
    return [[group.about, group.more, group.less][side] for side in sides.tolist()]


def explained(ranking: Ranking, request: Requests, lists: Arrays, doc_ids: Sequence[str]) -> list[dict[str, Any]]:
    """Return the results of one request in the served order, each with where it `was`, its `score` and its `reasons`.

    A reason has a `text`, and its `effect` on the score; a rule has no effect to give.
    """
    docs, personal = request.docs, ranking.personal(lists)
    slate = ranking.slate(lists, personal)
    arranged = ranking.served(request, lists, slate)
    worded = [(_worded(group, effect, ranking, lists), effect) for group, effect in effects(ranking, lists).items()]
    worded.append((["how it goes with the results above it"] * len(personal), slate - personal))
    ranks, wanted, found = docs.ranks(arranged.scores), docs.ranks(slate), []
    for was in np.argsort(ranks).tolist():
        move = np.sign(was - ranks[was])
        telling = [(texts[was], float(effect[was])) for texts, effect in worded if abs(effect[was]) >= LEAST_EFFECT]
        telling = sorted((each for each in telling if each[1] * move >= 0), key=lambda each: -abs(each[1]))
        reasons: list[tuple[str, float | None]] = [*telling[:MOST_REASONS]]
        if arranged.held[was]:
            reasons = [
                ("the user sorted the list" if np.asarray(request.columns["sort"]).any() else "it is pinned", None)
            ]
        elif tier := arranged.tiers[was]:
            reasons = [("a rule puts it on top" if tier > 0 else "a rule buries it", None)]
        elif abs(ranks[was] - wanted[was]) > 1:
            reasons.append((f"pins, rules or limits on moves keep it from place {wanted[was] + 1}", None))
        elif move and not reasons:
            reasons = [("other results fell below it" if move > 0 else "other results rose above it", None)]
        listed = [{"text": text, "effect": effect and round(effect, 2)} for text, effect in reasons]
        found.append({"doc_id": doc_ids[was], "was": was + 1, "score": float(arranged.scores[was]), "reasons": listed})
    return found


def unexplained(doc_ids: Sequence[str]) -> list[dict[str, Any]]:
    """Return the same for a list that keeps the engine's order because no model ranks it."""
    scores = (0 - np.log1p(np.arange(len(doc_ids)))).tolist()
    return [{"doc_id": doc, "was": at + 1, "score": scores[at], "reasons": []} for at, doc in enumerate(doc_ids)]
