"""`show`: what is published, read without Spark."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, combinations, repeat
from typing import Any

import numpy as np
import pyarrow.compute as pc

from slatewise.infra.errors import BadInput
from slatewise.infra.lake import Lake
from slatewise.infra.releases import Releases
from slatewise.infra.text import query_key, tokens
from slatewise.serving.rules import apply_slate

LINES = 5
_WHY = {
    "clicks": "clicked for this query",
    "link": "named in the query",
    "words": "matches its words",
    "prefix": "begins like its words",
    "spelling": "is spelt like it",
    "results": "the engine ranks its documents high",
    "session": "people search for it next",
    "graph": "related to what the query names",
    "vector": "near the query in meaning",
    "popular": "popular",
    "explore": "on trial, to learn its click rate",
}


def _in_market(slate: dict[str, Any]) -> str:
    return f" in {slate['market']}" if slate.get("market") else ""


class Published:
    """Text descriptions of what the live release holds for a user, a query or an entity."""

    def __init__(self, lake: Lake) -> None:
        self.lake, self.live = lake, Releases(lake).require_live()

    def _rows(self, table: str, **values: list[Any]) -> list[dict[str, Any]]:
        where = pc.scalar(True)
        for column, wanted in values.items():
            where &= pc.field(column).is_null() if wanted == [None] else pc.field(column).isin(wanted or [""])
        if "/" in table:
            return self.lake.table(table).rows(where=where)
        return self.lake.table(f"published/{table}").rows(self.live.versions[table], where)

    def _names(self, entities: list[str]) -> dict[str, str]:
        named = {row["entity_id"]: row["name"] for row in self._rows("clean/entities", entity_id=entities)}
        return {entity: f"{named[entity]} [{entity}]" if named.get(entity) else entity for entity in entities}

    def _listed(self, docs: list[str], notes: Sequence[str] = ()) -> list[str]:
        titles = {row["doc_id"]: row["title"] for row in self._rows("clean/documents", doc_id=docs[:LINES])}
        noted = enumerate(zip(docs[:LINES], chain(notes, repeat("")), strict=False), 1)
        return [f"  {rank}. {titles.get(doc) or doc:<50} {note}".rstrip() for rank, (doc, note) in noted]

    def _slate(self, slate: dict[str, Any]) -> list[str]:
        return self._listed(slate["doc_ids"], [f"score {score:+.2f}" for score in slate["scores"]])

    def user(self, user: str) -> str:
        if not (profiles := self._rows("user_profiles", user_id=[user])):
            raise BadInput(f"{self.live.release} has no profile for user '{user}'. They get the shared slates.")
        profile, slates = profiles[0], self._rows("slates", user_id=[user])
        lines = [
            f"User {user} in {self.live.release}: {profile['sessions']} sessions"
            + (f", last seen {profile['last_seen']:%Y-%m-%d %H:%M} UTC" if profile["last_seen"] else ""),
            f"Their words: {', '.join(profile['top_terms']) or 'none'}",
            f"{len(slates)} slates of their own" + ("; the first three:" if len(slates) > 3 else ""),
        ]
        for slate in sorted(
            slates, key=lambda row: (-len({*tokens(row["query"])} & {*profile["top_terms"]}), row["query"])
        )[:3]:
            lines += ["", f'"{slate["query"]}"{_in_market(slate)}', *self._slate(slate)]
        return "\n".join([*lines, "", "`slatewise explain` says why each result of a search moved."])

    def query(self, text: str) -> str:
        key = query_key(text)
        lines = [f'Query "{key}" in {self.live.release}', ""]
        shared = self._rows("slates", user_id=[None], query=[key])
        for slate in sorted(shared, key=_in_market):
            lines += [f"Shared slate{_in_market(slate)}:", *self._slate(slate)]
        lines += ["No shared slate: without one of their own, a user gets the boosts."] * (not shared)
        if not (panel := sorted(self._rows("query_entities", query=[key]), key=lambda row: row["rank"])):
            return "\n".join(
                [
                    *lines,
                    "",
                    (
                        "No published panel: too few people typed it, or there are no entities. `slatewise recommend`"
                        " answers any query."
                    ),
                ]
            )
        names = self._names([row["entity_id"] for row in panel])
        lines += ["", "Panel:"]
        for concept in sorted(dict.fromkeys(row["concept"] for row in panel), key=lambda name: name is None):
            lines.append(f"  {concept or 'other'}")
            lines += [
                f"    {row['rank']:>2}. {names[row['entity_id']]:<55} {_WHY[row['source']]}"
                for row in panel
                if row["concept"] == concept
            ]
        return "\n".join(lines)

    def entity(self, entity: str) -> str:
        if not self._rows("entity_vectors", entity_id=[entity]):
            raise BadInput(
                f"{self.live.release} has no entity '{entity}'. Give its id; `slatewise show query TEXT` lists some."
            )
        near = sorted(self._rows("entity_neighbours", entity_id=[entity]), key=lambda row: row["rank"])
        names = self._names([entity, *(row["neighbour_id"] for row in near)])
        panels = sorted(self._rows("query_entities", entity_id=[entity]), key=lambda row: (row["rank"], row["query"]))
        lines = [f"{names[entity]} in {self.live.release}", "", "Neighbours, by cosine:"]
        lines += [f"  {row['rank']:>2}. {names[row['neighbour_id']]:<55} {row['score']:.2f}" for row in near]
        return "\n".join(
            [
                *lines,
                "",
                "In the panels of: "
                + (", ".join(f'"{row["query"]}" (#{row["rank"]})' for row in panels[:10]) or "no published query"),
            ]
        )

    def two_people(self) -> str:
        """Show one list as it is ranked for two users with different tastes. For the demo: it reads whole tables."""
        profiles = {
            row["user_id"]: row for row in sorted(self._rows("user_profiles"), key=lambda row: -row["sessions"])[:120]
        }
        slates = [row for row in self._rows("slates", user_id=list(profiles)) if len(row["query"].split()) == 1]
        searches = sorted(self._rows("clean/searches", user_id=list(profiles)), key=lambda row: row["time"])
        plain = (row for row in searches if not (row["sort"] or row["pinned"]))
        lists = {(row["user_id"], row["query"]): row["results"] for row in plain}
        vectors = {row["doc_id"]: row["vector"] for row in self._rows("document_vectors")}

        def contrast(pair: tuple[dict, dict]) -> tuple[bool, bool, float]:
            """Prefer two slates that hold the list, with other results on top, each of which its user prefers."""
            results = lists[pair[0]["user_id"], pair[0]["query"]]
            ours, theirs = (apply_slate(results, row["doc_ids"]) for row in pair)
            one, other = (profiles[row["user_id"]]["vector"] for row in pair)
            apart = np.subtract(vectors[ours[0]], vectors[theirs[0]]) @ np.subtract(one, other)
            return {*ours[:2], *theirs[:2]} <= {*pair[1]["doc_ids"]}, not {*ours[:3]} & {*theirs[:3]}, apart

        alike = (pair for pair in combinations(slates, 2) if pair[0]["query"] == pair[1]["query"])
        if not (pairs := [pair for pair in alike if (pair[0]["user_id"], pair[0]["query"]) in lists]):
            return "No two people have a slate for the same query."
        pair = max(pairs, key=contrast)
        results = lists[pair[0]["user_id"], pair[0]["query"]]
        lines = [f'The engine\'s order for "{pair[0]["query"]}", the same for everyone:', *self._listed(results)]
        for slate in pair:
            profile = profiles[slate["user_id"]]
            lines += ["", f"For {slate['user_id']}, whose history is about {', '.join(profile['top_terms'][:5])}:"]
            order = apply_slate(results, slate["doc_ids"])
            lines += self._listed(order, [f"was {results.index(doc) + 1}" for doc in order])
        return "\n".join(lines)
