"""People go round one of eight cycles of ten items. With no signal planted, they choose at random."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from slatewise.exports.scorer import to_onnx
from slatewise.features.ranking import item_graph
from slatewise.features.ranking.history import History
from slatewise.features.ranking.interactions import LATEST, Interactions
from slatewise.features.ranking.item_batches import ItemBatches, is_target
from slatewise.features.ranking.item_graph import ItemGraph
from slatewise.features.ranking.items import TEMPERATURE
from slatewise.features.ranking.requests import HistoryIndex, RequestContext
from slatewise.features.ranking.spark.sequence_rows import windows
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.features.ranking.views import Views
from slatewise.infra.arrays import IdMap, Ragged, stacked
from slatewise.infra.clock import SECOND
from slatewise.infra.store import unpack
from slatewise.infra.text import keys_of
from slatewise.models.next_item import NextItem, NextItemConfig
from slatewise.scoring.release import runner
from slatewise.serving.scorer import onnx_network
from slatewise.training.loop import Schedule, fit
from slatewise.training.sequence import items_of
from tests.support import requests_of, search

KEYS = keys_of(f"d{n}" for n in range(80))
every_encoder = pytest.mark.parametrize("encoder", ["gru", "transformer"])


def people(seed, count, planted):
    random = np.random.default_rng(seed)
    cycles = 10 * random.integers(8, size=(count, 1)) + (random.integers(10, size=(count, 1)) + np.arange(6)) % 10
    return cycles if planted else random.integers(80, size=(count, 6))


def window(items):
    return Ragged.of(KEYS[items].tolist()).dump("docs") | {"read": np.ones(len(items), np.int32)}


def trained(encoder, planted):
    torch.manual_seed(0)
    model = NextItem(NextItemConfig(81, LATEST, TEMPERATURE, 16, encoder))
    model.pieces.weight.data[1:].normal_(std=0.02)
    inputs = ItemBatches(Catalogue.blank(), IdMap(KEYS), KEYS, np.full(80, 10))
    batches = [inputs([window(people(seed, 32, planted))]) for seed in range(20)]
    fit(model, lambda _: batches, None, Schedule(4, rate=3e-3, table_rate=0.1, averaged_steps=5))
    return model, items_of(model, inputs, ItemGraph.empty())


def asking(histories, candidates=KEYS):
    interactions = Ragged.of([KEYS[each].tolist() for each in histories]).padded(LATEST)
    docs = Ragged.of([candidates.tolist()] * len(histories))
    return docs.dump("docs") | {"keys": docs.values, "interactions": interactions}


@every_encoder
@pytest.mark.parametrize("planted", [True, False])
def test_what_comes_next_is_found_where_it_is_planted_and_not_elsewhere(encoder, planted):
    (model, items), held_out = trained(encoder, planted), people(99, 300, planted)
    scores = items.affinity(asking(held_out[:, :-1]), runner(model)).reshape(300, 80)
    in_top_eighth = np.mean((scores > scores[np.arange(300), held_out[:, -1], None]).sum(1) < 10)
    assert in_top_eighth > 0.9 if planted else in_top_eighth < 0.2


@every_encoder
def test_a_users_scores_are_the_same_alone_in_a_batch_and_in_onnx(encoder):
    model, items = trained(encoder, True)
    histories, example = (
        [[3], [], list(range(32)), [3], [11, 12]],
        {"steps": np.ones((2, 3, 16)), "lengths": np.array([3, 2])},
    )
    together = items.affinity(asking(histories), runner(model)).reshape(5, 80)
    exported = onnx_network(to_onnx(model, example))
    np.testing.assert_allclose([items.affinity(asking([each]), exported) for each in histories], together, atol=1e-4)
    assert not together[1].any() and together[0].any()


def test_an_unknown_document_gets_the_mean_of_its_list():
    model, items = trained("gru", True)
    first, second, unknown = items.affinity(asking([[1, 2]], np.array([KEYS[3], KEYS[50], 7])), runner(model))
    assert first > second and unknown == pytest.approx((first + second) / 2, abs=1e-5)


def edges_of(*histories):
    items = Ragged.of(histories)
    return item_graph.edges(items, items.place > 0, 6)


def test_one_hop_and_two_are_told_apart():
    graph = ItemGraph.empty().adding([edges_of([1, 2], [2, 3], [4, 5])], 6)
    one, two = graph.hops(np.array([[1, -1], [-1, -1]]), Ragged.of([[2, 3, 4, 0], [2]])) > 0
    assert one.tolist() == [True, False, False, False, False] and two.tolist() == [False, True, False, False, False]


def test_a_graph_that_grows_by_nights_equals_one_counted_at_once():
    nights = [edges_of([1, 2, 3], [2, 3]), edges_of([3, 1, 5], [0, 4])]
    whole, grown = ItemGraph.empty().adding(nights, 6), ItemGraph.empty().adding(nights[:1], 6).adding(nights[1:], 6)
    asked = np.array([[1, 2]]), Ragged.of([range(6)])
    np.testing.assert_allclose(grown.hops(*asked), whole.hops(*asked), rtol=1e-5)
    assert whole.degree[4] == 0


def test_a_request_sees_clicks_and_views_in_order_once_each_and_none_from_its_time_on():
    log = [search(10, clicks=["a"]), search(30, clicks=["c"]), search(50, clicks=["b"])]
    views = Views.of([{"time": at * SECOND, "doc_id": doc} for at, doc in ((11, "a"), (20, "v"), (50, "w"))])
    history = replace(History.of(log), views=views)
    context = RequestContext(HistoryIndex(history, Catalogue.blank()), requests_of([search(50), search(5)]))
    latest = Interactions.before(context).latest()
    assert latest[0, :4].tolist() == keys_of(["a", "v", "c", ""]).tolist() and not latest[1].any()


def test_each_interaction_but_the_first_is_predicted_once_in_its_own_period_from_earlier_ones_alone():
    history = History.of([search(n, clicks=[f"d{n}"]) for n in range(80)])
    found, number = {}, IdMap(KEYS)
    for columns in windows(history, [0, 60 * SECOND, 70 * SECOND, 79 * SECOND], 1):
        rows = stacked([unpack(payload) for payload in columns["payload"]])
        docs = Ragged.load(rows, "docs")
        assert docs.longest <= LATEST + 1 and all((np.diff(number(docs[at])) == 1).all() for at in range(len(docs)))
        found[columns["part"][0]] = sorted((number(docs.values[is_target(rows)]) - 1).tolist())
    assert found == {
        "train": [*range(1, 60)],
        "stacking": [*range(60, 70)],
        "validation": [*range(70, 79)],
        "test": [79],
    }
