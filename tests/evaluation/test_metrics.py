import ir_measures
import numpy as np
import pytest

from slatewise.evaluation import gate
from slatewise.evaluation.figures import resampled
from slatewise.evaluation.metrics import measure
from slatewise.evaluation.results import Evaluation
from slatewise.infra.arrays import Ragged
from slatewise.infra.plan import Plan


def test_the_metrics_agree_with_ir_measures():
    random = np.random.default_rng(0)
    labels = Ragged.of(
        [random.permutation([2, *random.choice([0, 0, 0, 1, 2, 3, 4], size)]) for size in random.integers(1, 30, 200)]
    )
    scores = random.permutation(len(labels.values)).astype(float)
    ours = measure(labels, labels.ranks(scores), labels.values, labels.place)
    qrels = [
        ir_measures.Qrel(str(q), str(d), int(max(label - 1, 0)))
        for q, d, label in zip(labels.owner, labels.place, labels.values, strict=True)
    ]
    run = [
        ir_measures.ScoredDoc(str(q), str(d), score)
        for q, d, score in zip(labels.owner, labels.place, scores, strict=True)
    ]
    names = {
        "map": ir_measures.AP,
        "mrr": ir_measures.RR,
        "p_at_1": ir_measures.P @ 1,
        "ndcg_at_10": ir_measures.nDCG @ 10,
    }
    theirs = ir_measures.calc_aggregate(names.values(), qrels, run)
    assert {name: ours[name].mean() for name in names} == pytest.approx(
        {name: theirs[metric] for name, metric in names.items()}
    )


def test_inverse_pairs_count_results_passed_above_and_fallen_behind_below():
    labels = Ragged.of([[0, 0, 2, 0, 0]])
    found = measure(labels, np.array([0, 3, 2, 1, 4]), labels.values, labels.place)
    assert [found[name][0] for name in ("better", "worse", "pairs", "mean_rank")] == [1, 1, 3, 3]


def test_an_interval_is_as_wide_as_the_number_of_users_makes_it():
    few, many = (
        resampled(np.resize([1.0, -1.0], users) * 1000 / users, np.full(users, 1000 / users)) for users in (10, 500)
    )
    assert few.count == many.count and few.high > 4 * many.high > 0


@pytest.mark.parametrize(
    ("high", "count", "refused"), [(-0.02, 500, True), (0.01, 500, False), (-0.02, 10, False), (np.nan, 500, True)]
)
def test_the_gate_refuses_only_a_loss_that_is_significant(high, count, refused):
    loss = {"value": -0.05, "low": -0.09, "high": high, "count": count, "groups": 400}
    for metrics in (
        {"ranking": {"against_engine": {"tables": loss}}},
        {"entities": {"against_live_release": loss}},
    ):
        assert bool(gate.objections(Evaluation.model_validate(metrics))) == refused


def test_the_gate_refuses_tables_with_repeated_keys_nulls_or_wild_numbers(spark):
    rows = spark.createDataFrame(
        [("a", [1.0], "r"), ("a", [float("nan")], "r"), (None, [1.0], "r")],
        "doc_id string, vector array<float>, release string",
    )
    found = gate.objections(Evaluation(tables={"document_vectors": gate.check_table("document_vectors", rows)}))
    assert [text.removeprefix("document_vectors has ") for text in found] == [
        "1 repeated keys",
        "1 rows with nulls",
        "1 rows with numbers that are not finite",
    ]


@pytest.mark.parametrize(
    ("change", "refused"),
    [({}, True), ({"per_user": 49}, True), ({"per_user": 10}, False), ({"min_users": 9}, True)],
)
def test_a_table_may_halve_only_as_far_as_the_settings_ask(change, refused):
    limits = {"min_users": 5, "per_user": 50, "shared": 100, "panel": 100}
    live, plan = (Plan.model_construct(limits=each, days={}) for each in (limits, limits | change))
    assert bool(gate.shrunk_tables({"personal slates": 125}, plan, {"personal slates": 1000}, live)) == refused


@pytest.mark.parametrize("differing", [4, 5, 8, 50])
def test_equally_good_models_are_told_apart_no_more_often_than_the_interval_says(differing):
    """However few of a hundred users see any difference between them."""
    random, ones = np.random.default_rng(0), np.ones(100)
    gains = (
        np.pad(random.choice([-1, 1], differing) * random.uniform(0.1, 0.2, differing), (0, 100 - differing))
        for _ in range(1000)
    )
    assert np.mean([resampled(each, ones).high < 0 for each in gains]) <= 0.03
