import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise.features.ranking.requests import Requests
from slatewise.infra.arrays import IdMap
from slatewise.infra.store import pack, unpack
from slatewise.infra.text import keys_of
from slatewise.scoring.slates import merge
from slatewise.serving.rules import Condition, Rule, Rules, apply_slate
from tests.support import example

documented = example("slates")["apply_slate"]


def rule(action, docs, **more):
    return Rule(action, (Condition("doc_id", docs=IdMap(keys_of(docs))),), **more)


def served(*rules, max_move=None, new="", query="q", **columns):
    """The order of `abcdef`, which the ranker wants reversed."""
    stored = Rules.load(unpack(pack(Rules(rules, max_move).dump())))
    request, flags = Requests.single(query, "abcdef", 0, **columns), np.isin(list("abcdef"), list(new))
    scores = stored.arrange(request, np.arange(6.0), flags).scores
    assert sorted(scores) == list(range(6))
    return "".join("abcdef"[at] for at in np.argsort(-scores))


def test_a_sorted_list_and_a_requests_pins_stay_whatever_the_rules():
    assert served(rule("bury", "a"), sort="price") == "abcdef"
    assert served(rule("bury", "a"), rule("pin", "c", position=1), pinned=["a"]) == "acfedb"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], "fedcba"),
        ([rule("bury", "ef")], "dcbafe"),
        ([rule("boost", "ab")], "bafedc"),
        ([rule("pin", "b")], "fbedca"),
        ([rule("pin", "a", position=2)], "faedcb"),
        ([rule("pin", "ab", position=99)], "fedcba"),
        ([rule("boost", "a"), rule("bury", "af")], "aedcbf"),
        ([rule("bury", "f", query="other"), rule("bury", "e", query="q")], "fdcbae"),
        ([rule("bury", "f", market="south")], "fedcba"),
    ],
)
def test_rules_pin_boost_and_bury_and_the_first_that_matches_counts(rules, expected):
    assert served(*rules) == expected


def test_a_rule_reads_a_requests_result_attributes_and_context():
    out = Rule("bury", (Condition("stock", ["0"]), Condition("device", ["mobile"])))
    stock = [("stock", "f", "0"), ("stock", "e", "3")]
    assert served(out, attributes=[*stock, ("device", None, "mobile")]) == "edcbaf"
    assert served(out, attributes=stock) == "fedcba"


def test_the_catalogue_answers_where_a_request_does_not_and_alone_in_a_slate():
    out = Rule("bury", (Condition("stock", ["0"], docs=IdMap(keys_of("ef"))),))
    stock = [("stock", "f", "3"), ("stock", "d", "0")]
    assert served(out, attributes=stock) == "fcbaed"
    assert served(out) == served(*Rules((out,)).for_slates().rules, attributes=stock) == "dcbafe"


def test_a_limit_on_moves_binds_the_ranker_and_not_the_rules():
    assert served(max_move=0) == "abcdef" and served(max_move=1) == "badcfe"
    assert served(rule("bury", "a"), max_move=1) == "cbedfa"


def test_a_new_result_falls_one_place_for_each_that_its_list_has():
    assert served(new="b") == "febdca" and served(new="f") == "fedcba"
    assert served(new="ab") == "feabdc"


@given(
    st.lists(
        st.tuples(st.permutations(range(7)), st.integers(1, 7), st.sets(st.integers(0, 6), max_size=3)),
        min_size=1,
        max_size=4,
    ),
    st.integers(0, 6),
)
def test_the_scorer_and_the_documented_rule_give_one_order_within_the_limit(lists, max_move):
    results = [[f"d{n}" for n in range(length)] for _, length, _ in lists]
    pinned = [[f"d{n}" for n in pins] for _, _, pins in lists]
    requests = Requests.of(["q"] * len(lists), results, np.zeros(len(lists), int), columns={"pinned": pinned})
    wishes = np.concatenate([np.argsort(order)[:length] for order, length, _ in lists])
    scores = requests.docs.having(Rules((), max_move).arrange(requests, -1.0 * wishes).scores)
    for row, (order, _, _) in enumerate(lists):
        ours, slate = [results[row][at] for at in np.argsort(-scores[row])], [f"d{n}" for n in order]
        assert ours == documented(results[row], slate, pinned[row], max_move)
        assert ours == apply_slate(results[row], slate, pinned[row], max_move)
        assert all(abs(int(doc[1:]) - at) <= max_move * (doc not in pinned[row]) for at, doc in enumerate(ours))


def test_a_slate_keeps_each_lists_order_with_a_later_page_below_and_the_buried_last():
    def ranked(docs, *scores, tiers=(0, 0, 0)):
        return {"doc_ids": list(docs), "scores": scores, "tiers": tiers}

    docs, scores = merge([ranked("abc", 3, 2, 1, tiers=(0, 0, -1)), ranked("xby", 9.5, 9, 8), ranked("pqr", 7, 6, 5)])
    assert "".join(docs) == "axbypqrc" and (np.diff(scores) < 0).all()
