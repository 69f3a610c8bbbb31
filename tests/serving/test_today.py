"""The server's counts and sessions, against the nightly code on the same events."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from slatewise.features.ranking import click_stats
from slatewise.features.ranking.history import History
from slatewise.infra.clock import SECOND
from slatewise.infra.text import key_of
from slatewise.serving.server.counters import Counters
from slatewise.serving.server.events import Click, Event, encode
from slatewise.serving.server.releases import Loaded
from slatewise.serving.server.today import Today
from slatewise.serving.server.window import OVERHEAD, Window, identity
from tests.support import search


def event(kind, second, query=None, results="", clicks="", user="ann", search_id=""):
    made = [Click(doc, second * SECOND) for doc in clicks]
    return Event(kind, user, second * SECOND, query, search_id, "", list(results), made, [], "")


def counting(events, since=0, clicked_before=()):
    window, counters = Window(1 << 20), Counters(since * SECOND, 64)
    counters.count([(each, window.add(identity(encode(each)), each, clicked_before)) for each in events])
    return window, counters


SHOWN, CLICKED = (
    event("searches", 10, "red hat", "abc", search_id="s"),
    event("clicks", 15, None, "", "b", search_id="s"),
)
LATER = event("searches", 40, "hat", "bd", "b")
LOGGED = [search(10, "red hat", "abc", [("b", 15)]), search(40, "hat", "bd", ["b"])]


@pytest.mark.parametrize("since", [0, 12, 30])
@pytest.mark.parametrize(
    "events",
    [
        [SHOWN, CLICKED, LATER],
        [SHOWN, event("clicks", 15, "red hat", "", "b"), LATER],
        [event("clicks", 15, "red hat", "", "b"), SHOWN, LATER],
        [SHOWN, CLICKED, event("searches", 10, "red hat", "abc", "b", search_id="s"), LATER],
    ],
    ids=["by id", "by query", "click first", "sent again with its click"],
)
def test_events_are_counted_as_the_night_counts_them_from_the_release_on(events, since):
    window, counters = counting(events, since)
    whole, later = (click_stats.events(History.of(LOGGED), start * SECOND) for start in (0, since))
    expected = [later["add"][later["key"] == key].sum(axis=0) / 64 for key in whole["key"]]
    np.testing.assert_array_equal(counters(whole["key"]), expected)
    assert [(each["results"], len(each["clicks"])) for each in window.session("ann").searches] == [
        ([*"abc"], 1),
        ([*"bd"], 1),
    ]


def test_a_click_is_no_first_one_if_the_users_state_holds_it():
    keys = np.unique(click_stats.events(History.of(LOGGED))["key"])
    first, again = (
        counting([LATER], clicked_before=known)[1](keys)[:, click_stats.FIRSTS] for known in ((), {key_of("b")})
    )
    assert first.any() and not again.any()


def taking_in(*events, forgotten=()):
    facts = {"until": 0, "max_daily_searches": 1000}
    today = Today(Loaded(SimpleNamespace(facts=facts), None, forgotten), 1 << 20, None)
    return today, sum((asyncio.run(today.take_in([encode(each)]))[0] for each in events), Counter())


@pytest.mark.parametrize("click_first", [False, True])
@pytest.mark.parametrize(("searcher", "clicker"), [("ann", "ann"), ("ann", ""), ("", "ann")])
def test_a_click_that_names_only_its_search_joins_it_in_either_order(click_first, searcher, clicker):
    events = [replace(SHOWN, user=searcher), replace(CLICKED, user=clicker)]
    today, _ = taking_in(*events[:: -1 if click_first else 1])
    whole = click_stats.add_up(*map(click_stats.events(History.of(LOGGED[:1])).get, ("key", "add")))
    np.testing.assert_array_equal(today.counters(whole["key"]), whole["add"] / 64)
    assert today.counters._totals.sum() == whole["add"].sum() / 64
    assert [(each["query"], len(each["clicks"])) for each in today.window.session("ann").searches] == [("red hat", 1)]


@pytest.mark.parametrize("step", [1, -1])
def test_a_click_with_no_user_goes_with_its_forgotten_users_search(step):
    today, outcomes = taking_in(*[SHOWN, replace(CLICKED, user="")][::step], forgotten={"ann"})
    assert outcomes["ignored"] and not len(today.window) and not today.counters._totals.any()


def test_the_window_keeps_only_its_latest_events_and_nothing_of_the_others():
    window = Window(20 * OVERHEAD)
    for n in range(500):
        each = event("searches", n, "q", "ab", user=f"u{n}", search_id=f"s{n}")
        window.add(identity(encode(each)), each, ())
    assert 10 < len(window) <= 20 and len(window._index) == 2 * len(window._daily) == 2 * len(window)
    assert window.session("u499").searches and not window.session("u0").searches


def test_a_full_table_keeps_its_largest_counters():
    counters, keys = Counters(0, 16), np.random.default_rng(0).integers(-(2**62), 2**62, 2000)
    counters.add(keys[:8], np.full((8, 4), 100, "f"))
    counters.add(keys[8:], np.ones((1992, 4), "f"))
    assert (counters(keys[:8]) == 100).all() and counters(keys[8:]).sum() == 4 * (64 - 8)
