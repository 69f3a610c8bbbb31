import json

import numpy as np
import pytest

from benchmarks.graded import GradedLog
from benchmarks.served import as_numbers
from tests.support import Site

LOG = GradedLog(9_000, days=4, seed=0)
SETTINGS = 'train.epochs = 2\n[[logs]]\nformat = "searches"\npath = "log.parquet"'


@pytest.fixture
def site(spark, tmp_path):
    LOG.rows().to_parquet(tmp_path / "log.parquet")
    return Site.of(tmp_path, SETTINGS)


def test_a_backtest_estimates_the_true_gain_beside_the_rivals_and_leaves_the_lake_alone(site, tmp_path):
    found = json.loads(site.ok("backtest", "--from", "2026-01-04T00:00:00Z", "--keep", tmp_path / "kept", "--json"))
    assert not site.lake.exists()
    later = LOG.rows()[6_750:].drop(columns="clicks")
    kept, asked = Site(site.config, tmp_path / "kept"), later.assign(request_id=later.index).to_dict("records")
    kept.ok("export", "scorer", "--out", tmp_path / "scorer")
    served, for_map = (
        as_numbers([row["doc_ids"] for row in kept.ask("rerank", asked, tmp_path, "--as-exported", *option)])
        for option in ((), ("--logged-clicks",))
    )
    engine = as_numbers(later.results.tolist())
    gain, figures = LOG.true_clicks(served) / LOG.true_clicks(engine) - 1, found["figures"]
    assert gain > 0.03 and figures["gain_clicks_scorer_low"] < gain < figures["gain_clicks_scorer_high"]
    assert {"click_rate", "corrected_click_rate", "own_clicks", "published"} < found["ranking"]["systems"].keys()
    assert np.mean(for_map == engine) > np.mean(served == engine) and LOG.true_clicks(for_map) < LOG.true_clicks(served)


@pytest.mark.parametrize(
    ("options", "cause"),
    [(("--from", "2031-01-01T00:00:00Z"), "Choose a --from within it"), (("--from", "soon"), "write a day such as")],
)
def test_a_start_outside_the_log_is_refused(site, options, cause):
    refused = site.run("backtest", *options)
    assert refused.code == 2 and cause in refused.err


def test_the_scratch_lake_is_never_a_folder_that_holds_something(site, tmp_path):
    assert "is not empty" in site.run("backtest", "--keep", tmp_path).err and (tmp_path / "log.parquet").exists()
