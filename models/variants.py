"""The variants of the hierarchical RNN that its paper compares. Reading this table needs no Torch."""

from __future__ import annotations

from typing import NamedTuple


class Variant(NamedTuple):
    label: str
    short_term: bool
    long_term: bool
    attention: bool


PAPER_VARIANTS = {
    "features": Variant("four features only", False, False, False),
    "hrnn_short": Variant("HRNN, short-term", True, False, False),
    "hrnn_long": Variant("HRNN, long-term", False, True, False),
    "hrnn": Variant("HRNN", True, True, False),
    "hrnn_qa": Variant("HRNN with attention", True, True, True),
}
VARIANTS = PAPER_VARIANTS | {"personal": Variant("personal ranker", True, True, True)}
