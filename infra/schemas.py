"""The published tables. `docs/tables.md` is generated from here, and so are the column comments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_VECTOR = "array<float>"
_QUERY = ("string", "The query key: NFKC, lower case, white space collapsed.")
_RELEASE = {"release": ("string", "The release that this row belongs to.")}


@dataclass(frozen=True)
class TableSchema:
    about: str
    key: tuple[str, ...]
    columns: dict[str, tuple[str, str]]  # name: (type, comment)
    nullable: tuple[str, ...] = ()

    @property
    def ddl(self) -> str:
        return ", ".join(f"{name} {kind}" for name, (kind, _) in self.columns.items())

    def conform(self, rows: DataFrame) -> DataFrame:
        """Select the schema's columns, cast to their types and with their comments."""
        return rows.select(
            [
                rows[name].cast(kind).alias(name, metadata={"comment": comment})
                for name, (kind, comment) in self.columns.items()
            ]
        )


TABLES = {
    "user_profiles": TableSchema(
        "What each user's history says of them.",
        ("user_id",),
        {
            "user_id": ("string", "The user, as the log names them."),
            "vector": (
                _VECTOR,
                "Its dot product with a document's vector ranks documents for this user, whatever the query.",
            ),
            "long_term": (_VECTOR, "The interest over all recent sessions."),
            "short_term": (_VECTOR, "The interest of the last session."),
            "top_terms": ("array<string>", "The words that most mark this user's queries and clicks."),
            "sessions": ("bigint", "Sessions in the history window."),
            "last_seen": ("timestamp", "The user's last search, click or view; null if there is none."),
            "state": (
                "binary",
                "All that the exported scorer needs of this user: at most their last 512 searches, as safetensors.",
            ),
            **_RELEASE,
        },
        ("last_seen",),
    ),
    "document_vectors": TableSchema(
        "Documents in the profiles' space.",
        ("doc_id",),
        {
            "doc_id": ("string", "The document."),
            "vector": (_VECTOR, "Goes only with profiles of the same release."),
            **_RELEASE,
        },
    ),
    "slates": TableSchema(
        "Re-ranked lists for the queries that are likely to come again.",
        ("user_id", "query", "market"),
        {
            "user_id": ("string", "The user; null in the slate for everyone else."),
            "query": _QUERY,
            "doc_ids": ("array<string>", "Documents, best first."),
            "scores": ("array<double>", "One for each document, strictly falling."),
            **_RELEASE,
            "market": ("string", "The market; null for searches that name none."),
        },
        ("user_id", "market"),
    ),
    "boosts": TableSchema(
        "Numbers to add to a result's score, for searches that have no slate. A row has a user, a word or neither.",
        ("user_id", "word", "doc_id", "market"),
        {
            "user_id": ("string", "The user; null in a boost for everyone."),
            "word": ("string", "A word of the query key, split at spaces; null in a boost for any query."),
            "doc_id": ("string", "The document."),
            "boost": ("float", "It is added to −ln(position). One of about ±1,000 holds a rule."),
            **_RELEASE,
            "market": ("string", "The market; null for searches that name none."),
        },
        ("user_id", "word", "market"),
    ),
    "entity_vectors": TableSchema(
        "Entities in the query encoder's space.",
        ("entity_id",),
        {
            "entity_id": ("string", "The entity."),
            "vector": (_VECTOR, "Of length one; a dot product is a cosine."),
            "faiss_id": ("bigint", "Its id in this release's FAISS index."),
            **_RELEASE,
        },
    ),
    "entity_neighbours": TableSchema(
        "Each entity's nearest others.",
        ("entity_id", "rank"),
        {
            "entity_id": ("string", "The entity."),
            "rank": ("int", "From 1, nearest first."),
            "neighbour_id": ("string", "Another entity."),
            "score": ("double", "The cosine of their vectors."),
            **_RELEASE,
        },
    ),
    "query_entities": TableSchema(
        "Panels for the queries that at least `min_users` people typed. The empty query holds the popular entities.",
        ("query", "rank"),
        {
            "query": _QUERY,
            "rank": ("int", "From 1, best first."),
            "entity_id": ("string", "The entity."),
            "score": ("double", "Falls with the rank."),
            "concept": ("string", "The heading to show it under; null outside the panel's three main concepts."),
            "source": (
                "string",
                (
                    "What found it: clicks, link, words, prefix, spelling, results, meaning, session, graph, vector,"
                    " popular or"
                    " explore."
                ),
            ),
            **_RELEASE,
        },
        ("concept",),
    ),
}
USER_TABLES = ("user_profiles", "slates", "boosts")

RELEASES = TableSchema(
    "Every release. It commits last, so read other tables at the live row's `versions` when they must agree.",
    ("release",),
    {
        "release": ("string", "The date, and a digest of the data and settings."),
        "date": ("date", "The last day that it learned from."),
        "status": ("string", "live, superseded, rejected or rolled_back."),
        "reason": ("string", "Why it has this status."),
        "versions": (
            "map<string,bigint>",
            "Each table's Delta version; empty if it was never published or is no longer kept."
            " After `forget`, a release that is not live lacks the tables that changed.",
        ),
        "entity_index": ("string", "The FAISS file; null without entities."),
        "held": ("boolean", "True from `rollback` until `resume`: nothing replaces this release."),
        "created": ("timestamp", "When the gate decided on it."),
        "trained_until": ("timestamp", "It has learned from events before this instant."),
        "figures": (
            "map<string,double>",
            "Its held-out figures. gain_<goal>_<path> is the estimated share of clicks, purchases or revenue that the"
            " tables, the scorer or the server gain over the engine's order, with a 95% interval in _low and _high."
            " map_server, map_live, map_as_published and"
            " map_logged are MAP on logged clicks for the server, the scorer,"
            " the tables and the engine. Also entity_mrr.",
        ),
    },
)
