import shutil
from pathlib import Path

import pytest

from tests.ingest.test_ingest import table
from tests.support import Site

VENDORS = Path(__file__).parents[2] / "examples" / "vendors"
EXPECTED = {
    "ga4": {
        "searches": [
            ("418207731.1796119190", "wool socks", ["sock-1", "sock-2", "sock-3", "sock-4"]),
            ("902655148.1796119790", "750", ["mug-2"]),
        ],
        "clicks": [
            ("coat-1", 1, False),
            ("mug-1", 3, False),
            ("sock-2", 1, True),
            ("sock-2", 2, True),
            ("sock-2", 3, True),
        ],
    },
    "segment": {
        "searches": [
            ("anon-7c1e", "wool socks", ["sock-1", "sock-2", "sock-3"]),
            ("anon-d945", "rain jacket", ["coat-1", "coat-2"]),
        ],
        "clicks": [
            ("mug-1", 3, False),
            ("mug-2", 1, False),
            ("sock-2", 1, True),
            ("sock-2", 2, True),
            ("sock-2", 3, True),
        ],
    },
    "snowplow": {
        "searches": [
            ("3f0c9a52-6b1d-4e77-9a40-0d5e8c21b7aa", "wool socks", ["sock-1", "sock-2", "sock-3"]),
            ("b82e41d6-95c3-4f08-8d1b-67a0f3e9c254", "rain jacket", ["coat-1", "coat-2"]),
        ],
        "clicks": [
            ("mug-1", 3, False),
            ("mug-2", 1, False),
            ("sock-2", 1, True),
            ("sock-2", 2, True),
            ("sock-2", 3, True),
        ],
    },
    "algolia": {
        "searches": [
            ("anonymous-7c1e", "mug", ["mug-1", "mug-2"]),
            ("anonymous-7c1e", "wool socks", ["sock-1", "sock-2", "sock-3"]),
            ("anonymous-d945", "rain jacket", ["coat-1", "coat-2"]),
        ],
        "clicks": [
            ("coat-1", 1, True),
            ("coat-2", 1, True),
            ("mug-1", 3, True),
            ("mug-2", 1, False),
            ("sock-2", 1, True),
            ("sock-2", 2, True),
            ("sock-2", 3, True),
        ],
    },
    "google-retail": {
        "searches": [
            ("visitor-7c1e", "wool socks", ["sock-1", "sock-2", "sock-3", "sock-4"]),
            ("visitor-d945", "rain jacket", ["coat-1", "coat-2"]),
        ],
        "clicks": [
            ("mug-1", 3, False),
            ("mug-2", 1, False),
            ("sock-4", 1, True),
            ("sock-4", 2, True),
            ("sock-4", 3, True),
        ],
    },
    "elastic": {
        "searches": [
            ("user-7c1e", "wool socks", ["sock-1", "sock-2", "sock-3"]),
            ("user-d945", "cagoule", []),
            ("user-d945", "rain jacket", ["coat-1", "coat-2"]),
        ],
        "clicks": [("coat-1", 1, True), ("sock-2", 1, True)],
    },
    "shopify": {
        "searches": [
            ("u-1", "wool socks", ["merino-hiking-socks"]),
            ("u-2", "hiking", ["merino-hiking-socks", "ridge-rain-jacket"]),
        ],
        "clicks": [("merino-hiking-socks", 1, True), ("ridge-rain-jacket", 1, True)],
        "documents": [
            ("enamel-mug", "Enamel mug", None, {"price": 11}, {"vendor": ["fellside"], "type": ["kitchen"]}),
            (
                "merino-hiking-socks",
                "Merino hiking socks",
                "Warm & dry. Cushioned heel",
                {"price": 15.5},
                {"vendor": ["fellside"], "type": ["socks"], "tags": ["hiking", "wool"]},
            ),
            (
                "ridge-rain-jacket",
                "Ridge rain jacket",
                'Taped seams, 28" back.',
                {"price": 120},
                {"vendor": ["tarn works"], "type": ["jackets"], "tags": ["hiking", "waterproof"]},
            ),
        ],
    },
    "woocommerce": {
        "searches": [("u-1", "wool socks", ["101"]), ("u-2", "hiking", ["101", "110", "120"])],
        "clicks": [("101", 1, True), ("110", 1, True)],
        "documents": [
            (
                "101",
                "Merino hiking socks",
                "Warm & dry.",
                {"in_stock": 1},
                {"categories": ["clothing > socks", "gifts"], "tags": ["hiking", "wool"]},
            ),
            (
                "110",
                "Ridge rain jacket",
                "Taped seams. Two pockets.",  # WooCommerce writes a line break as a backslash and an n
                {"in_stock": 0, "price": 120},
                {"categories": ["clothing > jackets"], "tags": ["hiking", "waterproof"]},
            ),
            ("120", "Lakeland route guide", "Twelve walks.", {"in_stock": 1, "price": 6}, {"categories": ["guides"]}),
        ],
    },
}


@pytest.mark.parametrize("vendor", sorted(folder.name for folder in VENDORS.iterdir() if folder.is_dir()))
def test_a_vendors_example_settings_read_its_export(spark, tmp_path, vendor):
    folder = shutil.copytree(VENDORS / vendor, tmp_path / vendor, ignore=shutil.ignore_patterns("lake"))
    site = Site(folder / "slatewise.toml", folder / "lake")
    site.ok("ingest")
    found = {
        "searches": table(site, "searches", "user_id", "query", "results"),
        "clicks": table(site, "clicks", "doc_id", "grade", "shown"),
    }
    if "documents" in EXPECTED[vendor]:
        rows = table(site, "documents", "doc_id", "title", "text", "numbers", "categories")
        found["documents"] = [(*row, dict(numbers), dict(categories)) for *row, numbers, categories in rows]
    assert found == EXPECTED[vendor]
