import numpy as np
import pytest

from benchmarks.gate import refusals
from slatewise.evaluation.counterfactual import Estimator
from slatewise.evaluation.report.tables import percent
from slatewise.features.ranking import overlap
from slatewise.infra.arrays import Ragged
from slatewise.serving.click_model import ClickModel
from slatewise.training.click_model import Clicks, with_list_effects
from tests.support import catalogue_of

LISTS, PROPENSITY = 40_000, 1 / np.arange(1.0, 6)
DOCS = Ragged(np.zeros(5 * LISTS, np.int32), 5 * np.arange(LISTS + 1))
CATALOGUE = catalogue_of({"a": "red wool hat", "a2": "red wool hat", "b": "steel pan", "c": "oak desk lamp"})


@pytest.mark.parametrize(
    ("right_propensity", "right_appeal", "unbiased"), [(True, False, True), (True, True, True), (False, False, False)]
)
def test_the_estimate_finds_the_true_gain_of_an_order_that_was_never_shown(right_propensity, right_appeal, unbiased):
    random = np.random.default_rng(0)
    appeal = random.uniform(0.02, 0.5, 5 * LISTS)
    clicked, best = random.random(len(appeal)) < appeal * PROPENSITY[DOCS.place], DOCS.ranks(appeal)
    model = ClickModel(tuple(PROPENSITY ** (1 if right_propensity else 0.3)))
    estimator = Estimator(model, CATALOGUE, DOCS, DOCS.place, clicked, np.log(appeal) * right_appeal)
    assert estimator.clicks(DOCS.place).sum() == pytest.approx(clicked.sum())
    truth = appeal @ PROPENSITY[best] / (appeal @ PROPENSITY[DOCS.place])
    assert (estimator.clicks(best).sum() / clicked.sum() == pytest.approx(truth, abs=0.02)) == unbiased


@pytest.mark.parametrize("factor", [0.2, 1])
def test_the_click_model_finds_what_a_copy_above_costs_and_nothing_where_it_costs_nothing(factor):
    random = np.random.default_rng(0)
    docs = Ragged.of([random.permutation(4) + 1 for _ in range(5_000)])
    overlaps = overlap.others(docs, CATALOGUE)
    below_copy = overlap.nearest_above(docs, overlaps, docs.place) > 0.99
    clicked = random.random(len(below_copy)) < 0.4 * PROPENSITY[docs.place] * np.where(below_copy, factor, 1)
    lists = Clicks(docs, overlaps, docs.place, 1.0 * clicked)
    model = with_list_effects(ClickModel(tuple(PROPENSITY)), lists, 0.0 * docs.place, lists)
    assert below_copy.sum() == 5_000
    assert model.discount(np.array(1.0)) == pytest.approx(factor, abs=0.05) if factor < 1 else not model.interaction


def test_the_gate_keeps_its_error_rates_on_the_test_searches_of_a_warm_night():
    assert refusals(5_000, 200, loss=0) <= 0.05 and refusals(5_000, 200, loss=0.03) >= 0.9


def test_a_small_sites_equal_release_is_seldom_refused():
    assert refusals(300, 300, loss=0) <= 0.05


def test_a_figure_that_rests_on_a_handful_of_searches_says_so():
    figure = {"value": 0.1, "low": 0.05, "high": 0.15, "count": 5_000, "differing": 300}
    assert percent(figure) == "+10.0% [+5.0%, +15.0%]"
    assert "few" in percent(figure | {"count": 40}) and "few" in percent(figure | {"differing": 3})
