"""The held-out searches as TREC and LETOR lines, for other tools to judge or learn from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.evaluation import held_out
from slatewise.features import activity
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.spark.request_batches import RequestBatch
from slatewise.infra.plan import Plan
from slatewise.scoring.candidates import Candidates
from slatewise.scoring.rankers import RANKERS
from slatewise.scoring.release import Model

SCHEMA = "file string, search_key long, place int, line string"
FILES = {"trec": ("slatewise.run", "logged.run", "qrels.txt"), "letor": ("features.txt",)}


def _field(text: str) -> str:
    """Percent-encode white space and `%`, since the fields of a line are split at white space."""
    return re.sub(r"[\s%]", lambda found: quote(found[0]), text)


@dataclass(frozen=True)
class JudgmentWriter:
    """A function from a batch of requests to its TREC or LETOR lines, as columns of `SCHEMA`."""

    model: Model
    kind: str

    def __call__(self, request_batch: RequestBatch) -> Iterator[dict[str, Any]]:
        candidates, docs, rows = (
            Candidates(self.model(), request_batch),
            request_batch.requests.docs,
            request_batch.request_rows,
        )
        keys = rows["search_key"].to_numpy()[docs.owner]
        searches = list(map(_field, rows["search_id"].take(docs.owner).to_pylist()))
        ids, labels = (
            list(map(_field, rows["results"].combine_chunks().flatten().to_pylist())),
            request_batch.outcomes()["labels"].tolist(),
        )

        def file(name: str, place: Any, lines: list[str]) -> dict[str, Any]:
            return {"file": [name] * len(lines), "search_key": keys, "place": place, "line": lines}

        if self.kind == "letor":
            values = (
                " ".join(f"{at}:{value:.5g}" for at, value in enumerate(row, 1))
                for row in candidates.lists["features"].tolist()
            )
            lines = zip(labels, (keys % 2**53).tolist(), values, searches, ids, strict=True)
            yield file(
                "features.txt",
                docs.place,
                [f"{label} qid:{key} {row} # {search} {doc}" for label, key, row, search, doc in lines],
            )
            return
        yield file(
            "qrels.txt",
            docs.place,
            [f"{search} 0 {doc} {label}" for search, doc, label in zip(searches, ids, labels, strict=True)],
        )
        for tag, ranker in (("slatewise", "slate"), ("logged", "logged")):
            ranks = docs.ranks(RANKERS[ranker](candidates))
            # Whole numbers: evaluators read scores in single precision and re-sort ties.
            run = zip(searches, ids, (ranks + 1).tolist(), (docs.lengths[docs.owner] - ranks).tolist(), strict=True)
            yield file(
                f"{tag}.run", ranks, [f"{search} Q0 {doc} {rank} {score} {tag}" for search, doc, rank, score in run]
            )


def lines(pipeline: FeaturePipeline, plan: Plan, model: Model, kind: str) -> DataFrame:
    """Return the lines of each file of this kind, for the searches of the test period."""
    ids, settings = pipeline.log.searches.select("search_key", "search_id"), pipeline.window.settings
    test_searches = pipeline.since(plan.test_from).where(activity.has_a_click()).join(ids, "search_key", "left")
    named = F.coalesce("search_id", F.lower(F.hex("search_key"))).alias("search_id")
    requests = held_out.as_scorer(activity.as_requests(test_searches, named, held_out.last_night(plan, settings)))
    exported, writer = (
        pipeline.without_rare_queries(held_out.night_of_test(plan, settings)),
        JudgmentWriter(model, kind),
    )
    return pipeline.map_requests(
        requests, plan.test_from, writer, SCHEMA, lambda: model.files().engine, exported=exported
    )
