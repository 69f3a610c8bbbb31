import json
from pathlib import Path

import pytest

from slatewise.infra.text import query_key, tokens

CASES = json.loads((Path(__file__).parents[2] / "examples" / "query_keys.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["about"])
def test_the_published_query_key_cases_hold(case):
    assert query_key(case["typed"]) == case["key"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Málaga, the CAFÉ", ["malaga", "cafe"]),
        ("360安全卫士", ["360", "安全", "全卫", "卫士"]),
        ("東京タワー", ["東京", "京タ", "タワ", "ワー"]),
        ("แมว", ["แม", "มว"]),
        ("हिंदी गाना", ["हिंदी", "गाना"]),
        ("pizza🍕", ["pizza", "🍕"]),
        ("to be", ["to", "be"]),
    ],
)
def test_every_script_gives_useful_tokens(text, expected):
    assert tokens(text) == expected
