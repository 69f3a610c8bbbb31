"""The last word on every order: sorted lists, pinned results, the team's rules, and the limits on moves."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from slatewise.features.ranking.attributes import DOC, IS_PAST, NAME, VALUE
from slatewise.features.ranking.requests import Requests
from slatewise.infra.arrays import Array, Arrays, IdMap, Ragged, among, pairs_among
from slatewise.infra.text import key_of, keys_of
from slatewise.serving.moves import within_bounds

COVERED = 0.5  # boosts take the place of a slate that holds under this share of the results
_TIERS = {"bury": -1, "boost": 1}


@dataclass(frozen=True)
class Condition:
    """That a result has one of some values for a name. What a request says of it comes before the catalogue."""

    name: str
    values: list[str] = field(default_factory=list)  # empty where no request has the name
    is_of_user: bool = False
    docs: IdMap = IdMap(np.zeros(0, np.int64))  # those that meet it by their id, or by the catalogue

    def holds(self, requests: Requests) -> Array:
        entries, listed = requests.attributes.values, self.docs(requests.docs.values) > 0
        named = (entries[:, NAME] == key_of(self.name)) & (entries[:, IS_PAST] == 0)
        if not self.values or not named.any():
            return listed
        wanted = named & among(entries[:, VALUE], keys_of(self.values))
        return np.where(_about(requests, named), _about(requests, wanted), listed)


def _about(requests: Requests, chosen: Array) -> Array:
    """Flag the candidates that one of the chosen entries is about. Context is about its whole list."""
    docs, about = requests.docs, requests.attributes.having(requests.attributes.values[:, DOC]).where(chosen)
    return np.asarray(
        (pairs_among(about, docs.values, docs.owner) >= 0) | (about.sum(about.values == 0) > 0)[docs.owner]
    )


@dataclass(frozen=True)
class Rule:
    """One of the settings' rules, with the documents that meet each of its conditions."""

    action: str
    conditions: tuple[Condition, ...] = ()
    position: int | None = None
    query: str | None = None  # its key
    market: str | None = None

    def matches(self, requests: Requests) -> Array:
        found = np.ones(len(requests.docs.values), bool)
        for wanted, given in ((self.query, requests.query), (self.market, requests.market)):
            found &= wanted is None or (given == key_of(wanted))[requests.docs.owner]
        for condition in self.conditions:
            found &= found.any() and condition.holds(requests)
        return found


class Arranged(NamedTuple):
    """The final order of some lists, with one value for each candidate."""

    scores: Array  # those that were given, handed out again so that they fall down the final order
    tiers: Array  # 1 if boosted or pinned to the top, -1 if buried
    held: Array  # it keeps the engine's place


@dataclass(frozen=True)
class Rules:
    rules: tuple[Rule, ...] = ()
    max_move: int | None = None

    def dump(self) -> Arrays:
        arrays: Arrays = {}

        def plain(value: Any) -> Any:
            if not isinstance(value, IdMap):
                return vars(value)
            arrays[name := f"docs_{len(arrays)}"] = value.keys
            return name

        written = json.dumps(self, default=plain).encode()
        return arrays | {"json": np.frombuffer(written, np.uint8)}

    @classmethod
    def load(cls, arrays: Arrays) -> Rules:
        def rule(stored: dict[str, Any]) -> Rule:
            conditions = (
                Condition(**each | {"docs": IdMap(arrays[each["docs"]])}) for each in stored.pop("conditions")
            )
            return Rule(conditions=tuple(conditions), **stored)

        stored = json.loads(arrays["json"].tobytes())
        return cls(tuple(map(rule, stored["rules"])), stored["max_move"])

    def for_slates(self) -> Rules:
        """Return the rules without regard to what one search carried, since a slate serves many."""

        def lasting(rule: Rule) -> Rule:
            return replace(
                rule, conditions=tuple(c if c.is_of_user else replace(c, values=[]) for c in rule.conditions)
            )

        return replace(self, rules=tuple(map(lasting, self.rules)))

    @property
    def hold_places(self) -> bool:
        """Whether a rule for all queries pins a result anywhere but first, which no sum of boosts could keep."""
        return any(rule.action == "pin" and rule.position != 1 and rule.query is None for rule in self.rules)

    def for_all_searches(self, requests: Requests) -> Array:
        """Return each candidate's tier by the rules that ask nothing of the query, the search or its user."""
        rules = (rule for rule in self.for_slates().rules if rule.query is None and not self.hold_places)
        return Rules(tuple(r for r in rules if not any(c.is_of_user for c in r.conditions)))._effects(requests)[0]

    def _effects(self, requests: Requests) -> tuple[Array, Array, Array]:
        """Return each candidate's tier, whether it is held, and any place from 1 that it is pinned to.

        A request's own pins and sort come before the rules. Of the rules that match a result, the first counts.
        """
        held = requests.pinned | (np.asarray(requests.columns["sort"]) != 0)[requests.docs.owner]
        (tiers, places), undecided = np.zeros((2, len(held)), np.int64), ~held
        for rule in self.rules:
            at = undecided & rule.matches(requests)
            undecided &= ~at
            tiers[at], places[at] = _TIERS.get(rule.action, rule.position == 1), rule.position or 0
            held |= at & (rule.action == "pin" and not rule.position)
        return tiers, held, places

    def arrange(self, requests: Requests, scores: Array, new: Array | None = None) -> Arranged:
        """Return the order nearest to that of `scores`, which must have no ties, that keeps every rule and limit.

        `new` flags the candidates that the ranker knows nothing of. Where a list has k, none falls over k places.
        """
        docs, (tiers, held, places) = requests.docs, self._effects(requests)
        new = np.zeros(len(held), bool) if new is None else new
        if not (self.rules or held.any() or new.any()) and self.max_move is None:
            return Arranged(scores, tiers, held)
        rise = np.full(len(held), len(held) if self.max_move is None else self.max_move)
        fall = np.where(new, np.minimum(rise, docs.sum(new)[docs.owner].astype(int)), rise)
        ranks = _pinned_places(docs, held, places)
        free = np.flatnonzero(ranks < 0)
        taken = np.zeros(len(held), bool)
        taken[(docs.offsets[docs.owner] + ranks)[ranks >= 0]] = True
        slots = docs.having(np.arange(len(held))).where(~taken)  # as indices, so sorted across lists too
        base = np.argsort(np.lexsort((-tiers[free], slots.owner)))
        wanted = np.argsort(np.lexsort((-scores[free], -tiers[free], slots.owner)))
        earliest = np.searchsorted(slots.values, slots.values[base] - rise[free])
        latest = np.searchsorted(slots.values, slots.values[base] + fall[free], "right") - 1
        ranks[free] = docs.place[slots.values[within_bounds(slots, wanted, earliest, latest)]]
        return Arranged(scores[np.lexsort((-scores, docs.owner))][docs.offsets[docs.owner] + ranks], tiers, held)


def _pinned_places(docs: Ragged, held: Array, places: Array) -> Array:
    """Return the rank of each held or pinned candidate, and -1 for the rest. One whose place is taken gets the next."""
    ranks = np.where(held, docs.place, -1)
    for at in np.flatnonzero(places).tolist():
        own = docs.having(ranks)[docs.owner[at]]
        left = np.setdiff1d(np.arange(len(own)), own)
        ranks[at] = left[min(np.searchsorted(left, places[at] - 1), len(left) - 1)]
    return ranks


def by_boosts(places: Array, boosts: Array) -> Array:
    """Return the scores that boosts give to results that stand in these places, from 0."""
    return boosts - np.log1p(places)


def apply_slate(
    results: list[str], slate: list[str] | None, pinned: list[str] | None = None, max_move: int | None = None
) -> list[str]:
    """Reorder the results that are in the slate within the places that they hold, and leave the others in theirs."""
    rank = {doc: at for at, doc in enumerate(slate or ()) if doc not in (pinned or ())}
    places, ordered = [at for at, doc in enumerate(results) if doc in rank], list(results)
    waiting = sorted(places, key=lambda at: rank[results[at]])
    if max_move is not None and places:
        slots, wanted = np.array(places), np.argsort(np.searchsorted(places, waiting))
        bounds = np.searchsorted(slots, slots - max_move), np.searchsorted(slots, slots + max_move, "right") - 1
        waiting = slots[np.argsort(within_bounds(Ragged(slots, np.array([0, len(slots)])), wanted, *bounds))].tolist()
    for place, at in zip(places, waiting, strict=True):
        ordered[place] = results[at]
    return ordered
