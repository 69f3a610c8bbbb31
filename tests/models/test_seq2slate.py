from itertools import permutations

import numpy as np
import pytest
import torch

from slatewise.infra.arrays import Ragged
from slatewise.models.base import tensors
from slatewise.models.seq2slate import Seq2Slate, SlateConfig
from slatewise.scoring.release import runner
from slatewise.serving import ranking
from slatewise.training.loop import Schedule, fit, measure
from tests.support import catalogue_of

FORMS = [{}, {"beam": 3}, {"decoder": "one_step"}, {"encoder": "transformer"}]


def lists(seed, count, size=6, copies_ignored=True):
    """Items come in pairs of near-copies; when the effect is planted, the second of a pair is never clicked."""
    random, family = np.random.default_rng(seed), np.arange(size) // 2
    clicks = random.random((count, size)) < 0.6 - 0.06 * np.arange(size)
    near = np.broadcast_to((family[:, None] == family)[..., None], (count, size, size, 2))
    return {
        "features": random.normal(size=(count, size, 3)).astype("f"),
        "base": np.tile(-0.15 * np.arange(size, dtype="f"), (count, 1)),
        "nearness": near.astype("f"),
        "mask": np.ones((count, size), bool),
        "gains": (clicks & ~(copies_ignored & (np.arange(size) % 2 == 1))).astype("f"),
    }


def scrambled(**form):
    torch.manual_seed(0)
    model = Seq2Slate(SlateConfig(3, **form)).eval()
    for weight in (model.pointer.weight, model.repel.weight):
        torch.nn.init.normal_(weight, std=0.4)
    return model


def gain(copies_ignored, **form):
    torch.manual_seed(0)
    model, test = Seq2Slate(SlateConfig(3, **form)), [lists(99, 2000, copies_ignored=copies_ignored)]
    before = measure(model, test)
    fit(
        model,
        lambda _: (lists(seed, 128, copies_ignored=copies_ignored) for seed in range(60)),
        None,
        Schedule(1, rate=0.01, averaged_steps=5),
    )
    return measure(model, test) - before


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"policy": "sampling"},
        {"policy": "reinforce"},
        {"loss": "hinge"},
        {"first_steps": 3},
        {"encoder": "transformer"},
    ],
    ids=str,
)
def test_planted_near_copies_are_moved_apart(form):
    assert gain(True, **form) > 0.04


def test_nothing_is_gained_where_nothing_is_planted():
    assert gain(False) < 0.003


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_untrained_network_returns_the_base_order(form):
    assert runner(Seq2Slate(SlateConfig(3, **form)).eval())(lists(0, 2)).tolist() == [list(range(6))] * 2


@pytest.mark.parametrize("policy", ["sampling", "reinforce"])
def test_the_sampled_gradient_matches_the_exact_one_over_four_items(policy):
    model, orders = scrambled(policy=policy), torch.tensor(list(permutations(range(4))))
    model.baseline = 0.7
    one = lists(0, 1, 4) | {"gains": np.array([[0, 1, 1, 0]], "f")}
    every = tensors({name: np.repeat(values, 24, axis=0) for name, values in one.items()}, torch.device("cpu"))
    cost, log_chance = model.rollout(every, lambda _, step: orders[:, step])
    # With every item clicked, a rollout runs to the end, and so gives each whole order's chance.
    chance = model.rollout(every | {"gains": torch.ones(24, 4)}, lambda _, step: orders[:, step])[1].exp()
    weights = [model.pointer.weight, model.embed.weight, model.repel.weight]
    exact = torch.autograd.grad((chance * cost).sum(), weights, retain_graph=True)
    expected_sample = torch.autograd.grad((chance.detach() * model.surrogate(cost, log_chance)).sum(), weights)
    assert chance.sum().item() == pytest.approx(1, abs=1e-5) and exact[0].abs().max() > 1e-3
    torch.testing.assert_close(expected_sample, exact, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_lists_order_depends_on_neither_its_padding_nor_its_batch(form):
    decode, batch = runner(scrambled(**form)), lists(1, 8)
    batch["mask"][:, 4:] = np.arange(8)[:, None] % 2 == 1
    for at in range(0, 8, 2):
        alone = {name: values[at : at + 1, :4] for name, values in batch.items()} | {
            "nearness": batch["nearness"][at : at + 1, :4, :4]
        }
        assert decode(batch)[at, :4].tolist() == decode(alone)[0].tolist()


def test_a_wide_beam_finds_the_likeliest_order():
    model, orders, one = (
        scrambled(beam=24),
        torch.tensor(list(permutations(range(4)))),
        lists(3, 1, 4) | {"gains": np.ones((1, 4), "f")},
    )
    every = tensors({name: np.repeat(values, 24, axis=0) for name, values in one.items()}, torch.device("cpu"))
    assert (
        runner(model)(one)[0].tolist()
        == orders[model.rollout(every, lambda _, step: orders[:, step])[1].argmax()].tolist()
    )


def test_lists_of_any_length_are_permuted_in_the_head_and_kept_in_the_tail():
    model = Seq2Slate(SlateConfig(3)).eval()
    torch.nn.init.normal_(model.pointer.weight, std=3)
    docs = Ragged.of([[1], [0, 0, 1], [n % 3 for n in range(1000)]], np.int32)  # repeated, and with no vector
    scores = ranking.slate_scores(
        docs.dump("docs"), np.zeros(1004), catalogue_of({"a": "x", "b": "y"}), runner(model), 20
    )
    ranks = docs.having(docs.ranks(scores))
    assert [len(set(docs.having(scores)[row])) for row in range(3)] == [1, 3, 1000]
    assert ranks[2][20:].tolist() == list(range(20, 1000)) and ranks[2][:20].tolist() != list(range(20))
