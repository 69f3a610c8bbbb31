import numpy as np
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.ranking.spark import position_bias
from slatewise.simulator import formats
from slatewise.simulator.shop import Shop


def estimate(searches):
    return position_bias.estimate(searches, F.col("results"), activity.clicked_docs())


def test_the_estimate_is_within_a_tenth_of_the_planted_bias(spark):
    shop = Shop(120_000, without=frozenset({"near-copies"}))
    np.testing.assert_allclose(estimate(formats.searches(spark, shop)).propensity, shop.propensity, rtol=0.1)


def test_a_log_whose_order_never_varies_cannot_tell(spark):
    fixed = formats.searches(spark, Shop(2_000)).withColumn("query", F.concat_ws(" ", "results"))
    assert position_bias.clipped(estimate(fixed)) == (1.0,)
