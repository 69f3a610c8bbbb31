"""`rerank` with trained rankers. `tests/scoring/test_rankers.py` holds every ranker to its contract."""

import gc
import weakref

import numpy as np
import pytest

from benchmarks.quality import request_of
from slatewise.infra.store import Place
from slatewise.scoring.rankers import COMPARED, NIGHTLY
from slatewise.scoring.release import LoadedRelease, Model

NOW = "2026-06-29T12:00:00Z"
ODD = [
    {"user_id": "shopper-1", "query": "bass", "results": ["d0", "d185", "d0", "never seen", "d3"]},
    {"user_id": "newcomer", "query": "bass", "results": ["d0", "d185"]},
    {"user_id": None, "query": None, "results": ["d0", "d185", "d9"]},
    {"user_id": "shopper-2", "query": "", "results": [f"d{n}" for n in range(1000)]},
    {"user_id": "shopper-2", "query": "net", "results": ["d1"]},
    {"user_id": "shopper-2", "query": "net", "results": []},
]
REQUESTS = [row | {"request_id": str(at), "time": NOW} for at, row in enumerate(ODD)]


@pytest.fixture(scope="module")
def compared(first_night, tmp_path_factory):
    site = first_night.copy(tmp_path_factory.mktemp("compared") / "lake")
    assert (
        "evaluate --compare" in site.run("rerank", "--input", "x.jsonl", "--output", "y.jsonl", "--ranker", "sltb").err
    )
    site.ok("evaluate", "--compare", "--set", "train.epochs=1")
    return site


@pytest.fixture(scope="module")
def knowing_more(compared):
    site = compared.copy(compared.lake.with_name("more"))
    site.ok("ingest")
    return site


def test_compare_judges_every_ranker_and_encoder(compared):
    metrics = compared.metrics()
    assert all(metrics["ranking"]["systems"][name]["gain"] for name in (*NIGHTLY, *COMPARED, "dot", "published"))
    assert {"encoder: dnn", "encoder: ngram", "encoder: bilstm", "bm25"} <= metrics["entities"]["systems"].keys()


@pytest.mark.parametrize("ranker", ["logged", "sltb_ptm", pytest.param("hrnn_qa", marks=pytest.mark.slow), "slate"])
def test_a_ranker_permutes_its_input_with_falling_scores_and_sees_nothing_later(
    compared, knowing_more, tmp_path, ranker
):
    found = compared.ask("rerank", REQUESTS, tmp_path, "--ranker", ranker)
    for request, answer in zip(REQUESTS, found, strict=True):
        assert (answer["request_id"], sorted(answer["doc_ids"])) == (request["request_id"], sorted(request["results"]))
        assert len(answer["scores"]) == len(request["results"]) and (np.diff(answer["scores"]) < 0).all()
    (later,) = knowing_more.ask("rerank", REQUESTS[:1], tmp_path, "--ranker", ranker)
    assert later["doc_ids"] == found[0]["doc_ids"] and later["scores"] == pytest.approx(found[0]["scores"], abs=1e-3)


def test_with_histories_swapped_the_personal_gain_vanishes(knowing_more, tmp_path):
    clicked = {row["search_id"]: row["doc_id"] for row in knowing_more.rows("clean/clicks") if row["doc_id"]}
    later = [
        row for row in knowing_more.rows("clean/searches") if row["time"].day == 30 and row["search_id"] in clicked
    ]
    later = [row for row in later if not row["sort"] and clicked[row["search_id"]] not in (row["pinned"] or ())]
    users = {
        "own": [row["user_id"] for row in later],
        "swapped": [row["user_id"] for row in later[::-1]],
        "nobody": [None] * len(later),
    }
    requests = [
        request_of(row) | {"request_id": row["search_id"], "user_id": user}
        for each in users.values()
        for row, user in zip(later, each, strict=True)
    ]
    found = knowing_more.ask("rerank", requests, tmp_path, "--ranker", "personal", "--logged-clicks")
    own, swapped, nobody = np.reshape(
        [1 / (1 + row["doc_ids"].index(clicked[row["request_id"]])) for row in found], (3, -1)
    ).mean(axis=1)
    assert own > nobody + 0.02 and swapped < nobody + 0.005


def test_loaded_models_are_freed_without_the_garbage_collector(first_night):
    """Workers hide them from it, so a cycle would hold every release for good."""
    (folder,) = (first_night.lake / "models").iterdir()
    loaded = LoadedRelease(Model.at(Place(str(folder))))
    assert loaded.ranking.networks("ranker") and loaded.panels(["bass"], 3)
    held = [weakref.ref(part) for part in (loaded, loaded.module("ranker"), loaded.panels.recall)]
    gc.disable()
    try:
        del loaded
        assert [part() for part in held] == [None] * 3
    finally:
        gc.enable()
