"""Add boosts to the scores of the top hits inside Solr, with no change to your index.

POST the parameters with your own, as a form: they are too long for a URL.
"""

import heapq
import re
from collections.abc import Mapping

MOST = 1000  # the default limit is 1,024 clauses


def rerank(boosts: Mapping[str, float], weight: float, window: int = 50, id_field: str = "id") -> dict[str, str]:
    """Add weight × (boost + a constant) to each top hit. Lucene refuses a negative score."""
    if not weight >= 0:
        raise ValueError(f"The weight is {weight}. Give 0 or more.")
    kept = heapq.nlargest(MOST, boosts.items(), key=lambda item: (abs(item[1]), item[0]))
    shift = max([0.0, *(-boost for _, boost in kept)])

    def scores(sign: int, base: float) -> str:
        docs = (f'{_text(id_field)}:"{_text(doc)}"^={abs(boost):.6f}' for doc, boost in kept if sign * boost > 0)
        return " ".join([f"{{!lucene q.op=OR}}*:*^={base:.6f}", *docs])

    return {
        "rq": f"{{!rerank reRankQuery=$slatewise_boost reRankDocs={window} reRankWeight={weight}}}",
        "slatewise_boost": "{!func}sub(query($slatewise_up),query($slatewise_down))",
        "slatewise_up": scores(1, shift),
        "slatewise_down": scores(-1, 0),
    }


def _text(value: str) -> str:
    """Escape every sign, since Solr expands `${…}` even between quotes."""
    return re.sub(r"\W", r"\\\g<0>", value)
