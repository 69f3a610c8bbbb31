"""Each network, traced on one small input, must give Torch's answers on others."""

import numpy as np
import pytest
import torch

from slatewise.exports.scorer import to_onnx
from slatewise.features.lexicon import Texts
from slatewise.features.ranking import batches
from slatewise.models.hrnn import PersonalRanker, RankerConfig
from slatewise.models.matcher import Matcher, MatcherConfig
from slatewise.scoring.release import runner
from slatewise.serving.scorer import onnx_network
from tests.features.test_featurizer import CATALOGUE, NAMES, random_log
from tests.models.test_seq2slate import FORMS, lists, scrambled
from tests.support import featurize, requests_of, search


@pytest.fixture
def agree(tmp_path):
    def agree(module, example, others, dynamic=2):
        (tmp_path / "it.onnx").write_bytes(to_onnx(module.eval(), example, dynamic))
        for inputs in others:
            np.testing.assert_allclose(onnx_network(tmp_path / "it.onnx")(inputs), runner(module)(inputs), atol=1e-4)

    return agree


def test_the_ranker_with_any_length_of_history_and_of_list(agree):
    def inputs(count, results):
        log = random_log(0, count)
        asked = search(log[-1]["time"] // 10**6 + 9 if log else 1, "red hat", [f"d{n}" for n in range(results)])
        return batches.inputs(featurize(log, requests_of([asked]), CATALOGUE), CATALOGUE)

    agree(PersonalRanker(RankerConfig(NAMES, 8, 1)), inputs(5, 3), [inputs(0, 2), inputs(1, 9), inputs(90, 50)])


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_each_form_of_the_slate_model(agree, form):
    agree(scrambled(**form), lists(0, 1), [lists(seed, seed) for seed in range(1, 5)], dynamic=1)


@pytest.mark.parametrize("encoder", ["dnn", "ngram", "bilstm"])
def test_each_query_encoder(agree, encoder):
    torch.manual_seed(0)
    example, *others = (Texts([query]).encoder_inputs(64) for query in ("two words", "", "one", "now some more words"))
    agree(Matcher(MatcherConfig(3, 64, 8, encoder)), example, others)
