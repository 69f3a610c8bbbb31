"""Trains each ranker on simulated clicks, and judges it on the test lists."""

from __future__ import annotations

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from slatewise.evaluation.figures import resampled
from slatewise.evaluation.metrics import average_precision, ndcg
from slatewise.evaluation.report.tables import interval, number, text_table
from slatewise.infra import stream
from slatewise.infra.arrays import Array, Arrays, Ragged, stacked
from slatewise.infra.errors import BadInput
from slatewise.infra.store import Place
from slatewise.models.seq2slate import Seq2Slate, SlateConfig
from slatewise.scoring.release import runner
from slatewise.training.experiment import lists, rivals
from slatewise.training.experiment.lists import Shown
from slatewise.training.loop import Schedule, fit

LEAST_TRAIN, LEAST_VALIDATION, MOST_INFORMED = 12_000, 2_000, 2_000
VARIANTS: dict[str, dict[str, Any]] = {
    "seq2slate": {},
    "beam": {"beam": 4},
    "sampling": {"policy": "sampling"},
    "reinforce": {"policy": "reinforce"},
    "hinge": {"loss": "hinge"},
    "first_steps": {"first_steps": 3},
    "one_step": {"decoder": "one_step"},
    "transformer": {"encoder": "transformer"},
    "importance": {},
    "shuffled": {},
    "unaided": {},
}


def _batch(packs: list[Arrays], aided: bool, eta: float = 0, noise: np.random.Generator | None = None) -> Arrays:
    rows = stacked(packs)
    clicks = Ragged.load(rows, "clicks")
    size = int(clicks.lengths.max())
    features, distance, place = (
        clicks.having(rows[name].astype(np.float32)).padded(size) for name in ("features", "distance", "place")
    )
    distance, own = distance[:, :, :size], features[..., rivals.ABOVE_FEATURES :]
    own *= 3  # from the range 0 to 1, to about unit spread
    if noise:  # sampled lists repeat their documents, which the network would learn by heart
        own += 0.6 * noise.standard_normal(own.shape, np.float32)
    features[..., rivals.AIDS] *= aided
    return {
        "features": features,
        "base": features[..., 1],
        "nearness": np.stack([np.maximum(1 - distance / 2, 0), distance < 1 if aided else np.exp(-distance)], axis=3),
        "mask": clicks.having(np.ones(len(clicks.values), bool)).padded(size),
        "gains": clicks.padded(size) * (1 + place) ** np.float32(eta),
    }


def _packs(shown: Iterable[Shown], kind: str, random: np.random.Generator | None) -> Iterator[tuple[int, Arrays]]:
    clicked = ((each, each.clicks(kind)) for each in shown)
    rows = (rivals.row(each, clicks, _shuffle(each, random)) for each, clicks in clicked if clicks[: rivals.HEAD].any())
    while some := list(islice(rows, 8)):
        yield len(some), stacked(some)


def _shuffle(shown: Shown, random: np.random.Generator | None) -> Array | None:
    return random.permutation(min(rivals.HEAD, len(shown.base))) if random else None


def _seq2slate(variant: str, train: stream.Stream, validation: stream.Stream, kind: str, seed: int) -> rivals.Orderer:
    torch.manual_seed(seed)
    width = next(validation.batches(1, stacked))["features"].shape[1]
    model = Seq2Slate(replace(SlateConfig(width, from_encoder_state=True), **VARIANTS[variant]))
    collate = partial(_batch, aided=variant != "unaided", eta=lists.ETA[kind] * (variant == "importance"))
    noisy = partial(collate, noise=np.random.default_rng(seed))
    schedule = Schedule(6, rate=3e-3, weight_decay=0.1, seed=seed)
    fit(
        model,
        lambda epoch: train.batches(128, noisy, seed + epoch),
        lambda _: validation.batches(1024, collate),
        schedule,
        label=variant,
    )

    def order(shown: Sequence[Shown]) -> list[Array]:
        random, found = np.random.default_rng(seed) if variant == "shuffled" else None, []
        for start in range(0, len(shown), 512):
            rows = [rivals.row(each, None, _shuffle(each, random)) for each in shown[start : start + 512]]
            found += [
                row["place"][slate[: len(row["place"])]]
                for row, slate in zip(rows, runner(model)(collate(rows)), strict=True)
            ]
        return list(map(rivals.with_tail, shown, found, strict=False))

    return order


def judge(shown: Sequence[Shown], orders: list[Array], kind: str) -> Arrays:
    """Return each list's metrics on the logged clicks, and on clicks simulated again under the new order.

    The ranking metrics are NaN for a list with no click.
    """
    logged = Ragged.of([each.clicks(kind) for each in shown], bool)
    ranks = np.concatenate([np.argsort(order) for order in orders])
    again = np.concatenate([each.clicks(kind, order) for each, order in zip(shown, orders, strict=True)])
    return {
        "map": average_precision(logged, ranks, logged.values),
        "ndcg_at_5": ndcg(logged, ranks, 1.0 * logged.values, 5),
        "ndcg_at_10": ndcg(logged, ranks, 1.0 * logged.values),
        "rank_gain": np.where(
            logged.sum(logged.values) > 0, logged.sum(logged.values * (logged.place - ranks)), np.nan
        ),
        "ndcg_at_10_again": ndcg(logged, logged.place, 1.0 * again),
        "clicks_again": logged.sum(again * (logged.place < 10)),
    }


def _trial(
    sets: list[lists.Graded], base: list[Array], grade: int, kind: str, variants: Sequence[str], seed: int
) -> Iterator[tuple[str, Arrays, float, float]]:
    def made(which: int, least: int = 0) -> Iterator[Shown]:
        return lists.shown(
            sets[which], base[which], grade, np.random.default_rng(which if which == 2 else [seed, which]), least
        )

    test, tuning = list(made(2)), list(made(1))
    with tempfile.TemporaryDirectory() as folder:

        def streams(shuffled: bool) -> list[stream.Stream]:
            random = np.random.default_rng(seed) if shuffled else None
            return [
                stream.write_file(Place(folder) / f"{which}{shuffled}", _packs(made(which, least), kind, random))
                for which, least in enumerate((LEAST_TRAIN, LEAST_VALIDATION))
            ]

        def tuned_mmr() -> rivals.Orderer:
            return max(
                map(rivals.mmr, (-1, -0.3, 0.1, 0.3, 1, 3)),
                key=lambda order: np.nanmean(judge(tuning, order(tuning), kind)["ndcg_at_10"]),
            )

        rows = streams(False)

        def sees_above() -> rivals.Orderer:
            train, validation = (next(each.batches(10**9, stacked)) for each in rows)
            return rivals.lambda_mart_above(train, validation, seed)

        def network(name: str) -> rivals.Orderer:
            train, validation = streams(True) if name == "shuffled" else rows
            return _seq2slate(name, train, validation, kind, seed)

        trainers: dict[str, Callable[[], rivals.Orderer]] = {
            "base LambdaMART": lambda: lambda shown: [np.arange(len(each.base)) for each in shown],
            "MMR": tuned_mmr,
            "LambdaMART, sees above": sees_above,
            "told the grades and click model": lambda: rivals.informed(islice(made(0), MOST_INFORMED), kind, seed),
            **{name: partial(network, name) for name in variants},
        }
        for name, train in trainers.items():
            print(f"seed {seed}, {kind} clicks: {name}", file=sys.stderr)
            started, orderer, trained = time.perf_counter(), train(), time.perf_counter()
            orders, decoded = orderer(test), time.perf_counter()
            yield name, judge(test, orders, kind), trained - started, len(test) / (decoded - trained)


def run(
    train: str, valid: str, test: str, grade: int, clicks: Sequence[str], variants: Sequence[str], seeds: int
) -> dict[str, Any]:
    """Run the benchmark on three LETOR files, and return each ranker's figures under each click model."""
    if unknown := set(variants) - VARIANTS.keys():
        raise BadInput(f"--variant {min(unknown)} is unknown. Choose from {', '.join(VARIANTS)}.")
    sets = lists.read([train, valid, test])
    for path, each in zip((train, valid, test), sets, strict=True):
        if not ((each.grades.sum(each.grades.values >= grade) > 0) & (each.grades.lengths > 1)).any():
            raise BadInput(
                f"No list of {path} has a document of grade {grade} or more, so nothing is clicked. Lower --grade."
            )
    trials: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for seed in range(seeds):
        base = lists.base_scores(sets[0], sets[1], sets[2], seed)
        for kind in clicks or lists.ETA:
            for name, *outcome in _trial(sets, base, grade, kind, variants or list(VARIANTS), seed):
                trials[kind][name].append(outcome)

    def summary(own: list, rival: list) -> dict[str, Any]:
        gains = np.array(
            [ours[0]["ndcg_at_10"] - theirs[0]["ndcg_at_10"] for ours, theirs in zip(own, rival, strict=True)]
        )
        means = {metric: float(np.nanmean([outcome[0][metric] for outcome in own])) for metric in own[0][0]}
        speeds = {
            "train_seconds": float(np.mean([o[1] for o in own])),
            "lists_per_second": float(np.mean([o[2] for o in own])),
        }
        return means | speeds | {"gain": resampled(np.nansum(gains, axis=0), np.isfinite(gains).sum(axis=0))}

    results = {
        kind: {name: summary(own, systems["base LambdaMART"]) for name, own in systems.items()}
        for kind, systems in trials.items()
    }
    return {
        "seeds": seeds,
        "grade": grade,
        "training_lists": len(sets[0].grades),
        "sampled_to": LEAST_TRAIN,
        "clicks": results,
    }


def as_text(found: dict[str, Any]) -> str:
    names = {
        "map": "MAP",
        "ndcg_at_5": "NDCG@5",
        "ndcg_at_10": "NDCG@10",
        "rank_gain": "rank gain",
        "ndcg_at_10_again": "NDCG@10 again",
        "clicks_again": "clicks again",
    }
    lines = [
        f"Means of {found['seeds']} seeds; intervals resample test lists. 'Again' is on clicks made again under the new"
        " order."
    ]
    if found["training_lists"] < found["sampled_to"]:
        lines.append(
            f"The {found['training_lists']:,} training lists were made up to {found['sampled_to']:,} by sampling their"
            " documents, for every trained ranker."
        )
    for kind, systems in found["clicks"].items():
        rows = [
            [
                name,
                *(number(row[m]) for m in names),
                interval(row["gain"]),
                f"{row['train_seconds']:.0f}",
                f"{row['lists_per_second']:,.0f}",
            ]
            for name, row in systems.items()
        ]
        lines += [
            "",
            text_table([[f"{kind} clicks", *names.values(), "NDCG@10 over base [95%]", "train s", "lists/s"], *rows]),
        ]
    return "\n".join(lines)
