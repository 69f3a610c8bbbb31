import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
import pytest

import slatewise
from tests.support import day, write_lines

EXAMPLE = Path(__file__).parents[2] / "examples/in_your_own_job.py"
ASKED = [
    {
        "request_id": str(n),
        "user_id": f"shopper-{n}",
        "time": datetime(2026, 7, 1, tzinfo=UTC),
        "query": query,
        "results": results,
    }
    for n, (query, results) in enumerate(
        [("Bass", ["d0", "d185", "d9", "d190"]), ("net", ["d1"]), ("kettle", ["d4", "d2"])]
    )
]


def opened(site, spark=None):
    return slatewise.open(site.config, spark, {"lake": site.lake})


def test_importing_the_package_loads_nothing_heavy():
    code = (
        "import sys, slatewise; print({'numpy', 'pyspark', 'pydantic'} & set(sys.modules), slatewise.Release.__name__)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set() Release\n"


def test_dataframes_get_the_answers_of_the_commands(shop, spark, tmp_path):
    project, requests = opened(shop, spark), spark.createDataFrame(ASKED).cache()
    for name, key in (("rerank", "request_id"), ("recommend", "query")):
        expected, answer = shop.ask(name, ASKED, tmp_path), getattr(project, name)
        assert answer(pd.DataFrame(ASKED)).to_dict("records") == expected
        found = answer(requests)
        assert found.sparkSession is spark and requests.is_cached and requests.storageLevel.useMemory
        assert {row[key]: row.asDict() for row in found.collect()} == {row[key]: row for row in expected}
        assert answer(requests.limit(0)).count() == 0


def test_a_dataframe_that_cannot_be_used_is_refused_by_its_cause(shop, spark):
    project = opened(shop, spark)
    with pytest.raises(slatewise.BadInput, match="no column 'results'"):
        project.rerank(spark.createDataFrame(ASKED).drop("results"))
    with pytest.raises(slatewise.BadInput, match="time is not ISO 8601"):
        project.rerank(pd.DataFrame(ASKED).assign(time="soon"))
    with pytest.raises(slatewise.BadInput, match="did you mean 'personal'"):
        project.rerank(pd.DataFrame(ASKED), ranker="persona")


@pytest.mark.slow
def test_a_refused_night_raises_with_its_reason(site, spark):
    project = opened(site, spark)
    live = project.nightly(date(2026, 3, 2))
    write_lines(site.config.parent / "log/3.jsonl", day(3))
    assert (live.status, project.rollback(live.release).held) == ("live", True)
    with pytest.raises(slatewise.Refused, match="is held") as refused:
        project.nightly()
    assert (
        project.metrics(refused.value.release)["status"] == "rejected" and project.metrics()["release"] == live.release
    )


@pytest.mark.slow
def test_the_example_runs_a_night_in_a_plain_session_of_its_own(first_night, shop, tmp_path):
    site = first_night.copy(tmp_path / "lake")
    settings = site.config.read_text().replace('path = "', f'path = "{site.config.parent}/')
    (tmp_path / "slatewise.toml").write_text(settings)
    command = [sys.executable, EXAMPLE, "slatewise.toml", "shopper-1", "fishing reel", "d0", "d1", "d2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    said = {line.split(":")[0]: line.split()[1:] for line in done.stdout.splitlines()}
    assert said["live"] == [shop.status()["live"]] == [site.status()["live"]]
    assert sorted(said["order"]) == ["d0", "d1", "d2"] and said["entities"][0] == "fishing-reel"
