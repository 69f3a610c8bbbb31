"""Features of what only some sites log, and the crediting of purchases."""

from dataclasses import replace

import numpy as np
import pytest

from slatewise.features.ranking import click_stats, purchases
from slatewise.features.ranking.attributes import Attribute, AttributeSpace
from slatewise.features.ranking.featurizer import Featurizer, feature_names
from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import Requests
from slatewise.features.ranking.spark.leaks import tracks
from slatewise.features.ranking.vector_space import BLANK_DOCUMENT, Catalogue
from slatewise.infra.clock import DAY, HOUR, SECOND
from slatewise.infra.text import keys_of
from slatewise.models import trees
from slatewise.training.sales import arrived
from tests.features.test_featurizer import CATALOGUE, before, random_log
from tests.support import counted, search

LOGGED = AttributeSpace(
    context={"filter": Attribute(values=["acme"]), "nights": Attribute([1, 3, 5])},
    results={"price": Attribute([0, 10, 20])},
    traits=["brand=acme"],
    view_actions=["zoom"],
    has_views=True,
    has_purchases=True,
    known_from={"1": 100 * SECOND},
)
SPACE = replace(
    CATALOGUE.space,
    attributes=LOGGED,
    number_keys=keys_of(["stock", "sold"]),
    number_quantiles=np.array([[0, 10.0]] * 2),
)
DOCUMENTS = [
    {"doc_id": doc, "title": "red hat", "numbers": {"stock": 10, "sold": 10}, "categories": {"brand": [brand]}}
    for doc, brand in (("a", "acme"), ("b", "kiln"), ("c", "kiln"))
]
SHOP = Catalogue(SPACE, SPACE.featurize([BLANK_DOCUMENT, *DOCUMENTS]))


def view(second, doc, **more):
    return {"time": second * SECOND, "doc_id": doc, **more}


def features(second, searches=(), views=(), results="abc", own=None, **columns):
    history, request = History.of(searches, views), Requests.single("hat", results, second * SECOND, **columns)
    key, asked = click_stats.lookups(request)
    totals = counted(click_stats.events(history), key, request.cutoff[asked])
    found = Featurizer(own or history, SHOP)(request, totals)["features"].astype(float)
    assert np.isfinite(found).all()
    return dict(zip(feature_names(SHOP), found.T.round(2).tolist(), strict=True))


def test_a_site_that_logs_nothing_more_has_no_more_features():
    assert not {"own_views", "doc_purchases", "pinned"} & set(feature_names(CATALOGUE))


def test_context_and_result_attributes_become_features_by_their_names():
    given = [("filter", None, "acme"), ("nights", None, "5"), ("price", "a", "20"), ("price", "c", "5")]
    found = features(1, attributes=given)
    assert (found["context: filter=acme"], found["context: nights"]) == ([1] * 3, [1] * 3)
    assert (found["result: price"], found["result: price missing"]) == ([1, 0, -0.5], [0, 1, 0])
    assert found["matches filter"] == [0.69, 0, 0]


def test_what_a_user_clicked_before_is_compared_with_other_results_and_kept_in_their_state():
    log = [search(1, results="xy", clicks=["y"]) | {"attributes": [("price", "x", "0"), ("price", "y", "19")]}]
    given, (state,) = [("price", "a", "19"), ("price", "b", "0")], History.of(log).of_each(np.array([0]))
    found = features(9, log, attributes=given)
    assert (found["result: price against usual"], found["result: price leaning"][0]) == ([0, -3, 0], 0.75)
    assert found == features(9, log, own=History.load(state).followed_by(History.of([])), attributes=given)


def test_equal_values_of_an_attribute_rank_alike():
    assert len(set(features(1, attributes=[("price", doc, "5") for doc in "abc"])["result: price rank"])) == 1


def test_a_past_value_takes_the_place_of_the_catalogues():
    found = features(1, attributes=[("@stock", "a", "stock=0.0"), ("@brand", "b", "brand=acme"), ("@brand", "a", None)])
    assert (found["number_0"], found["is brand=acme"]) == ([-1, 1, 1], [0, 1, 0])


def test_a_column_that_tracks_the_log_is_blank_before_its_history_begins():
    assert (features(99)["number_1"], features(100)["number_1"]) == ([0] * 3, [1] * 3)


def test_views_count_for_their_user_and_for_everyone():
    found = features(30, views=[view(1, "a"), view(2, "b", action="zoom"), view(3, "b"), view(30, "c")])
    assert np.expm1(found["own_views"]).round().tolist() == [1, 2, 0] and found["own_views: zoom"] == [0, 0.69, 0]
    assert (found["is_last_view"], found["below_last_touch"]) == ([0, 1, 0], [0, 0, 1])
    assert found["doc_views"] == [0.69, 0.69, 0]


def test_later_views_change_nothing_and_a_state_stands_for_the_earlier_ones():
    log, docs = random_log(1, 60), [f"d{n}" for n in range(14)]
    now, night = log[50]["time"] // SECOND, log[40]["time"] // SECOND
    seconds = np.sort(np.random.default_rng(0).integers(log[-1]["time"] // SECOND, size=900)).tolist()
    views = [view(second, docs[second % 14]) for second in seconds]
    earlier = [each for each in views if each["time"] < now * SECOND]
    whole = features(now, log, views, docs)
    assert whole == features(now, before(log, now * SECOND), earlier, docs)
    old, today = ([each for each in earlier if (each["time"] < night * SECOND) == side] for side in (True, False))
    (state,) = History.of(log[:40], old).truncated().of_each(np.array([0]))
    assert whole == features(now, log, views, docs, History.load(state).followed_by(History.of(log[40:], today)))


def test_each_market_has_its_own_counts_and_a_view_takes_its_users():
    log, bought = [search(1, "hat", clicks=["a"]) | {"market": "de"}], [view(5, "a", grade=3)]
    here, there = (features(9, log, bought, market=market) for market in ("de", "fr"))
    assert here["pair_clicks"][0] == here["doc_purchases"][0] == 0.69
    assert there["pair_clicks"][0] == there["doc_purchases"][0] == 0 and there["own_clicks"][0] == 0.69


def test_a_later_purchase_is_credited_to_the_last_click_on_it_within_two_weeks():
    day = DAY // SECOND
    orphan = search(3 * day, "", [], ["a"])
    orphan["clicks"][0] |= {"grade": 3, "value": 9}
    log = [search(1, clicks=["a", "b"]), search(day, clicks=["a"]), orphan, search(4 * day, clicks=["a"])]
    found = purchases.credited(History.of(log, [view(2 * day, "c", grade=3), view(15 * day, "b", grade=3)]))
    assert (found.click.tolist(), found.value.tolist()) == ([2], [9])


def test_the_share_of_purchases_that_have_come_is_right_though_the_latest_are_missing():
    ages, delays = np.random.default_rng(0).random((2, 20_000)) * [[120 * HOUR], [96 * HOUR]]
    assert arrived(delays[delays < ages], ages[delays < ages])[[23, 47, 100]] == pytest.approx([0.25, 0.5, 1], abs=0.03)


@pytest.mark.parametrize("effect", [0, 1.5])
def test_the_model_of_conversion_finds_a_planted_effect_and_none_without(effect):
    random = np.random.default_rng(0)
    columns, exposure = random.random((6000, 20)), random.random(6000)
    columns[:, 1] = exposure  # recent clicks look as if they sold less
    bought = random.random(6000) < 0.1 * exposure * np.exp(effect * (columns[:, 0] - 0.5))
    assert bool(trees.poisson(columns, 1.0 * bought, exposure, np.arange(6000) % 4, 0)) == bool(effect)


@pytest.mark.parametrize("mean", [0.3, 3, 100])
def test_a_column_that_counts_the_log_is_told_from_one_that_says_how_good_a_document_is(mean):
    random = np.random.default_rng(0)
    quality = random.normal(size=2000)
    one, other, elsewhere = random.poisson(mean * np.exp(quality), (3, 2000))
    counts = (one + other, one + other + elsewhere, one + other + random.integers(4 + 4 * mean, size=2000))
    assert all(tracks(column, one, other) for column in (*counts, -np.log1p(one + other)))
    rating = quality + random.normal(size=2000) / 2
    honest = (
        rating,
        (3 + rating).clip(1, 5).round(),
        (1e4 * mean * np.exp(rating)).round(),
        random.integers(99, size=2000),
    )
    assert not any(tracks(column, one, other) for column in honest)
