"""The simulated shop with what trade adds to search: sales, a paid slot, filters, sorting, markets and new stock."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.infra.arrays import Array, mix, offsets_of
from slatewise.infra.clock import DAY
from slatewise.simulator.shop import POOL, RESULTS, SCHEMA, Shop, Visits, named
from slatewise.simulator.stock import COLOURS

MARKETS = ("north", "south")
LONGEST_DELAY = 2 * DAY


def _lists(values: pa.Array, lengths: Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(offsets_of(lengths), values)


@dataclass(frozen=True)
class TradingShop(Shop):
    """A shop whose much-clicked products may not sell, and half of whose orders come later, outside any search."""

    schema: ClassVar[str] = (
        f"{SCHEMA}, market string, sort string, colour string, pinned array<string>, discount array<long>,"
        " orders array<struct<doc_id: string, time: long, value: double>>"
    )

    def _has(self, effect: str, key: Array, share: float) -> Array:
        return (self._uniform(key, effect) < share) & (effect not in self.without)

    @cached_property
    def _start(self) -> int:
        return (self.first_day - date(1970, 1, 1)).days * DAY

    def is_clickbait(self, families: Array) -> Array:
        return self._has("clickbait", families, 0.2)

    def is_trade(self, users: Array) -> Array:
        """Flag the shoppers of the trade tier, who prefer dearer products."""
        return self._has("tiers", users, 0.3)

    def on_sale(self, families: Array) -> tuple[Array, Array]:
        """Return the instants at which each product arrives and leaves."""
        when = self._start + (1 + self._choice(families, "turnover day", self.days)) * DAY
        changes, arrives = self._has("turnover", families, 0.2), self._uniform(families, "arrives") < 0.6
        return np.where(changes & arrives, when, 0), np.where(changes & ~arrives, when, 2**62)

    def _market(self, visits: Visits) -> Array:
        return self._has("markets", visits.user, 0.5).astype(int)

    def _discount(self, visits: Visits, families: Array) -> Array:
        return 20 * self._has("discounts", mix(families, visits.time[:, None] // DAY), 0.15)

    def _match(self, visits: Visits, families: Array) -> Array:
        arrives, leaves = self.on_sale(families)
        return super()._match(visits, families) - 60 * (
            (visits.time[:, None] < arrives) | (visits.time[:, None] >= leaves)
        )

    def _attraction(self, visits: Visits, families: Array) -> Array:
        local = self._has("markets", mix(families, self._market(visits)[:, None]), 0.2)
        dear = np.log(self.stock.price[families]) - 3.5
        return np.asarray(
            super()._attraction(visits, families)
            + 1.5 * self.is_clickbait(families)
            + 0.5 * local
            + 0.04 * self._discount(visits, families)
            + self.is_trade(visits.user)[:, None] * dear
        )

    def conversion(self, docs: Array) -> Array:
        return np.where(self.is_clickbait(docs // len(COLOURS)), 0.005, 0.12)

    def _colour(self, visits: Visits) -> Array:
        """Return the colour that each search is filtered by, or -1."""
        return np.where(
            self._has("filters", visits.number, 0.12), self._choice(visits.number, "filter", len(COLOURS)), -1
        )

    def is_sorted(self, visits: Visits) -> Array:
        return self._has("sorting", visits.number, 0.06)

    def paid(self, visits: Visits) -> Array:
        """Return the document in each search's paid first slot, or -1. It is from another shopper's warehouse."""
        warehouse = (self._choice(visits.user, "warehouse", self.warehouses) + 2) % self.warehouses
        family = self._meanings(visits)[:, 0] * self.stock.families_each + warehouse * POOL
        has_one = self._has("paid-slot", visits.number, 0.6) & ~self.is_sorted(visits)
        return np.where(has_one, family * len(COLOURS) + np.maximum(self._colour(visits), 0), -1)

    def _filtered(self, visits: Visits) -> Array:
        """Return lists of one colour. They need more products, so the next warehouse's are searched too."""
        meanings, first = self._meanings(visits), self._choice(visits.user, "warehouse", self.warehouses) * POOL
        within = (first[:, None, None] + np.arange(2 * POOL)) % self.stock.families_each
        families = (meanings[..., None] * self.stock.families_each + within).reshape(len(first), -1)
        scores = self._match(visits, families) + 0.7 * self._uniform(visits.number, "noise", 4 * POOL)
        scores[meanings[:, 0] == meanings[:, 1], 2 * POOL :] = -1000
        best = np.take_along_axis(families, np.argsort(-scores, axis=1)[:, :RESULTS], axis=1)
        return best * len(COLOURS) + self._colour(visits)[:, None]

    def engine(self, visits: Visits) -> Array:
        docs = np.where(self._colour(visits)[:, None] < 0, super().engine(visits), self._filtered(visits))
        by_price = np.argsort(self.stock.price[docs // len(COLOURS)], axis=1, kind="stable")
        docs = np.where(self.is_sorted(visits)[:, None], np.take_along_axis(docs, by_price, axis=1), docs)
        paid = self.paid(visits)[:, None]
        return np.where(paid < 0, docs, np.hstack([paid, docs[:, :-1]]))

    def log(self, visits: Visits, docs: Array) -> dict[str, Any]:
        log, paid, colour = super().log(visits, docs), self.paid(visits), self._colour(visits)
        lists, count = log["clicks"], len(docs)
        clicks, row = (
            dict(zip(lists.type.value_type.names, lists.flatten().flatten(), strict=True)),
            np.asarray(lists.value_parent_indices()),
        )
        time = clicks["time"].to_numpy()
        late = np.asarray(pc.equal(clicks["action"], "purchase")) & (
            self._uniform(time + visits.number[row], "late") < 0.5
        )
        ordered = time + (self._uniform(time + visits.number[row], "delay") * LONGEST_DELAY).astype(np.int64)
        logged = late & (ordered < self._start + self.days * DAY)
        orders = {"doc_id": clicks["doc_id"], "time": pa.array(ordered), "value": clicks["value"]}
        clicks |= {
            "action": pc.if_else(late, "click", clicks["action"]),
            "value": pc.if_else(late, None, clicks["value"]),
        }
        return log | {
            "clicks": _lists(
                pa.StructArray.from_arrays(list(clicks.values()), list(clicks)), np.bincount(row, minlength=count)
            ),
            "market": pa.array(np.array(MARKETS)[self._market(visits)], mask=np.full(count, "markets" in self.without)),
            "sort": np.where(self.is_sorted(visits), "price", "relevance"),
            "colour": pa.array(np.array(COLOURS)[colour], mask=colour < 0),
            "pinned": _lists(named("d", paid[paid >= 0]), paid >= 0),
            "discount": _lists(pa.array(self._discount(visits, docs // len(COLOURS)).ravel()), np.full(count, RESULTS)),
            "orders": _lists(
                pa.StructArray.from_arrays(list(orders.values()), list(orders)).filter(logged),
                np.bincount(row[logged], minlength=count),
            ),
        }

    def users(self) -> list[dict[str, str]]:
        tiers = np.where(self.is_trade(np.arange(self.shoppers)), "trade", "retail").tolist()
        return [{"user_id": f"shopper-{number}", "tier": tier} for number, tier in enumerate(tiers)]
