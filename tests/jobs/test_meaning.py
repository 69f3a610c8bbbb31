"""A shop whose people ask for things by other words than the catalogue has, with a real pretrained encoder."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest

from slatewise.features.artefacts import LoadedArtefacts
from slatewise.features.sentence_encoder import SentenceEncoder
from slatewise.infra import encoders, settings
from slatewise.infra.store import Place
from tests.support import MARCH, SMALL_ENCODER, Site, write_lines

PAIRS = """sofa couch, trousers pants, bicycle bike, automobile car, physician doctor, spectacles glasses, puppy dog,
kitten cat, sneakers shoes, laptop computer, cellphone smartphone, television tv, refrigerator fridge, rug carpet,
jacket coat, mug cup, lamp light, violin fiddle, purse handbag, stove oven, boat ship, hat cap, airplane aircraft,
film movie, garbage trash, candy sweets, gift present, rabbit bunny, pistol gun, photo picture"""
WORDS = [pair.split() for pair in PAIRS.split(",")]
LOGGED = 22  # nobody has searched for the rest
SETTINGS = f"""
train.epochs = 4
text.encoder = "{SMALL_ENCODER}"
documents.path = "documents.jsonl"
entities.path = "entities.jsonl"
[[logs]]
format = "searches"
path = "log"
"""


def write_catalogues(folder, **renamed):
    titles = {f"d{n}": title for n, (title, _) in enumerate(WORDS)} | renamed
    # A word is known to the ranker once a document has it, or enough people have typed it.
    titles["glossary"] = " ".join(asked for _, asked in WORDS)
    write_lines(folder / "documents.jsonl", [{"doc_id": d, "title": t, "entity_ids": [d]} for d, t in titles.items()])
    write_lines(folder / "entities.jsonl", [{"entity_id": d, "name": t} for d, t in titles.items() if d != "glossary"])


def write_day(folder, number, count=900):
    random, rows = np.random.default_rng(number), []
    for n in range(count):
        shown = random.permutation(LOGGED)[:5]
        wanted = random.choice(shown)
        row = {"user_id": f"u{random.integers(500)}", "time": MARCH + 86_400 * number + 90 * n}
        query = f"{WORDS[wanted][1]} {random.integers(10**6)}"
        rows.append(row | {"query": query, "results": [f"d{at}" for at in shown], "clicks": [f"d{wanted}"]})
    write_lines(folder / f"log/{number}.jsonl", rows)


@pytest.fixture(scope="module")
def site(spark, tmp_path_factory):
    site = Site.of(folder := tmp_path_factory.mktemp("meaning"), SETTINGS)
    write_catalogues(folder)
    for number in range(2):
        write_day(folder, number)
    site.ok("nightly")
    return site


def encoded(site):
    return json.loads((site.lake / "models" / site.status()["live"] / "plan.json").read_text())["facts"]["encoded"]


UNSEEN = [f"d{n}" for n in range(LOGGED, len(WORDS))]
REQUESTS = [
    {"request_id": n, "time": MARCH + 2 * 86_400, "query": WORDS[n][1], "results": UNSEEN}
    for n in range(LOGGED, len(WORDS))
]


def test_a_query_that_nobody_typed_finds_the_entity_and_the_result_that_it_means(site, tmp_path):
    other_words = ("settee", "jeans", "cycling", "sedan", "surgeon", "eyewear")
    panels = site.ask("recommend", [{"query": query} for query in other_words], tmp_path)
    ranked = site.ask("rerank", REQUESTS, tmp_path)
    assert sum(panel["entity_ids"][0] == f"d{n}" for n, panel in enumerate(panels)) >= 5
    assert sum(row["doc_ids"][0] == doc for row, doc in zip(ranked, UNSEEN, strict=True)) >= 6
    assert "meaning" in {panel["sources"][0] for panel in panels}


def test_the_exported_scorer_answers_alike_with_no_torch_and_holds_no_rare_query(site, tmp_path):
    site.ok("export", "scorer", "--out", tmp_path / "scorer")
    program = (
        "import json, sys; sys.modules.update(torch=None, transformers=None, slatewise=None)\n"
        "from kernel.scorer import Scorer; scorer = Scorer('.'); rows = json.load(sys.stdin)\n"
        "print(json.dumps([[scorer.recommend(r['query']), scorer.rerank(r['query'], r['results'], r['time'])]"
        " for r in rows]))"
    )
    given = json.dumps(REQUESTS).encode()
    answers = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "scorer", input=given))
    panels = site.ask("recommend", [{"query": row["query"]} for row in REQUESTS], tmp_path, "--as-exported")
    ranked = site.ask("rerank", REQUESTS, tmp_path, "--as-exported")
    assert answers == [[panel["entity_ids"], row["doc_ids"]] for panel, row in zip(panels, ranked, strict=True)]
    assert not len(Place(str(tmp_path / "scorer/knowledge.safetensors")).read_arrays()["encoded"])


@pytest.mark.slow
def test_the_next_night_needs_no_download_and_encodes_only_what_is_new(site, tmp_path, monkeypatch):
    assert encoded(site)["documents"] == len(WORDS) + 1  # an entity and a document with one text share an encoding
    later = Site.of(tmp_path, SETTINGS)
    site.copy(later.lake)
    write_catalogues(tmp_path, d29="hammer")
    for number, count in enumerate((900, 900, 700)):
        write_day(tmp_path, number, count)
    monkeypatch.setattr(encoders, "fetched", lambda _: pytest.fail("fetched again"))
    later.ok("nightly")
    assert encoded(later) == {"documents": 1, "queries": 700}
    folder = LoadedArtefacts(Place(str(later.lake / "models" / later.status()["live"])))
    nearest = folder.meanings.index.search(folder.meanings.queries(["mallet and nails"]), 1)[1]
    assert folder.entities.ids[nearest.item()] == "d29"


def test_a_folder_gives_the_vectors_of_sentence_transformers_and_is_known_by_its_content(tmp_path, monkeypatch):
    from sentence_transformers import SentenceTransformer

    (model := SentenceTransformer(SMALL_ENCODER, device="cpu")).save(str(tmp_path / "model"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("SLATEWISE_CACHE", str(tmp_path / "cache"))
    text = settings.load(Site.of(tmp_path, SETTINGS.replace(SMALL_ENCODER, "model")).config).text
    encoder = SentenceEncoder(Place(str(encoders.fetched(text))).read_arrays())
    texts = ["red kettle", "", "a blue woollen hat, size 7", "long " * 5000, "blue kettle"]
    assert (encoder.documents(texts) * model.encode(texts, normalize_embeddings=True)).sum(axis=1).min() > 0.97
    assert (encoder.queries(texts)[0] == encoder.queries(texts[:1])[0]).all()
    before = encoders.identity(text)
    (tmp_path / "model/modules.json").write_text("[]")
    assert encoders.identity(text) != before


@pytest.mark.parametrize(
    ("encoder", "cause"), [("some/model", "it took over text.fetch_seconds"), ("./absent", "there is no folder")]
)
def test_an_encoder_that_cannot_be_had_stops_the_night_with_its_cause(site, tmp_path, monkeypatch, encoder, cause):
    own = site.copy(tmp_path / "lake")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        outcome = own.run("nightly", "--set", f"text.encoder={encoder}", "--set", "text.fetch_seconds=2")
    assert outcome.code == 2 and cause in outcome.err
    assert own.status()["live"] == site.status()["live"]


@pytest.mark.slow
def test_forget_takes_the_encodings_of_words_and_leaves_those_of_the_catalogue(site, tmp_path):
    own = site.copy(tmp_path / "lake")
    assert {row["kind"] for row in own.rows("features/encodings")} == {"documents", "words"}
    own.ok("forget", "u1")
    assert {row["kind"] for row in own.rows("features/encodings")} == {"documents"}
    assert not list(own.lake.glob("features/encodings/kind=words/*.parquet"))
