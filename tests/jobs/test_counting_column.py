"""A catalogue column that counts the log's own clicks."""

import json
from collections import Counter

import numpy as np

from tests.support import MARCH, Site, write_lines


def test_a_column_that_counts_clicks_to_date_is_left_out_and_named_and_an_honest_one_stays(spark, tmp_path):
    random = np.random.default_rng(0)
    quality, lists = random.random(300), [random.choice(300, 5, replace=False).tolist() for _ in range(2000)]
    clicks = [[doc for doc in docs if random.random() < quality[doc] / 2] for docs in lists]
    rows = ({"user_id": n % 200, "time": MARCH + 80 * n, "results": lists[n], "clicks": clicks[n]} for n in range(2000))
    write_lines(tmp_path / "log.jsonl", rows)
    reads = Counter(doc for each in clicks for doc in each)
    documents = ({"doc_id": doc, "title": "hat", "reads": reads[doc], "rating": quality[doc]} for doc in range(300))
    write_lines(tmp_path / "documents.jsonl", documents)
    catalogue = '[documents]\npath = "documents.jsonl"\nattributes = ["reads", "rating"]\n'
    site = Site.of(tmp_path, f'{catalogue}[[logs]]\nformat = "searches"\npath = "log.jsonl"')
    site.ok("ingest")
    site.ok("featurize")
    (models,) = (site.lake / "models").iterdir()
    assert json.loads((models / "plan.json").read_text())["notes"]["left out"].startswith("reads:")
    assert json.loads((models / "names.json").read_text())["numbers"] == ["rating"]
