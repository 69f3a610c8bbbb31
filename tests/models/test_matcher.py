import numpy as np
import pytest
import torch

from slatewise.features.entities.batches import EntityBatches, pack_pairs
from slatewise.features.entities.statistics import Entities
from slatewise.features.lexicon import Texts
from slatewise.models.matcher import Matcher, MatcherConfig, _mean
from slatewise.scoring.release import runner
from slatewise.training.loop import Schedule, fit

COUNT, BUCKETS = 20, 4096
BARE = Entities([str(n) for n in range(COUNT)], [[]] * COUNT, [[]] * COUNT, [[]] * COUNT, [""] * COUNT)


def pairs(seed, count, planted):
    random = np.random.default_rng(seed)
    topics = random.integers(COUNT, size=count)
    queries = [f"{chr(97 + topic) * 4} filler{random.integers(50)}" for topic in topics]
    return queries, topics if planted else random.integers(COUNT, size=count)


def accuracy(encoder, planted):
    torch.manual_seed(0)
    model, collate = (Matcher(MatcherConfig(COUNT, BUCKETS, 16, encoder)), EntityBatches(BARE, BUCKETS, np.ones(COUNT)))
    train = [collate([pack_pairs(*pairs(seed, 64, planted), np.ones(64), BUCKETS)]) for seed in range(20)]
    fit(model, lambda _: train, None, Schedule(3, table_rate=0.1, averaged_steps=1))
    queries, wanted = pairs(99, 500, planted)
    entities = runner(model, model.embed_entities)(collate.entities(np.arange(COUNT)))
    return np.mean((runner(model)(Texts(queries).encoder_inputs(BUCKETS)) @ entities.T).argmax(1) == wanted)


@pytest.mark.parametrize("encoder", ["dnn", "ngram", "bilstm"])
def test_each_encoder_finds_a_planted_signal_and_none_where_there_is_none(encoder):
    assert accuracy(encoder, True) > 0.95
    assert accuracy(encoder, False) < 0.1


def test_a_step_touches_only_the_rows_that_it_used():
    size = 50_000
    entities = Entities(list(map(str, range(size))), [[]] * size, [[]] * size, [[]] * size, [""] * size)
    model, batch = (
        Matcher(MatcherConfig(size, BUCKETS, 8)),
        EntityBatches(entities, BUCKETS, np.ones(size))([pack_pairs(*pairs(0, 8, True), np.ones(8), BUCKETS)]),
    )
    before = model.ids.weight.detach().clone()
    fit(model, lambda _: [batch], None, Schedule(1))
    changed = (model.ids.weight != before).any(1).nonzero()[:, 0].tolist()
    assert changed and set(changed) <= set(batch["entities"].tolist())


def test_a_querys_vector_does_not_depend_on_its_batch():
    encode = runner(Matcher(MatcherConfig(COUNT, BUCKETS, 16, "bilstm")).eval())
    alone, together = (
        encode(Texts(queries).encoder_inputs(BUCKETS))[0]
        for queries in (["red shoe"], ["red shoe", "one two three four"])
    )
    np.testing.assert_allclose(alone, together, atol=1e-6)


def test_the_mean_of_a_bag_has_the_gradient_of_a_plain_mean():
    table = torch.randn(5, 3, dtype=torch.double, requires_grad=True)
    rows = torch.tensor([[1, 1, 4], [0, 0, 0], [4, 2, 0]])
    assert torch.autograd.gradcheck(lambda values: _mean(values, rows), table)
