"""The inputs of the models whose releases, in lake format 2, did not store their names. These lists never change."""

from __future__ import annotations

from itertools import product

_SIGNALS = [
    "own_clicks",
    "own_users",
    "own_recent",
    "own_results",
    "own_followers",
    "alias",
    "same_words",
    "name_words",
    "name_prefixes",
    "about",
    "led_words",
    "led_share",
    "led_prefixes",
    "led_grams",
    "result_words",
    "name_cover",
    "name_grams",
    "like_words",
    "like_words_lately",
    "like_results",
    "like_grams",
    "like_grams_lately",
    "linked",
    "graph",
]
PANEL_FEATURES = [
    *[
        "popularity",
        "trend",
        "queries",
        "in_results",
        "degree",
        "names",
        "name_length",
        "tags",
        "concept_clicked",
        "query_clicks",
        "query_words",
        "likest_words",
        "likest_grams",
    ],
    *(signal + suffix for signal in _SIGNALS for suffix in ("", "_of_best")),
    "panel_click_rate",
]
_SLTB = product(
    ("clicks", "topics"), ("session", "earlier", "both"), ("uniform", "decayed"), ("all", "same", "general", "specific")
)
SLTB_FEATURES = [*("_".join(("sltb", *parts)) for parts in _SLTB), "ptm"]
