import faiss
import numpy as np
import pytest

from slatewise.infra.arrays import unit
from slatewise.scoring import vector_index


@pytest.mark.parametrize("coded_above", [10**6, 0])
def test_an_approximate_index_finds_95_in_100_of_the_true_neighbours(monkeypatch, coded_above):
    monkeypatch.setattr(vector_index, "CODED_ABOVE", coded_above)
    random = np.random.default_rng(0)
    vectors = unit(
        random.normal(size=(200, 16))[random.integers(200, size=20_000)] + 0.5 * random.normal(size=(20_000, 16))
    )
    index, facts = vector_index.build(vectors, 1000, 0)
    index = faiss.deserialize_index(faiss.serialize_index(index))
    np.testing.assert_array_equal(index.reconstruct_batch([7]), vectors[[7]])
    truth, found = np.argsort(-vectors[:300] @ vectors.T)[:, :10], index.search(vectors[:300], 10)[1]
    assert facts["probed"] < facts["cells"] / 4 and facts["recall_at_10"] >= 0.95
    assert np.mean([len({*a} & {*b}) for a, b in zip(truth, found, strict=True)]) >= 9.5
    assert sorted(vector_index.visiting_order(index)) == list(range(20_000))


def test_an_entity_is_never_its_own_neighbour_even_among_twins():
    entity, rank, neighbour, _ = vector_index.neighbours(
        vector_index.build(np.ones((5, 2), "f"), 100, 0)[0], np.arange(5), 2
    )
    assert (entity != neighbour).all() and rank.tolist() == [1, 2] * 5
