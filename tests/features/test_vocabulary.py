import numpy as np
import pytest

from slatewise.features.ranking.featurizer import feature_names
from slatewise.features.ranking.spark import vocabulary
from slatewise.features.ranking.vector_space import BLANK_DOCUMENT, Catalogue, VectorSpace
from slatewise.infra.errors import BadInput
from slatewise.infra.settings import Settings
from slatewise.infra.text import query_terms
from tests.support import featurize, requests_of, search

DOCUMENTS = "doc_id string, title string, text string, vector array<float>,"
DOCUMENTS += " numbers map<string,double>, categories map<string,array<string>>"
SEARCHES = (
    "search_key long, user_id string, time long, query string, results array<string>, engine_results array<string>"
)


@pytest.fixture
def make(spark):
    def make(vector=None, **vectors):
        typed = [(n, f"u{n}", 0, "cheap zebra" if n < 4 else "cheap", ["a", "bare"], None) for n in range(10)]
        documents = spark.createDataFrame([("a", "red hat", None, vector, {}, {})], DOCUMENTS)
        settings = Settings(lake="x", logs=[{"format": "clicks", "path": "x"}], vectors=vectors)
        return vocabulary.make_space(spark.createDataFrame(typed, SEARCHES), documents, settings)

    return make


def test_the_vocabulary_leaves_out_rare_words_and_only_documents_without_text_get_id_vectors(make):
    assert make()[1] == {"words": ["cheap", "hat", "red"], "embedded": ["bare"], "numbers": []}


def test_a_team_can_bring_its_own_word_and_document_vectors(make, tmp_path):
    (tmp_path / "words.txt").write_text("2 2\nHat 3 4\nred 1 0\n")
    space, _ = make([0.0, 2.0], words=str(tmp_path / "words.txt"))
    np.testing.assert_allclose(space.embed(query_terms(["hat"])), [[0.6, 0.8]])
    assert space.featurize([{"doc_id": "a", "title": "red", "vector": [0, 2]}])["vectors"].tolist() == [[0, 1]]
    with pytest.raises(BadInput, match="one width"):
        make([1.0, 2.0, 3.0], words=str(tmp_path / "words.txt"))


def test_no_one_direction_holds_most_of_the_word_vectors_variance():
    vectors = np.random.default_rng(0).normal(size=(500, 32)) * [12, *[1] * 31]
    shares = [np.linalg.svd(each, compute_uv=False) ** 2 for each in (vectors, vocabulary.levelled(vectors))]
    before, after = (each[0] / each.sum() for each in shares)
    assert before > 0.7 and after < 0.15


def test_a_long_query_matches_words_deep_in_a_long_description(spark):
    filler = " ".join(f"w{n}" for n in range(200))
    rows = [{"doc_id": doc, "title": "hat", "text": f"{filler} {end}"} for doc, end in (("a", "wool"), ("b", "straw"))]
    documents = spark.createDataFrame([(*row.values(), None, {}, {}) for row in rows], DOCUMENTS)
    settings = Settings(lake="x", logs=[{"format": "clicks", "path": "x"}])
    space, _ = vocabulary.make_space(spark.createDataFrame([], SEARCHES), documents, settings)
    catalogue = Catalogue(VectorSpace.load(space.dump()), space.featurize([BLANK_DOCUMENT, *rows]))
    asked = search(1, " ".join([*(f"x{n}" for n in range(20)), "straw"]), ["a", "b", "unknown"])
    found = dict(
        zip(feature_names(catalogue), featurize([], requests_of([asked]), catalogue)["features"].T, strict=True)
    )
    assert (found["body_match"] > 0).tolist() == (found["body_covered"] > 0).tolist() == [False, True, False]
