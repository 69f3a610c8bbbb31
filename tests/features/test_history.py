import numpy as np
import pytest

from slatewise.features.ranking.history import History
from slatewise.infra.clock import NEVER, SECOND
from tests.support import search


def test_thirty_minutes_without_a_search_or_click_end_a_session():
    history = History.of([search(0, clicks=[("a", 1000)]), search(2700), search(4501)])
    assert (history.session // SECOND).tolist() == [0, 0, 4501]


@pytest.mark.parametrize(
    ("searches", "known_at"),
    [
        ([search(0, clicks=[("a", 10, 45)]), search(20, clicks=["b"])], 40),
        ([search(0, clicks=[("a", 10, 5)]), search(500, clicks=["b"])], None),
        ([search(0, clicks=[("a", 10)]), search(500, clicks=["b"])], 40),
        ([search(0, clicks=[("a", 10)]), search(20, clicks=["b"])], None),
        ([search(0, clicks=[("a", 10, 5)]), search(100)], 1900),
    ],
    ids=["long dwell", "short dwell", "long pause", "short pause", "last of its session"],
)
def test_a_click_is_satisfied_from_when_that_could_be_known(searches, known_at):
    assert History.of(searches).satisfied_at[0] == (known_at * SECOND if known_at else NEVER)


def test_the_state_of_a_user_with_100_000_searches_is_bounded():
    kept = History.of([search(60 * n, clicks=["a"]) for n in range(100_000)]).truncated()
    assert (len(kept), len(kept.shown.values), kept.ordinal[-1]) == (512, 128 * 3, 99_999)


def test_a_click_after_the_release_joins_its_search_from_before():
    whole = [search(1, clicks=["a", ("b", 90)]), search(5, clicks=["c"])]
    state = History.of([search(1, clicks=["a"]), whole[1]])
    late = History.of([search(1, clicks=[("b", 90)]), search(2, "not in the state", clicks=[("a", 99)])])
    np.testing.assert_equal(state.with_clicks(late).dump(), History.of(whole).dump())
