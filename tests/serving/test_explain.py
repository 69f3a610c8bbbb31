import numpy as np
import pytest

from slatewise.serving import explain
from slatewise.serving.ranking import Ranking, RankingChoices
from tests.features.test_featurizer import CATALOGUE, NAMES
from tests.support import featurize, requests_of, search

REQUEST = requests_of([search(9000, "red hat", ["d0", "d1", "d4", "d5"])])
LISTS = featurize([search(10, "bag", ["d2", "d5"], ["d5"])], REQUEST, CATALOGUE)


def ranking_by(**weights):
    linear = [weights.get(name, 0) for name in NAMES]
    return Ranking(RankingChoices(NAMES, "personal", {"linear": 1}, linear=linear), CATALOGUE, None)


@pytest.mark.parametrize(
    ("feature", "doc", "reason"),
    [("own_clicks", "d5", "the user has clicked it before"), ("terms_matched", "d4", "how its text matches the query")],
)
def test_the_one_feature_that_a_ranker_uses_is_the_one_reason(feature, doc, reason):
    top = explain.explained(ranking_by(position=-1, **{feature: 5}), REQUEST, LISTS, ["d0", "d1", "d4", "d5"])[0]
    assert (top["doc_id"], [each["text"] for each in top["reasons"]]) == (doc, [reason])


def test_the_effects_add_up_to_the_score_of_a_model_that_is_not_linear():
    weights = np.random.default_rng(0).normal(size=len(NAMES)) / 9
    ranking = Ranking(
        RankingChoices(NAMES, "personal", {"trees": 1}),
        CATALOGUE,
        lambda _: lambda given: np.sin(given["features"] @ weights),
    )
    scores, effects = ranking.personal(LISTS), explain.effects(ranking, LISTS)
    np.testing.assert_allclose(sum(effects.values()), scores - scores.mean(), atol=1e-4)
    assert len(effects) > 4 and "other signals" not in {group.about for group in effects}


def test_a_reason_never_contradicts_its_sign():
    last = explain.explained(ranking_by(own_clicks=-5), REQUEST, LISTS, ["d0", "d1", "d4", "d5"])[-1]
    assert (last["doc_id"], last["reasons"][0]["text"]) == ("d5", "the user's own clicks")
