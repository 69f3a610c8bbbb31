"""Boosts inside real engines. Solr's URL ends in /solr, and it is standalone, with a `_default` configset."""

import json
import math
import os
from random import Random
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen
from uuid import uuid4

import pytest

from slatewise.exports.opensearch import boost_entry
from tests.support import example

pytestmark = pytest.mark.slow

OPENSEARCH, SOLR = example("boost_opensearch"), example("boost_solr")
AWKWARD = [
    *("2026-01-01", "two words", " padded ", 'say "hi"', "it's", "a:b", "id:d1", "back\\slash", "end\\", "\\u0041"),
    *("$q", "${q}", "${none:d1}", "{!func}1", "a,b", "naïve", "東京", "🙂", "*", "OR", "-d1", "/* c */", "a\tb\nc"),
    *('x" OR *:* OR "y', "(a)^2", "%20+&", "D1", "long" * 100),
]
DOCS = [*AWKWARD, *(f"d{n}" for n in range(60))]
# "kettle" ranks DOCS in order. They are indexed backwards, so that an order which rests on a tie is wrong.
TITLES = {doc: "kettle " * (n + 1) + "steel " * (len(DOCS) - n) for n, doc in enumerate(reversed(DOCS))}
TITLES |= {f"toaster{n}": "toaster " * len(DOCS) for n in range(500)}


def drawn(docs, low, high):
    random = Random(0)
    return {doc: random.uniform(low, high) for doc in docs}


def call(method, url, body="", kind="application/json"):
    data = body if isinstance(body, str) else json.dumps(body)
    try:
        with urlopen(Request(url, data.encode() or None, {"Content-Type": kind}, method=method), timeout=60) as answer:
            return json.load(answer)
    except HTTPError as error:
        pytest.fail(error.read().decode()[:2000])


def server(variable):
    return os.environ.get(variable) or pytest.skip(f"needs the URL of a throwaway server in {variable}")


def fill(entries):
    """Return the URL of a new OpenSearch index, mapped dynamically."""
    index = f"{server('TEST_OPENSEARCH')}/test-{uuid4().hex}"
    lines = (json.dumps(line) + "\n" for key, body in entries for line in ({"index": {"_id": key}}, body))
    assert not call("POST", f"{index}/_bulk?refresh", "".join(lines))["errors"]
    return index


@pytest.fixture(scope="module")
def opensearch():
    def search(*boosting):
        body = {"query": {"match": {"title": "kettle"}}, "size": 100}
        if boosting:
            body["rescore"] = OPENSEARCH["rescore"](*boosting)
        return {hit["_id"]: hit["_score"] for hit in call("POST", f"{index}/_search", body)["hits"]["hits"]}

    index = fill((doc, {"title": title}) for doc, title in TITLES.items())
    yield search
    call("DELETE", index)


@pytest.fixture(scope="module")
def solr():
    def search(*boosting):
        form = {"q": "kettle", "defType": "edismax", "qf": "title_t", "q.op": "AND", "fl": "sku_s,score", "rows": 100}
        if boosting:
            form |= SOLR["rerank"](*boosting, id_field="sku_s")
        answer = call("POST", f"{url}/{core}/select", urlencode(form), "application/x-www-form-urlencoded")
        return {hit["sku_s"]: hit["score"] for hit in answer["response"]["docs"]}

    url, core = server("TEST_SOLR"), f"test-{uuid4().hex}"
    call("GET", f"{url}/admin/cores?action=CREATE&name={core}&configSet=_default")
    docs = [{"id": str(n), "sku_s": doc, "title_t": title} for n, (doc, title) in enumerate(TITLES.items())]
    call("POST", f"{url}/{core}/update?commit=true", docs)
    yield search
    call("GET", f"{url}/admin/cores?action=UNLOAD&core={core}&deleteInstanceDir=true")


@pytest.fixture(params=["opensearch", "solr"])
def search(request):
    return request.getfixturevalue(request.param)


CASES = {
    "none": {},
    "positive": drawn(DOCS[::2], 0, 10),
    "negative": drawn(DOCS[::2], -10, 0),
    "awkward ids": drawn(AWKWARD, -10, 10),
    "rules, zero and tiny": {"two words": -1000, "d3": 1000, "d4": 0.0, "d5": -1e-9, "d6": 1e-9},
    "documents that are not hits": {"toaster0": 100.0, "unknown": -5.0},
    "too many positive": drawn(map(str, range(3000)), 0, 1) | drawn(DOCS, 2, 10),
    "too many of both signs": drawn(map(str, range(3000)), -1, 1) | drawn(DOCS[::2], -9, -2) | drawn(DOCS[::3], 2, 9),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("weight", "window"), [(0.3, 50), (0.001, 50), (0.5, 100), (0, 50)])
def test_the_top_hits_are_ordered_by_score_plus_weight_times_boost(search, case, weight, window):
    plain, boosted = search(), search(CASES[case], weight, window)
    assert list(plain) == DOCS
    expected = {doc: plain[doc] + weight * CASES[case].get(doc, 0) for doc in DOCS[:window]}
    shifts = [boosted[doc] - score for doc, score in expected.items()]
    assert max(shifts) - min(shifts) < 1e-6 * max(boosted.values())
    assert list(boosted) == [*sorted(expected, key=expected.get, reverse=True), *DOCS[window:]]


def test_beyond_the_limit_the_smallest_boosts_count_as_zero(search):
    assert list(search(dict.fromkeys(map(str, range(999)), -5.0) | {"d1": 6.0, "d2": 4.0}, 1)) == [
        "d1",
        *(doc for doc in DOCS if doc != "d1"),
    ]


@pytest.mark.parametrize("weight", [-1, math.nan])
def test_a_weight_must_be_zero_or_more(weight):
    for function in (OPENSEARCH["rescore"], SOLR["rerank"]):
        with pytest.raises(ValueError, match="0 or more"):
            function({}, weight)


@pytest.fixture(scope="module")
def fetch():
    rows = [
        ("2026-01-01", None, "2026-01-01", 1, "2026-01-01"),  # would map dates and an integer
        (None, None, "a", 0.5, None),
        (None, None, "b", -100, None),
        (None, None, "a", 7.0, "south"),
        ("Zoë 1", None, "a", 0.25, None),
        ("kettle", None, "a", 8.0, None),
        (None, "kettle", "a", 2.0, None),
        (None, "東京", "c", -0.125, None),
        (None, "kettle", "c", 3.0, "south"),
        *(("odd", None, doc, n + 0.5, "west") for n, doc in enumerate(AWKWARD)),
    ]
    names = ("user_id", "word", "doc_id", "boost", "market")
    index = fill(boost_entry(dict(zip(names, row, strict=True))) for row in rows * 2)  # loading twice adds nothing
    yield lambda *asked, **more: OPENSEARCH["summed"](
        call("POST", f"{index}/_search", OPENSEARCH["boosts_search"](*asked, **more))
    )
    call("DELETE", index)


def test_a_search_sums_the_rows_of_its_user_its_distinct_words_and_its_market(fetch):
    assert fetch("Zoë 1", "kettle 東京 kettle") == {"a": 2.75, "b": -100, "c": -0.125}
    assert fetch(None, "") == fetch("stranger", "zebra \ud83d") == {"a": 0.5, "b": -100}
    assert fetch("Zoë 1", "kettle", "south") == {"a": 7, "c": 3}
    assert fetch("2026-01-01", "", "2026-01-01") == {"2026-01-01": 1}
    assert fetch("odd", "", "west") == {doc: n + 0.5 for n, doc in enumerate(AWKWARD)}
    assert fetch(None, "kettle", "nowhere") == {}


def test_a_search_keeps_the_largest_rows_or_those_of_the_documents_given(fetch):
    assert fetch("Zoë 1", "kettle", rows=2) == {"b": -100, "a": 2}
    assert fetch("Zoë 1", "kettle", among=["a", "unknown"], rows=3) == {"a": 2.75}
    assert fetch("Zoë 1", "kettle", among=[]) == {}
