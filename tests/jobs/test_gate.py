"""Bad nights, through `nightly`."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
import torch

from slatewise.infra.store import Place
from slatewise.models import files
from slatewise.training import trainer
from tests.jobs.test_releases import served
from tests.support import day, write_lines


def night(site, name, rows, *options):
    write_lines(site.config.parent / f"log/{name}.jsonl", rows)
    return site.run("nightly", *options)


def test_a_search_just_past_midnight_does_not_date_the_release(site):
    assert site.status()["live"].startswith("2026-03-02") and site.run("nightly").code == 0
    assert len(site.status()["releases"]) == 1


@pytest.mark.slow
def test_a_day_of_three_searches_is_refused(site):
    live, refused = served(site), night(site, 3, day(3, 3, clicked=lambda n: ""))
    assert (refused.code, served(site)) == (3, live) and "far fewer than usual" in refused.err


@pytest.mark.slow
def test_a_candidate_with_no_figure_is_refused(site):
    refused = night(site, 3, day(3, clicked=lambda n: "d" * (n < 300)))
    assert refused.code == 3 and "no ranking figure to judge it by" in refused.err


@pytest.mark.slow
def test_forgetting_does_not_turn_off_the_check_on_halving(site):
    site.ok("ingest")  # the files have moved with the site
    site.ok("forget", "nobody")
    for number in (1, 2):
        write_lines(site.config.parent / f"log/{number}.jsonl", day(number, users=15))
    refused = night(site, 3, day(3, users=15), "--set", "logs.0.allow_shrink=true", "--set", "vectors.dim=16")
    assert refused.code == 3 and "user_profiles has shrunk from 120 to 15" in refused.err
    assert "personal slates has shrunk" in refused.err


@pytest.mark.slow
def test_rows_that_arrive_late_are_learned_from_that_night(site):
    write_lines(site.config.parent / "log/late.jsonl", day(1, 150, query="late"))
    assert night(site, 3, day(3)).code == 0
    metrics = site.metrics()
    assert metrics["warm_from"] and metrics["notes"]["late rows"].endswith(": 2026-03-01.")
    assert 550 + 200 < metrics["training"]["ranker"]["curve"][0]["examples"] < 550 + 400 + 200


@pytest.mark.slow
def test_a_new_catalogue_does_not_make_dead_logs_look_fresh(site):
    write_lines(site.config.parent / "documents.jsonl", [{"doc_id": doc, "title": doc} for doc in "abcd"])
    site.ok("nightly", "--set", f"documents.path={site.config.parent}/documents.jsonl")
    found, since = site.status(), datetime.now(UTC) - datetime(2026, 3, 3, tzinfo=UTC)
    assert len(found["releases"]) == 2 and found["age_hours"] == pytest.approx(since.total_seconds() / 3600, abs=0.1)


@pytest.mark.parametrize("new_day", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_model_that_is_worse_than_the_live_release_is_refused(site, new_day):
    """It is given too few searches for the neural ranker, and so is no worse than the engine, but worse than it was."""
    options = ("--set", "train.max_searches=150", "--set", "train.full_every_days=1")
    live, refused = served(site), night(site, 3, day(3) * new_day, *options)
    assert (refused.code, served(site)) == (3, live) and "fewer clicks than the live release" in refused.err
    assert "than the engine's order" not in refused.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "spoil", "objection"),
    [
        ("ranker", torch.neg, "last step of training lowered"),
        ("matcher", lambda weights: weights.flip(0), "last step of training lowered the matcher's MRR"),
    ],
    ids=["ranker", "matcher"],
)
def test_a_last_step_that_goes_wrong_is_caught(first_night, tmp_path, monkeypatch, network, spoil, objection):
    fit = trainer.fit

    def going_wrong(model, *arguments):
        progress = fit(model, *arguments)
        if arguments[-1] == f"{network}, last step":
            for weights in model.parameters():
                weights.data = spoil(weights.data)
        return progress

    monkeypatch.setattr(trainer, "fit", going_wrong)
    site = first_night.copy(tmp_path / "lake")
    refused = site.run("nightly")
    assert (refused.code, served(site)) == (3, served(first_night)) and objection in refused.err


@pytest.mark.slow
def test_shipped_weights_that_are_not_finite_are_refused(site):
    write_lines(site.config.parent / "log/3.jsonl", day(3))
    for job in ("ingest", "featurize", "train", "score"):
        site.ok(job)
    (file,) = site.lake.glob("models/2026-03-03-*/ranker.safetensors")
    ranker = files.load(file.read_bytes())
    next(ranker.parameters()).data.fill_(np.nan)
    Place(str(file)).write(files.save(ranker))
    site.ok("evaluate")
    assert "the ranker has weights that are not finite" in site.run("publish").err


@pytest.mark.slow
def test_after_a_warm_night_the_rivals_learn_from_the_whole_log(site):
    assert night(site, 3, day(3)).code == 0
    site.ok("evaluate", "--compare")
    training = json.loads(next(site.lake.glob("reports/2026-03-03-*/metrics.json")).read_text())["training"]
    assert training["ranker"]["curve"][0]["examples"] < 400 and training["compare/hrnn"]["curve"][0]["examples"] > 1000
