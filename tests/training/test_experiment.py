import json

import numpy as np
import pytest

from slatewise.training.experiment import benchmark
from slatewise.training.experiment.lists import Shown
from tests.support import slatewise


@pytest.mark.parametrize(
    ("kind", "clicks"), [("plain", [1, 1, 0, 1]), ("diverse", [1, 0, 0, 1]), ("similar", [1, 1, 1, 1])]
)
def test_clicks_follow_the_papers_three_users(kind, clicks):
    first_three_alike = np.array([[0, 0.5, 0.5, 2]] * 3 + [[2, 2, 2, 0]])
    assert (
        Shown(None, np.zeros(4), np.array([1, 1, 0, 1], bool), first_three_alike, np.zeros(4)).clicks(kind).tolist()
        == clicks
    )


def test_the_benchmark_runs_on_sparse_files_with_comments(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "LEAST_TRAIN", 300)
    monkeypatch.setattr(benchmark, "LEAST_VALIDATION", 100)
    random, files = np.random.default_rng(0), []
    for name in ("train", "valid", "test"):
        lines = [
            f"{int(5 * (x := random.random()))} qid:{q} 1:{x} {random.integers(2, 6)}:{random.random()} # doc"
            for q in range(40)
            for _ in range(1 + q % 25)
        ]
        (tmp_path / name).write_text("\n".join(lines))
        files += [f"--{name}", tmp_path / name]
    done = slatewise(
        "experiment",
        "seq2slate",
        *files,
        "--clicks",
        "diverse",
        "--variant",
        "seq2slate",
        "--variant",
        "shuffled",
        "--seeds",
        1,
        "--json",
    )
    found = json.loads(done.out)["clicks"]["diverse"]
    assert list(found) == [
        "base LambdaMART",
        "MMR",
        "LambdaMART, sees above",
        "told the grades and click model",
        "seq2slate",
        "shuffled",
    ]
    assert found["seq2slate"]["ndcg_at_10"] > found["shuffled"]["ndcg_at_10"]
    assert "grade 9" in slatewise("experiment", "seq2slate", *files, "--grade", 9).err
