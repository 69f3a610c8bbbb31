import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from benchmarks.graded import GradedLog
from slatewise.features.ranking.spark import position_bias
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.plan import PositionBias
from slatewise.simulator import formats
from slatewise.simulator.shop import Shop
from tests.support import example

swap = example("swaps")["swap"]
PLANTED = np.arange(1.0, 7) ** -0.7
APPEAL = dict(zip("abcdef", (0.6, 0.5, 0.35, 0.3, 0.2, 0.1), strict=True))
BLANK = {"engine_results": "array<string>", "variant": "string", "swap_seed": "long", "shuffled": "boolean"}
BLANK |= {"market": "string", "sort": "string", "pinned": "array<string>"}


def estimate(searches, earlier=None):
    blank = {name: F.lit(None).cast(kind) for name, kind in BLANK.items() if name not in searches.columns}
    return position_bias.of_results(
        searches.withColumns(blank | {"first_position": F.lit(1)}), "control", Catalogue.blank, earlier
    )


def log(spark, order, count=20_000):
    """The engine puts the best first, so clicks fall faster than position alone makes them. `order` changes a list."""
    random, rows = np.random.default_rng(0), []
    for _ in range(count):
        results, seed, shuffled = order(list(APPEAL), random)
        clicked = random.random(6) < PLANTED * [APPEAL[doc] for doc in results]
        rows.append(("q", results, [(doc,) for doc in np.array(results)[clicked].tolist()], seed, shuffled))
    columns = "query string, results array<string>, clicks array<struct<doc_id: string>>, swap_seed long"
    return spark.createDataFrame(rows, f"{columns}, shuffled boolean")


def shuffling(results, random):
    return (random.permutation(results).tolist(), None, True) if random.random() < 0.3 else (results, None, False)


def swapping(results, random):
    return swap(results, seed := int(random.integers(2**31))), seed, None


def test_the_estimate_is_within_a_tenth_of_the_planted_bias(spark):
    shop = Shop(120_000, without=frozenset({"near-copies"}))
    found = estimate(formats.searches(spark, shop))
    np.testing.assert_allclose(found.propensity[:10], shop.propensity, rtol=0.1)
    assert found.source == "natural"


@pytest.mark.parametrize("order", [shuffling, swapping])
def test_lists_in_a_random_order_measure_it_where_the_engine_never_varies(spark, order):
    found = estimate(log(spark, order))
    np.testing.assert_allclose(found.propensity[:5], PLANTED[:5], rtol=0.1)
    assert found.source == "randomised"


def test_a_first_result_that_never_moves_leaves_the_other_positions_measured(spark):
    found = estimate(log(spark, lambda results, random: (["a", *random.permutation(results[1:]).tolist()], None, None)))
    np.testing.assert_allclose(np.divide(found.propensity[1:6], found.propensity[1]), PLANTED[1:] / PLANTED[1], 0.1)


def test_a_log_whose_order_never_varies_says_that_it_assumes_and_keeps_what_was_once_measured(spark):
    fixed = log(spark, lambda results, _: (results, None, None), 2_000)
    found, earlier = estimate(fixed), PositionBias(propensity=[1, 0.5], evidence=900, source="natural")
    assert found.source == "assumed" and 1 > found.propensity[1] > found.propensity[5]
    assert estimate(fixed, earlier) == earlier


@pytest.mark.parametrize("length", [1, 3, 8])
def test_a_swap_is_undone_from_its_seed(length):
    for seed in range(60):
        assert position_bias.before_swap(np.arange(length), seed, length).tolist() == swap(range(length), seed)


@pytest.mark.parametrize("cascade", [True, False])
def test_a_click_displaces_later_ones_only_where_people_stop_after_it(spark, cascade):
    rows = GradedLog(20_000, days=1, seed=0, cascade=cascade).rows()
    clicks = F.transform("clicks", lambda doc: F.struct(doc.alias("doc_id")))
    searches = spark.createDataFrame(pa.Table.from_pandas(rows)).withColumn("clicks", clicks)
    displaced = estimate(searches).displaced or [0]
    assert displaced[0] == pytest.approx(0.25 * cascade, abs=0.06) and displaced[-1] == 0
    assert not estimate(searches.where("size(clicks) > 0")).displaced


def test_sorted_lists_and_pinned_results_are_no_evidence(spark):
    varied = log(spark, lambda results, random: (random.permutation(results).tolist(), None, None), 1_000)
    assert estimate(varied).source == "natural"
    assert not estimate(varied.withColumn("sort", F.lit("price"))).evidence
    assert not estimate(varied.withColumn("pinned", F.col("results"))).evidence


def test_lists_of_many_lengths_with_one_click_each_show_no_bias_where_there_is_none(spark):
    random = np.random.default_rng(0)
    lists = [[f"d{n}" for n in random.permutation(40)[:length]] for length in random.integers(2, 40, 5_000)]
    rows = [("", results, [(str(random.choice(results)),)]) for results in lists]
    searches = spark.createDataFrame(rows, "query string, results array<string>, clicks array<struct<doc_id: string>>")
    assert estimate(searches).propensity[19] > 0.8
