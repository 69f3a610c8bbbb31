import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from slatewise.features.ranking import batches
from slatewise.features.ranking.attribute_features import CONTEXT
from slatewise.features.ranking.attributes import Attribute, AttributeSpace
from slatewise.features.ranking.featurizer import feature_names
from slatewise.features.ranking.requests import Requests
from slatewise.models import files, losses, recurrent
from slatewise.models.base import tensors
from slatewise.models.hrnn import PersonalRanker, RankerConfig
from slatewise.training.loop import Schedule, fit
from tests.support import catalogue_of, featurize, requests_of, search

TOPICS = ["jazz", "golf", "cats", "cars"]
CATALOGUE = catalogue_of({f"{topic}{n}": topic for topic in TOPICS for n in range(500)})


def users(seed, count, with_taste):
    """Each list has one unseen document of each topic; a user with a taste always clicks the same topic."""
    random, described = np.random.default_rng(seed), []
    for taste in random.choice(TOPICS, count):
        log, labels = [], []
        for n, number in enumerate(random.permutation(500)[:8]):
            results = [f"{topic}{number}" for topic in random.permutation(TOPICS)]
            clicked = f"{taste if with_taste else random.choice(TOPICS)}{number}"
            log.append(search(5000 * (n + 1), "", results, [clicked]))
            labels.append([doc == clicked for doc in results])
        described.append(
            featurize(log, requests_of(log[1:]), CATALOGUE) | {"labels": np.ravel(labels[1:]).astype(np.int8)}
        )
    inputs = batches.inputs(batches.join(described), CATALOGUE)
    gains = inputs.pop("labels").astype(np.float32)
    return inputs | {"gains": gains, "log_examination": 0 * gains}


def trained(variant, with_taste):
    torch.manual_seed(0)
    model, train = (
        PersonalRanker(RankerConfig(feature_names(CATALOGUE), 8, 1, variant)),
        [users(seed, 8, with_taste) for seed in range(8)],
    )
    model.standardise.calibrate(torch.from_numpy(train[0]["features"]).flatten(0, 1))
    fit(model, lambda _: train, None, Schedule(12, rate=0.01, averaged_steps=5, patience=12))
    return model


def precision(model, inputs):
    batch = tensors(inputs, torch.device("cpu"))
    return batch["gains"].gather(1, model(batch).argmax(1, keepdim=True)).mean().item()


@pytest.mark.parametrize("variant", ["hrnn_long", "hrnn_qa", "personal"])
def test_a_planted_taste_is_found(variant):
    assert precision(trained(variant, True), users(99, 60, True)) > 0.9


@pytest.mark.parametrize("variant", ["hrnn_qa", "personal"])
def test_no_taste_is_found_where_none_is_planted(variant):
    assert precision(trained(variant, False), users(99, 60, False)) < 0.33


@pytest.mark.parametrize("planted", [True, False])
def test_what_a_context_prefers_is_found_where_it_is_planted(planted):
    space = replace(CATALOGUE.space, attributes=AttributeSpace(context={"device": Attribute(values=TOPICS)}))
    catalogue, random = copy.copy(CATALOGUE), np.random.default_rng(0)
    catalogue.space = space

    def strangers(count):
        devices, results = (
            random.choice(TOPICS, count),
            [[f"{t}0" for t in random.permutation(TOPICS)] for _ in range(count)],
        )
        context = {"attributes": [[("device", None, device)] for device in devices]}
        requests = Requests.of([""] * count, results, np.zeros(count, int), columns=context)
        wanted = devices if planted else random.choice(TOPICS, count)
        gains = (np.array(results) == np.char.add(wanted, "0")[:, None]).astype(np.float32)
        inputs = batches.inputs(featurize([search(1)], requests, catalogue), catalogue)
        return inputs | {"gains": gains, "log_examination": 0 * gains}

    names, train = feature_names(catalogue), [strangers(64) for _ in range(8)]
    model = PersonalRanker(RankerConfig(names, 8, 1, context=[name for name in names if name.startswith(CONTEXT)]))
    model.standardise.calibrate(torch.from_numpy(train[0]["features"]).flatten(0, 1))
    fit(model, lambda _: train, None, Schedule(6, rate=0.01, averaged_steps=5, patience=6))
    assert precision(model, strangers(400)) == pytest.approx(1 if planted else 0.25, abs=0.08)


def test_a_saved_model_gives_the_same_scores():
    model, batch = trained("personal", True), tensors(users(5, 3, True), torch.device("cpu"))
    torch.testing.assert_close(files.load(files.save(model))(batch), model(batch), atol=1e-4, rtol=1e-5)


def test_the_packed_recurrence_has_the_values_and_gradients_of_torchs_gru():
    gru, items = torch.nn.GRU(3, 4).double(), torch.randn(7, 3, dtype=torch.double, requires_grad=True)
    weights, inputs = torch.randn(6, 4, dtype=torch.double), [items, *gru.parameters()]
    ours = recurrent.run(gru, items, torch.tensor([[1, 2, 3], [4, 5, 0], [6, 0, 0]]))[1:]
    theirs = torch.cat([gru(items[a:b])[0] for a, b in ((1, 4), (4, 6), (6, 7))])
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad((states * weights).sum(), inputs) for states in (ours, theirs)))


def test_lambda_rank_weighs_each_pair_by_what_its_swap_does_to_average_precision():
    scores, gains = torch.tensor([[5.0, 4, 3, 2, 1]]), torch.tensor([[0.0, 1, 0, 1, 0]])
    expected = 0
    for good in (1, 3):
        for other in (0, 2, 4):
            swapped = gains.clone()
            swapped[0, [good, other]] = gains[0, [other, good]]
            change = 2 * (losses.average_precision(swapped) - losses.average_precision(gains)).abs()
            expected += change * torch.nn.functional.softplus(scores[0, other] - scores[0, good])
    torch.testing.assert_close(losses.lambda_rank(scores, gains, gains >= 0), expected)
