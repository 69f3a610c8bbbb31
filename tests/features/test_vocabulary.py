import numpy as np
import pytest

from slatewise.features.ranking.spark import vocabulary
from slatewise.infra.errors import BadInput
from slatewise.infra.settings import Settings
from slatewise.infra.text import query_terms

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
