import numpy as np
import pytest

from slatewise.infra.arrays import Ragged
from slatewise.serving.click_model import ClickModel
from slatewise.serving.ranking import Ranking, RankingChoices
from slatewise.training.choices import Validation, choose_ranker
from tests.support import catalogue_of

COUNTED = [f"{key}_{name}" for key in ("pair", "doc") for name in ("clicks", "shown", "click_lift")]
NAMES = [*COUNTED, "own_query_doc_clicks_share", "own_query_doc_clicks", "own_clicks", "shuffled", "learned"]


@pytest.mark.parametrize(
    ("telling", "chosen"), [("learned", "personal"), ("own_clicks", "own_clicks"), (None, "logged")]
)
def test_whichever_order_gains_most_on_validation_is_chosen(telling, chosen):
    random, propensity = np.random.default_rng(0), 1 / np.arange(1.0, 6)
    docs = Ragged(np.zeros(10_000, np.int32), np.arange(0, 10_001, 5))
    features = {name: random.random(10_000) * (name in ("learned", "own_clicks")) for name in NAMES}
    clicked = random.random(10_000) < propensity[docs.place] * features.get(telling, 0.5) / 2
    lists = docs.dump("docs") | {"features": np.column_stack([*features.values()]), "slots": docs.place}
    lists["labels"] = 2 * clicked
    choices = RankingChoices(NAMES, blend={"trees": 1}, click_model=ClickModel(tuple(propensity)))
    ranking = Ranking(choices, catalogue_of({"a": "hat"}), lambda _: lambda given: given["features"][:, -1])
    assert choose_ranker(lists, ranking, Validation.of(lists, ranking), trained=True)[0] == chosen
