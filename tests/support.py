"""Driving the product as a user does, and reading its tables as a consumer does."""

import io
import json
import runpy
import shutil
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from deltalake import DeltaTable, QueryBuilder

from slatewise.features.ranking import click_stats
from slatewise.features.ranking.featurizer import Featurizer
from slatewise.features.ranking.history import History
from slatewise.features.ranking.requests import Requests
from slatewise.features.ranking.spark.counting import count_before
from slatewise.features.ranking.text_encoders import WordVectors
from slatewise.features.ranking.vector_space import BLANK_DOCUMENT, Catalogue, VectorSpace
from slatewise.infra.arrays import IdMap, unit
from slatewise.infra.clock import SECOND
from slatewise.infra.text import keys_of
from slatewise.jobs.cli import main

DATA = Path(__file__).parents[2] / "shared" / "data"
MARCH = 1772323200
SMALL_ENCODER = "sentence-transformers/paraphrase-MiniLM-L3-v2"


@dataclass
class Outcome:
    code: int
    out: str
    err: str


def slatewise(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            return Outcome(stop.code, out.getvalue(), err.getvalue())


def example(name):
    """The names that a program in `examples/` defines."""
    return runpy.run_path(str(Path(__file__).parents[1] / f"examples/{name}.py"))


def write_lines(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return file


def read_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def day(number, count=400, users=120, clicked=lambda n: "d", **more):
    """People click the last of four results, whatever the query."""
    return [
        {
            "user_id": f"u{n % users}",
            "time": MARCH + 86_400 * (number - 1) + 3600 + 80_000 * n // count,
            "query": f"q{n % 7}",
            "results": list("abcd"),
            "clicks": list(clicked(n)),
            **more,
        }
        for n in range(count)
    ]


def delta_rows(path, version=None):
    """Through delta-rs's own reader."""
    found = QueryBuilder().register("t", DeltaTable(str(path), version)).execute("select * from t").read_all()
    columns = {name: found.column(name).to_pylist() for name in found.column_names}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@dataclass
class Site:
    config: Path
    lake: Path

    @classmethod
    def of(cls, folder, settings):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "slatewise.toml").write_text('lake = "lake"\n' + settings)
        return cls(folder / "slatewise.toml", folder / "lake")

    def run(self, *arguments):
        return slatewise(*arguments, "--config", self.config, "--set", f"lake={self.lake}")

    def ok(self, *arguments):
        outcome = self.run(*arguments)
        assert outcome.code == 0, outcome.err
        return outcome.out

    def copy(self, lake):
        shutil.copytree(self.lake, lake)
        return Site(self.config, lake)

    def rows(self, table, version=None):
        return delta_rows(self.lake / table, version)

    def status(self):
        return json.loads(self.ok("status", "--json"))

    def metrics(self, release=None):
        return json.loads((self.lake / "reports" / (release or self.status()["live"]) / "metrics.json").read_text())

    def ask(self, command, rows, folder, *more):
        self.ok(
            command, "--input", write_lines(folder / "asked.jsonl", rows), "--output", folder / "answered.jsonl", *more
        )
        return read_lines(folder / "answered.jsonl")

    def files(self):
        return {path: path.stat().st_mtime_ns for path in self.lake.rglob("*") if path.is_file()}


def search(second, query="q", results=("a", "b", "c"), clicks=()):
    """A search for `History.of`. A click is a document, or (document, second[, dwell])."""
    made = [(click, second) if isinstance(click, str) else click for click in clicks]
    listed = [{"doc_id": doc, "time": at * SECOND, "dwell_seconds": (dwell or [None])[0]} for doc, at, *dwell in made]
    return {"time": second * SECOND, "query": query, "results": list(results), "clicks": listed}


def catalogue_of(titles, dim=8, encoder=WordVectors):
    words = sorted({word for title in titles.values() for word in title.split()})
    vectors = unit(np.random.default_rng(0).normal(size=(len(words) + 1, dim)))
    vectors[0] = 0
    none, idf = np.zeros(0, np.int64), np.ones(len(words) + 1, np.float32)
    space = VectorSpace(IdMap(keys_of(words)), idf, encoder(vectors, idf), IdMap(none), none, np.zeros((0, 17)))
    return Catalogue(space, describe_documents(space, titles))


def describe_documents(space, titles):
    return space.featurize([BLANK_DOCUMENT, *({"doc_id": doc, "title": title} for doc, title in titles.items())])


def requests_of(searches, cutoffs=None):
    queries, results, time = ([each[name] for each in searches] for name in ("query", "results", "time"))
    return Requests.of(queries, results, np.array(time), None if cutoffs is None else np.array(cutoffs))


def counted(events, key, time):
    totals, (at, found) = np.zeros((len(key), click_stats.TOTALS), np.float32), count_before(events, key, time)
    totals[at] = found
    return totals


def featurize(searches, requests, catalogue, history=None):
    """One user's requests, with click statistics from their own searches."""
    whole = History.of(searches)
    key, asked = click_stats.lookups(requests)
    totals = counted(click_stats.events(whole), key, requests.cutoff[asked])
    return Featurizer(history or whole, catalogue)(requests, totals)
