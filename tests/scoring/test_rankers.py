"""The contract that every ranker in the registry keeps. It needs no Spark: the release is made up."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch

from slatewise.features import artefacts
from slatewise.features.ranking import click_stats
from slatewise.features.ranking.featurizer import Featurizer, feature_names
from slatewise.features.ranking.history import History
from slatewise.features.ranking.sltb import Sltb
from slatewise.features.ranking.spark.request_batches import RequestBatch
from slatewise.infra.errors import BadInput
from slatewise.infra.store import Place
from slatewise.models import files, trees
from slatewise.models.hrnn import PersonalRanker, RankerConfig
from slatewise.models.seq2slate import Seq2Slate, SlateConfig
from slatewise.scoring import release as stored
from slatewise.scoring.candidates import Candidates
from slatewise.scoring.rankers import RANKERS, PaperNetwork, TreeBaseline
from slatewise.serving.ranking import RankingChoices
from tests.features.test_featurizer import CATALOGUE, TITLES, before, random_log
from tests.support import counted, describe_documents, requests_of, search, slatewise

LOG = random_log(5, 120)
NOW = LOG[80]["time"]
ASKED = [
    search(0, query, results) | {"time": NOW}
    for query, results in (
        ("red shoe", ["d0", "d5", "d0", "never seen", "d3"]),
        ("", [f"d{n}" for n in range(300)]),
        ("unheard of", ["d1", "d2"]),
        ("hat", ["d1"]),
    )
]
every_ranker = pytest.mark.parametrize("ranker", RANKERS.values(), ids=RANKERS)


def random_trees(width):
    random = np.random.default_rng(0)
    lists = trees.Lists(random.random((500, width)), random.integers(2, size=500), np.full(50, 10))
    return trees.lambda_mart(lists, None, [0, 1], 0, rounds=20).model_to_string().encode()


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder, names = Place(str(tmp_path_factory.mktemp("release"))), feature_names(CATALOGUE)
    topics = np.random.default_rng(0).random((len(CATALOGUE.vectors), 4)).astype(np.float32)
    wide, blend = feature_names(CATALOGUE, Sltb(topics)), {"network": 1, "trees": 0.5, "corrected_click_rate": 0.2}
    (folder / artefacts.SPACE).write_arrays(CATALOGUE.space.dump())
    (folder / artefacts.CATALOGUE).write_arrays(describe_documents(CATALOGUE.space, TITLES))
    (folder / stored.RANKING_CHOICES).write_json(RankingChoices(names, "personal", blend, slate_head=4).dump())
    (folder / stored.TOPICS).write_arrays({"topics": topics})
    (folder / stored.WIDE_FEATURES).write_json(wide)
    torch.manual_seed(0)
    (folder / "ranker.safetensors").write(files.save(PersonalRanker(RankerConfig(names, 8, 1))))
    (folder / "slate.safetensors").write(files.save(Seq2Slate(SlateConfig(3, items=8, from_encoder_state=True))))
    (folder / "trees.txt").write(random_trees(len(names)))
    for ranker in RANKERS.values():
        if isinstance(ranker, TreeBaseline):
            (folder / ranker.file).write(random_trees(len(ranker.columns(wide))))
        elif isinstance(ranker, PaperNetwork):
            (folder / ranker.file).write(files.save(PersonalRanker(RankerConfig(names, 8, 1, ranker.name))))
    return folder


def ranked(ranker, folder, asked=ASKED, log=LOG):
    history, requests = History.of(log), requests_of(asked)
    key, request = click_stats.lookups(requests)
    totals = counted(click_stats.events(history), key, requests.cutoff[request])
    rows = pa.table({"results": [each["results"] for each in asked]})
    candidates = Candidates(stored.Model.at(folder)(), RequestBatch(history, requests, totals, rows, None, None, {}))
    return pa.table(candidates.ordered(ranker(candidates))).to_pylist()


def same(ours, theirs):
    """Each document has the same score, to the precision of the features."""
    by_document = ([sorted(zip(row["doc_ids"], row["scores"], strict=True)) for row in rows] for rows in (ours, theirs))
    first, second = ([score for row in rows for _, score in row] for rows in by_document)
    return first == pytest.approx(second, abs=5e-3)


@every_ranker
def test_a_ranker_permutes_its_input_with_finite_falling_scores(ranker, release):
    for asked, answer in zip(ASKED, ranked(ranker, release), strict=True):
        assert sorted(answer["doc_ids"]) == sorted(asked["results"])
        assert np.isfinite(answer["scores"]).all() and (np.diff(answer["scores"]) < 0).all()


@every_ranker
def test_a_ranker_sees_nothing_from_the_requests_time_on(ranker, release):
    assert same(ranked(ranker, release), ranked(ranker, release, log=before(LOG, NOW)))


@every_ranker
def test_a_list_is_ranked_alike_whatever_else_is_in_its_batch(ranker, release):
    assert same(ranked(ranker, release)[:1], ranked(ranker, release, ASKED[:1]))


@every_ranker
def test_a_ranker_serves_a_user_with_no_history(ranker, release):
    assert len(ranked(ranker, release, log=[search(1)])[0]["doc_ids"]) == 5


@every_ranker
def test_a_release_ranks_alike_when_it_is_loaded_from_a_copy(ranker, release, tmp_path):
    assert ranked(ranker, release) == ranked(ranker, Place(str(shutil.copytree(release.url, tmp_path / "copy"))))


@every_ranker
def test_a_release_ranks_alike_after_features_are_added_and_reordered(ranker, release, monkeypatch):
    expected, columns = ranked(ranker, release), Featurizer.columns

    def changed(self, context, totals):
        return {"new": context.docs.place} | dict(reversed(columns(self, context, totals).items()))

    monkeypatch.setattr(Featurizer, "columns", changed)
    assert ranked(ranker, release) == expected


def test_a_feature_that_a_release_needs_and_the_code_lacks_is_named(release, monkeypatch):
    columns = Featurizer.columns
    monkeypatch.setattr(Featurizer, "columns", lambda *given: dict(list(columns(*given).items())[1:]))
    with pytest.raises(BadInput, match="lacks: shuffled"):
        ranked(RANKERS["slate"], release)


def test_the_command_line_offers_every_ranker():
    assert all(name in slatewise("rerank", "--help").out for name in RANKERS)
