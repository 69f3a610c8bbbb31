import numpy as np
import pytest
import torch

from slatewise.features.ranking import click_stats
from slatewise.features.ranking.featurizer import feature_names
from slatewise.features.ranking.history import History
from slatewise.features.ranking.spark import counting
from slatewise.features.ranking.text_encoders import ENCODERS, WordVectors
from slatewise.features.ranking.vector_space import Catalogue, VectorSpace
from slatewise.infra.arrays import Ragged
from slatewise.infra.clock import SECOND
from slatewise.infra.store import pack, unpack
from slatewise.models.hrnn import PersonalRanker, RankerConfig
from slatewise.scoring.release import runner
from slatewise.serving import ranking
from slatewise.serving.rules import apply_slate
from tests.support import catalogue_of, counted, describe_documents, featurize, requests_of, search

WORDS = ["red", "blue", "shoe", "hat", "bag"]
TITLES = {f"d{n}": f"{WORDS[n % 2]} {WORDS[2 + n % 3]}" for n in range(12)}
CATALOGUE = catalogue_of(TITLES)
NAMES = feature_names(CATALOGUE)


def random_log(seed, count, start=1):
    """With ties in time, clicks that come after the next search, and dwell only sometimes."""
    random = np.random.default_rng(seed)
    log = []
    for second in (start + np.cumsum(random.choice([0, 5, 40, 400, 2500], count))).tolist():
        results = [f"d{n}" for n in random.permutation(14)[:5]]
        clicks = [
            (doc, second + int(random.choice([0, 3, 100])), random.choice([None, 5, 60]))
            for doc in results
            if random.random() < 0.3
        ]
        log.append(search(second, " ".join(random.choice(WORDS, 2)), results, clicks))
    return log


def before(log, instant):
    return [
        each | {"clicks": [c for c in each["clicks"] if c["time"] < instant]} for each in log if each["time"] < instant
    ]


def scores(lists):
    torch.manual_seed(0)
    return ranking.network_scores(lists, CATALOGUE, runner(PersonalRanker(RankerConfig(NAMES, 8, 1)).eval()))


@pytest.mark.parametrize("staleness", [0, 50, 3000])
def test_later_events_never_change_a_searchs_features_or_scores(staleness):
    log = random_log(1, 150)
    cutoffs = [each["time"] - staleness * SECOND for each in log]
    together = featurize(log, requests_of(log, cutoffs), CATALOGUE)
    rows, together_scores = Ragged.load(together, "docs"), scores(together)
    for at in range(len(log)):
        alone = featurize(before(log, cutoffs[at]), requests_of([log[at]], [cutoffs[at]]), CATALOGUE)
        np.testing.assert_allclose(alone["features"], rows.having(together["features"])[at], atol=2e-3)
        np.testing.assert_allclose(scores(alone), rows.having(together_scores)[at], atol=2e-3)


def test_a_published_state_and_todays_searches_stand_for_the_whole_history():
    old = random_log(2, 700)
    today = random_log(3, 5, start=old[-1]["time"] // SECOND + 200)
    asked = requests_of([search(today[-1]["time"] // SECOND + 10, "red shoe", ["d1", "d2", "d3"])])
    (state,) = History.of(old).truncated().of_each(np.array([0]))
    served = featurize(old + today, asked, CATALOGUE, History.load(state).followed_by(History.of(today)))
    whole = featurize(old + today, asked, CATALOGUE)
    np.testing.assert_array_equal(served["features"], whole["features"])
    np.testing.assert_allclose(scores(served), scores(whole), atol=1e-6)


def test_clicks_and_skips_are_counted_for_each_candidate():
    log = [search(10, "hat", "abc", ["b"]), search(20, "bag", "bc", ["b"])]
    features = featurize(log, requests_of([search(30, "hat", "abc")]), CATALOGUE)["features"].astype(float)
    found = {name: features[:, NAMES.index(name)] for name in NAMES}
    assert np.expm1(found["own_clicks"]).round().tolist() == [0, 2, 0]
    assert np.expm1(found["own_query_doc_clicks"]).round().tolist() == [0, 1, 0]
    assert found["skipped"].tolist() == [1, 0, 0]


@pytest.mark.parametrize("at_once", [10, 10**6])
def test_crowd_counters_equal_a_plain_count_of_what_came_strictly_before(monkeypatch, at_once):
    monkeypatch.setattr(counting, "AT_ONCE", at_once)
    events = click_stats.events(History.of(random_log(4, 60)))
    key, time = events["key"][::7], events["time"][::7]
    plain = [
        events["add"][(events["key"] == k) & (events["time"] < t)].sum(axis=0) / 64
        for k, t in zip(key, time, strict=True)
    ]
    np.testing.assert_array_equal(counted(events, key, time), plain)


def test_the_events_since_an_instant_are_those_of_the_whole_history_from_then_on():
    history = History.of(random_log(4, 60))
    since, whole = history.click_time[len(history.click_time) // 2], click_stats.events(history)
    later = whole["time"] >= since
    assert 0 < later.sum() < len(later)
    np.testing.assert_equal(click_stats.events(history, since), {name: values[later] for name, values in whole.items()})


def test_a_slate_reorders_only_the_places_of_its_own_documents():
    assert apply_slate(["a", "new", "b", "c"], ["c", "gone", "a"]) == ["c", "new", "b", "a"]
    assert apply_slate(["a", "b"], None) == ["a", "b"]


def test_another_text_encoder_is_stored_with_the_space_and_makes_its_vectors(monkeypatch):
    class Lengths(WordVectors):
        """Knows only how long a text is."""

        name = "lengths"

        def documents(self, texts, words):
            return np.eye(8, dtype=np.float32)[[len(text.split()) for text in texts]]

        def queries(self, words):
            return np.eye(8, dtype=np.float32)[words.lengths]

    monkeypatch.setitem(ENCODERS, Lengths.name, Lengths)
    titles = {"a": "red shoe", "b": "hat", "c": "blue bag"}
    space = VectorSpace.load(unpack(pack(catalogue_of(titles, encoder=Lengths).space.dump())))
    lists = featurize(
        [search(1)], requests_of([search(9, "any words")]), Catalogue(space, describe_documents(space, titles))
    )
    assert lists["features"][:, NAMES.index("query_cosine")].tolist() == [1, 0, 1]
