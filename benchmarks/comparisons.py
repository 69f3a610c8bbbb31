"""Each comparison prepares its data, and returns our work and the peer's. Both do the same amount."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch

from slatewise.features.entities.batches import EntityBatches, pack_pairs
from slatewise.features.entities.statistics import CLICK, DOCUMENT
from slatewise.features.lexicon import Texts
from slatewise.features.ranking import batches
from slatewise.infra import stream
from slatewise.infra.arrays import Ragged, unit
from slatewise.infra.delta import Table
from slatewise.infra.plan import Plan
from slatewise.infra.store import Place
from slatewise.models.hrnn import PersonalRanker, RankerConfig
from slatewise.models.matcher import Matcher, MatcherConfig
from slatewise.models.seq2slate import Seq2Slate, SlateConfig
from slatewise.scoring import vector_index
from slatewise.scoring.release import Model, runner
from slatewise.serving.click_model import ClickModel
from slatewise.training.loop import Schedule, _epoch, fit
from slatewise.training.optimiser import Optimiser
from slatewise.training.ranker import with_targets

sys.path.append(str(Path(__file__).parents[1] / ".peers"))
STEPS_BETWEEN_CHECKS = 25
Work = Callable[[], Any]  # returns the seconds that count, or None for its whole time


def release_of(lake: Path) -> tuple[Plan, Model]:
    plan = Plan.model_validate_json((lake / "features/plan.json").read_text())
    return plan, Model.at(Place(str(lake / "models" / plan.release)))


def rows_into_tensors(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """400,000 rows of 160 floats, against Petastorm's BatchedDataLoader on plain columns"""
    from petastorm import make_batch_reader
    from petastorm.pytorch import BatchedDataLoader

    values = np.random.default_rng(0).random((400_000, 160), np.float32)
    pyarrow.parquet.write_table(
        pa.table({f"f{n}": values[:, n] for n in range(160)}),
        scratch / "plain.parquet",
        row_group_size=8192,
        use_dictionary=False,
    )
    packed = stream.write_file(
        Place(str(scratch / "packed.parquet")), ((128, {"x": part}) for part in np.split(values, len(values) // 128))
    )

    def ours() -> None:
        for batch in packed.batches(1024, lambda packs: {"x": np.concatenate([each["x"] for each in packs])}):
            torch.from_numpy(batch["x"])

    def peer() -> None:
        with BatchedDataLoader(
            make_batch_reader((scratch / "plain.parquet").as_uri(), workers_count=2), 1024
        ) as loader:
            for batch in loader:
                torch.stack(list(batch.values()), 1)

    return ours, peer


def seconds(work: Work) -> float:
    started = time.perf_counter()
    return work() or time.perf_counter() - started


def _at_its_best(work: Work) -> Work:
    """Warm, and with one thread or one for each core, whichever is faster."""

    def timed(threads: int) -> float:
        torch.set_num_threads(threads)
        return seconds(work)

    work()
    return lambda: min(map(timed, (1, os.cpu_count() or 1)))


def _hrnn(lake: Path) -> tuple[list[dict], Callable[[list[dict]], Work]]:
    plan, model = release_of(lake)
    catalogue = model.files().catalogue
    rows = stream.Stream.of(Table(Place(str(lake / "features/lists"))), plan.versions["lists"], "train")
    chunks = list(islice(rows.batches(512, batches.join), 12))
    network = PersonalRanker(RankerConfig(plan.facts.features, catalogue.space.dim, 1, "hrnn_qa"))

    def training(some: list[dict]) -> Work:
        return lambda: (
            fit(
                network,
                lambda _: (with_targets(batches.inputs(each, catalogue), ClickModel()) for each in some),
                None,
                Schedule(1),
            )
            and None
        )

    return chunks, training


def hrnn_against_reencoding(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """HRNN training, against the same network re-encoding the history for each search"""
    chunks, training = _hrnn(lake)
    apart = [batches.join(list(batches.split(each, list(np.arange(len(each["chunk"]))[:, None])))) for each in chunks]
    return _at_its_best(training(chunks)), _at_its_best(training(apart))


def hrnn_against_gru4rec(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """HRNN training, against RecBole's GRU4Rec (BPR) at the same width, on the same targets and histories"""
    from recbole.model.sequential_recommender.gru4rec import GRU4Rec

    (chunks, training), items = _hrnn(lake), len(release_of(lake)[1].files().catalogue.rows)
    fields = {
        "USER_ID_FIELD": "user",
        "ITEM_ID_FIELD": "item",
        "LIST_SUFFIX": "s",
        "ITEM_LIST_LENGTH_FIELD": "length",
        "NEG_PREFIX": "not_",
    }
    sizes = {"MAX_ITEM_LIST_LENGTH": 50, "embedding_size": 32, "hidden_size": 32, "num_layers": 1}
    network = GRU4Rec(
        fields | sizes | {"device": "cpu", "loss_type": "BPR", "dropout_prob": 0.3},
        SimpleNamespace(num=lambda _: items),
    )
    optimiser, interactions = torch.optim.Adam(network.parameters()), []
    for each in chunks:
        steps = Ragged.load(each, "step_docs").padded(1)[:, 0]
        ends = (np.cumsum(each["chunk_steps"]) - each["chunk_steps"])[each["chunk"]] + each["steps_seen"]
        history = Ragged.of(
            [steps[end - min(seen, 50) : end] for end, seen in zip(ends, each["steps_seen"], strict=True)]
        )
        docs = Ragged.load(each, "docs").padded(2)
        arrays = {
            "items": history.padded(50),
            "length": np.maximum(history.lengths, 1),
            "item": docs[:, 0],
            "not_item": docs[:, 1],
        }
        interactions.append({name: torch.from_numpy(values).long() for name, values in arrays.items()})

    def peer() -> None:
        for interaction in interactions:
            optimiser.zero_grad()
            network.calculate_loss(interaction).backward()
            optimiser.step()

    return _at_its_best(training(chunks)), _at_its_best(peer)


def matcher_against_fasttext(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """The matcher's time to fastText's best MRR, on the same clicks"""
    import fasttext

    plan, model = release_of(lake)
    known, random = model.files().statistics, np.random.default_rng(0)
    at = np.flatnonzero(np.isin(known.pairs["kind"], (CLICK, DOCUMENT)))
    at = random.permutation(np.repeat(at, known.pairs["weight"][at].astype(int)))
    (train, learned), (test, wanted) = (
        ([known.queries[q] for q in known.pairs["query"][rows]], known.pairs["entity"][rows])
        for rows in (at[known.pairs["part"][at] <= 0], at[known.pairs["part"][at] > 0][:3000])
    )
    (scratch / "clicks.txt").write_text(
        "".join(f"__label__{entity} {query}\n" for query, entity in zip(train, learned, strict=True))
    )

    def mrr(found: list[list[int]]) -> float:
        return float(
            np.mean(
                [1 / (row.index(entity) + 1) if entity in row else 0 for row, entity in zip(found, wanted, strict=True)]
            )
        )

    def trial(epochs: int, grams: int) -> tuple[float, float]:
        started = time.perf_counter()
        loss = "hs" if len(set(learned)) > 2000 else "softmax"
        peer = fasttext.train_supervised(
            str(scratch / "clicks.txt"),
            epoch=epochs,
            lr=0.5,
            dim=64,
            minn=grams,
            maxn=grams,
            bucket=200_000,
            loss=loss,
            thread=2,
            verbose=0,
        )
        return time.perf_counter() - started, mrr(
            [[int(label[9:]) for label in row] for row in peer.predict(test, 10)[0]]
        )

    trials = {(epochs, grams): trial(epochs, grams) for epochs in (5, 25, 50) for grams in (0, 3)}
    goal = max(reached for _, reached in trials.values())
    best = min((settings for settings in trials if trials[settings][1] > goal - 0.005), key=trials.__getitem__)
    print(
        f"fastText's best: MRR {goal:.3f}, and soonest within 0.005 of it with (epochs, n-gram) {best}", file=sys.stderr
    )

    def ours() -> float:
        import faiss

        buckets, started = plan.facts.buckets, time.perf_counter()
        matcher, collate = (
            Matcher(MatcherConfig(plan.entities, buckets)),
            EntityBatches(known.entities, buckets, np.bincount(learned, minlength=plan.entities)),
        )
        packs = [
            pack_pairs(train[n : n + 512], learned[n : n + 512], np.ones(len(train[n : n + 512])), buckets)
            for n in range(0, len(train), 512)
        ]
        spent = time.perf_counter() - started
        optimiser = Optimiser(matcher, 1e-3, 0.1, Schedule.weight_decay, 1)
        for at in list(range(0, len(packs), STEPS_BETWEEN_CHECKS)) * 20:
            spent += _epoch(matcher, optimiser, (collate([p]) for p in packs[at : at + STEPS_BETWEEN_CHECKS]))[
                "seconds"
            ]
            matcher.eval()
            entities = runner(matcher, matcher.embed_entities)(collate.entities(np.arange(plan.entities)))
            if (
                mrr(
                    faiss.knn(
                        runner(matcher)(Texts(test).encoder_inputs(buckets)), entities, 10, faiss.METRIC_INNER_PRODUCT
                    )[1].tolist()
                )
                >= goal
            ):
                return spent
        return float("inf")

    return _at_its_best(ours), lambda: trial(*best)[0]


def matcher_at_a_million(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """Matcher steps with a million entities, against the same with ten thousand (1 is level)"""
    from slatewise.features.entities.statistics import Entities

    def steps(size: int) -> Work:
        random, bare = (
            np.random.default_rng(0),
            Entities([""] * size, [[]] * size, [[]] * size, [[]] * size, [""] * size),
        )
        matcher, collate = Matcher(MatcherConfig(size, 1 << 18)), EntityBatches(bare, 1 << 18, np.ones(size))
        packs = [
            pack_pairs(
                [f"w{a} w{b}" for a, b in random.integers(50_000, size=(512, 2))],
                random.integers(size, size=512),
                np.ones(512),
                1 << 18,
            )
            for _ in range(200)
        ]
        return lambda: fit(matcher, lambda _: (collate([each]) for each in packs), None, Schedule(1)).curve[0][
            "seconds"
        ]

    return steps(1_000_000), steps(10_000)


def slate_decoding(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """Seq2Slate on 1,024 lists of 20, against one list at a time"""
    random, decode = np.random.default_rng(0), runner(Seq2Slate(SlateConfig(3)).eval())
    lists = {
        name: random.random((1024, 20, *shape), np.float32)
        for name, shape in (("features", (3,)), ("base", ()), ("nearness", (20, 2)))
    }
    lists["mask"] = np.ones((1024, 20), bool)

    def in_batches(size: int) -> None:
        for start in range(0, 1024, size):
            decode({name: values[start : start + size] for name, values in lists.items()})

    return _at_its_best(partial(in_batches, 512)), _at_its_best(partial(in_batches, 1))


def neighbours(lake: Path, scratch: Path) -> tuple[Work, Work]:
    """Neighbours of a million vectors, index build included, against exact search (both sampled)

    The vectors are the lake's if it has so many entities, and otherwise synthetic and clustered.
    """
    import faiss

    random, count, sample = np.random.default_rng(0), 1_000_000, 10_000
    vectors = unit(
        random.standard_normal((5000, 64), np.float32)[random.integers(5000, size=count)]
        + 0.7 * random.standard_normal((count, 64), np.float32)
    )

    plan, model = release_of(lake)
    vectors = model().index.reconstruct_n(0, count) if plan.entities >= count else vectors

    def scaled(work: Work, rows: int) -> float:
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) * count / rows

    started = time.perf_counter()
    index, facts = vector_index.build(vectors, 0, 0)
    built = time.perf_counter() - started
    print(facts, file=sys.stderr)
    return (
        lambda: (
            built
            + scaled(lambda: vector_index.neighbours(index, vector_index.visiting_order(index)[:sample], 10), sample)
        ),
        lambda: scaled(lambda: faiss.knn(vectors[:2000], vectors, 11, faiss.METRIC_INNER_PRODUCT), 2000),
    )


ALL = (
    rows_into_tensors,
    hrnn_against_reencoding,
    hrnn_against_gru4rec,
    matcher_against_fasttext,
    matcher_at_a_million,
    slate_decoding,
    neighbours,
)
