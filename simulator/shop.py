"""Shoppers, the shop's engine, and the click model.

Every random number is a hash of the seed and the search's number, so a search is the same however the
work is split, and the click model can judge any other order for it.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.arrays import Array, mix, offsets_of
from slatewise.infra.clock import DAY, SECOND
from slatewise.infra.text import key_of
from slatewise.simulator.stock import BRANDS, COLOURS, DEPARTMENTS, KINDS, KINDS_EACH, STYLES, TWIN, Stock, kind_id

RESULTS, PANEL, SESSION, POOL = 10, 3, 3, 5
LAST_DAY = date(2026, 6, 30)
SATISFIED_SHARE = 0.8
NEAR_COPY_CLICK_FACTOR = 0.15
SCHEMA = (
    "search_id string, user_id string, time long, query string, results array<string>, entities array<string>, clicks"
    " array<struct<doc_id: string, entity_id: string, time: long, position: long, dwell_seconds: double, action:"
    " string, value: double>>"
)
_FORMS = ["{1}", "{1}", "{1}", "best {1}", "{1} sale", "{0} {1}"]


def named(prefix: str, numbers: Array, missing: Array | None = None) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers, mask=missing).cast(pa.string()), "")


class Visits(NamedTuple):
    """The hidden state behind some searches, with one value for each search in every array."""

    number: Array
    user: Array
    time: Array
    kind: Array  # what the shopper is after
    form: Array  # how they word it
    brand: Array  # a lasting taste, or -1
    style: Array  # a passing intent, or -1


@dataclass(frozen=True)
class Shop:
    """A simulated shop. `without` names the effects that are turned off."""

    searches: int
    seed: int = 0
    days: int = 30
    without: frozenset[str] = frozenset()
    warehouses: int = 16  # each has its own stock, and each shopper is served by one
    schema: ClassVar[str] = SCHEMA  # of `log`

    @cached_property
    def stock(self) -> Stock:
        return Stock(self.warehouses * POOL, self.seed)

    @property
    def shoppers(self) -> int:
        return max(self.searches // 40, 20)

    @property
    def first_day(self) -> date:
        return LAST_DAY - timedelta(self.days - 1)

    @cached_property
    def propensity(self) -> Array:
        """The propensity of each position: the chance that it is examined."""
        return np.arange(1.0, RESULTS + 1) ** (0 if "position-bias" in self.without else -0.65)

    def _uniform(self, key: Array, purpose: str, width: int = 0) -> Array:
        mixed = mix(key, key_of(f"{self.seed} {purpose}"))
        mixed = mix(mixed[:, None], np.arange(width)) if width else mixed
        return (mix(mixed, 1) >> 11) / 2**53 + 0.5

    def _choice(self, key: Array, purpose: str, count: int) -> Array:
        return (self._uniform(key, purpose) * count).astype(np.int64)

    def visits(self, number: Array) -> Visits:
        """Draw the shopper, time and intent of the searches with these numbers."""
        session, sessions = number // SESSION, -(-self.searches // SESSION)
        user = (self._uniform(session, "user") ** 1.5 * self.shoppers).astype(np.int64)
        start = (self.first_day - date(1970, 1, 1)).days * DAY + (
            session / sessions * (self.days * 86_400 - 1_000)
        ).astype(np.int64) * SECOND
        tastes, intents = "tastes" not in self.without, "intents" not in self.without
        intent_key = session if intents else number
        in_favourite = tastes & (self._uniform(intent_key, "home") < 0.8)
        department = np.where(
            in_favourite,
            self._choice(user, "department", len(DEPARTMENTS)),
            self._choice(intent_key, "elsewhere", len(DEPARTMENTS)),
        )
        return Visits(
            number=number,
            user=user,
            time=start + number % SESSION * 300 * SECOND,
            kind=department * KINDS_EACH + self._choice(number, "kind", KINDS_EACH),
            form=np.where("ambiguity" in self.without, len(_FORMS) - 1, self._choice(number, "form", len(_FORMS))),
            brand=np.where(tastes, self._choice(user, "brand", len(BRANDS)), -1),
            style=np.where(intents, self._choice(session, "style", len(STYLES)), -1),
        )

    def queries(self, visits: Visits) -> Array:
        return np.array([[form.format(*kind) for form in _FORMS] for kind in KINDS], object)[visits.kind, visits.form]

    def _meanings(self, visits: Visits) -> Array:
        """Return the two kinds that each query could mean, sorted so that their order does not reveal the intent."""
        other = np.where(visits.form == len(_FORMS) - 1, visits.kind, TWIN[visits.kind])
        return np.sort(np.stack([visits.kind, other], axis=1))

    def _match(self, visits: Visits, families: Array) -> Array:
        """Return how well the engine thinks that each of these products fits its search."""
        return self.stock.match[families]

    def _attraction(self, visits: Visits, families: Array) -> Array:
        """Return what each product adds to the log odds of a click, apart from the shopper's intent and taste."""
        return 0.2 * self.stock.quality[families]

    def conversion(self, docs: Array) -> Array:
        """Return the chance that a click on each document becomes a purchase."""
        return np.full(docs.shape, 0.04)

    def engine(self, visits: Visits) -> Array:
        """Return `RESULTS` documents for each search, ranked by text match and not by quality or the shopper."""
        meanings = self._meanings(visits)
        first_family = self._choice(visits.user, "warehouse", self.warehouses) * POOL
        families = ((meanings * self.stock.families_each + first_family[:, None])[..., None] + np.arange(POOL)).reshape(
            len(first_family), -1
        )
        scores = self._match(visits, families) + 0.7 * self._uniform(visits.number, "noise", 2 * POOL)
        scores[meanings[:, 0] == meanings[:, 1], POOL:] = -100
        # A product's colours come together, in any order; it is made in one to all of them.
        colours = self._uniform(families.ravel(), "colour", len(COLOURS))
        ties = self._uniform(mix(np.repeat(visits.number, 2 * POOL), families.ravel()), "ties", len(COLOURS))
        lacking = (-colours).argsort(axis=1).argsort(axis=1) > self._choice(families.ravel(), "range", len(COLOURS))[
            :, None
        ]
        copies = np.repeat(scores, len(COLOURS), axis=1) + (0.001 * ties - 50 * lacking).reshape(len(first_family), -1)
        family, colour = np.divmod(np.argsort(-copies, axis=1)[:, :RESULTS], len(COLOURS))
        return np.take_along_axis(families, family, axis=1) * len(COLOURS) + colour

    def click_chances(self, visits: Visits, docs: Array) -> Array:
        """Return the click probability of each document, when these lists are shown."""
        stock, family = self.stock, docs // len(COLOURS)
        wanted = family // stock.families_each == visits.kind[:, None]
        liked = 1.2 * (stock.brand[family] == visits.brand[:, None]) + 1.2 * (
            stock.style[family] == visits.style[:, None]
        )
        appeal = 1 / (1 + np.exp(3.8 - 2.6 * wanted - liked - self._attraction(visits, family)))
        copy = np.tril(family[:, :, None] == family[:, None, :], -1).any(axis=2) & ("near-copies" not in self.without)
        return self.propensity * appeal * np.where(copy, NEAR_COPY_CLICK_FACTOR, 1)

    def log(self, visits: Visits, docs: Array) -> dict[str, Any]:
        """Simulate the panels and clicks when these lists are shown, and return the columns of `SCHEMA`."""
        count, meanings = len(docs), self._meanings(visits)
        departments = np.take_along_axis(
            meanings // KINDS_EACH, (self._uniform(visits.number, "side", PANEL) * 2).astype(int), axis=1
        )
        panel = (
            departments * KINDS_EACH
            + (self._choice(visits.number, "panel", KINDS_EACH)[:, None] + np.arange(PANEL)) % KINDS_EACH
        )
        panel_appeal = np.where(
            panel == visits.kind[:, None],
            0.4,
            np.where(departments == (visits.kind // KINDS_EACH)[:, None], 0.05, 0.005),
        )
        chances = np.hstack([self.click_chances(visits, docs), panel_appeal * self.propensity[:PANEL]])
        row, slot = np.nonzero(self._uniform(visits.number, "click", RESULTS + PANEL) < chances)
        in_panel, item = slot >= RESULTS, np.hstack([docs, panel])[row, slot]
        outcome = self._uniform(mix(visits.number[row], slot), "pleased")
        bought = self.conversion(item)
        action = np.select([in_panel, outcome < bought, outcome < 3 * bought], ["click", "purchase", "cart"], "click")
        kind_ids = np.array(list(map(kind_id, range(len(KINDS)))), object)
        clicks = {
            "doc_id": named("d", item, in_panel),
            "entity_id": pa.array(kind_ids[item * in_panel], pa.string(), mask=~in_panel),
            "time": pa.array(visits.time[row] + (5 + 20 * slot) * SECOND),
            "position": pa.array(slot % RESULTS + 1),
            "dwell_seconds": pa.array(
                np.round(np.where(outcome < SATISFIED_SHARE, 200 - 200 * outcome, 100 - 95 * outcome))
            ),
            "action": pa.array(action, pa.string()),
            "value": pa.array(self.stock.price[item // len(COLOURS)], mask=action != "purchase"),
        }
        return {
            "search_id": named("s", visits.number),
            "user_id": named("shopper-", visits.user),
            "time": visits.time,
            "query": self.queries(visits),
            "results": pa.ListArray.from_arrays(np.arange(count + 1) * RESULTS, named("d", docs.ravel())),
            "entities": pa.ListArray.from_arrays(
                np.arange(count + 1) * PANEL, pa.array(kind_ids[panel.ravel()], pa.string())
            ),
            "clicks": pa.ListArray.from_arrays(
                offsets_of(np.bincount(row, minlength=count)),
                pa.StructArray.from_arrays(list(clicks.values()), list(clicks)),
            ),
        }
