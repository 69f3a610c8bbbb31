"""A linear ranker of a few matches of text, for lists about which clicks say little.

The networks lean on counts of clicks. Where there are none, what is left of them is mostly noise.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from slatewise.features.ranking import batches
from slatewise.infra.arrays import Array, Arrays, Ragged, mix
from slatewise.serving.ranking import Ranking
from slatewise.training.click_model import conditional_logit

ARRAYS = ("features", "labels", "slots", "docs_lengths", "words", "words_lengths")
_TEXT = re.compile(r"meaning_match(_of_head)?|.*_covered|body_match|terms_in_order|query_cosine")
_OTHER = re.compile(r"position|number_\d+")
LEAST_LIKELIHOOD = 10  # that the text must add
USUAL_SHARE, SHARE_SPREAD = 0.9, 0.3


def _weights(lists: Arrays, stages: Ranking) -> dict[str, float]:
    """Return each feature's weight, or none if text does not tell clicks apart."""
    docs, words = Ragged.load(lists | {"docs": lists["labels"]}, "docs"), Ragged.load(lists, "words")
    # A common query's lists repeat each other, so each counts for less.
    _, query, counts = np.unique(
        words.sum(mix(words.values.astype(np.int64), 1) >> 44), return_inverse=True, return_counts=True
    )
    gains = batches.GAINS[lists["labels"]] * (counts[query] ** -0.5 * (words.lengths > 0))[docs.owner]
    offset = np.log(stages.choices.click_model.of_slots(lists["slots"]))

    def fitted(names: list[str]) -> tuple[dict[str, float], float]:
        columns = [stages.feature(lists, name) for name in names]
        scale = np.array([np.std(each - (docs.sum(each) / docs.lengths)[docs.owner]) for each in columns]) + 0.01
        weights, likelihood = conditional_logit(docs, np.column_stack(columns) / scale, offset, gains, 0 * scale, 0.04)
        return dict(zip(names, (weights / scale).round(4).tolist(), strict=True)), likelihood

    other, text = (list(filter(kind.fullmatch, stages.choices.features)) for kind in (_OTHER, _TEXT))
    weights, likelihood = fitted(other + text)
    return weights if likelihood - fitted(other)[1] > LEAST_LIKELIHOOD else {}


def with_text(stages: Ranking, learned: Arrays, held_out: Arrays, blend: Array) -> Ranking:
    """Fit the text ranker on `learned`, and its share of cold lists on `held_out`, which `blend` scores."""
    if not (weights := _weights(learned, stages)):
        return stages
    stages = replace(stages, choices=replace(stages.choices, of_text=weights))
    offset = np.log(stages.choices.click_model.of_slots(held_out["slots"])) + blend
    gains, instead = batches.GAINS[held_out["labels"]] * stages.cold(held_out), stages.signal(held_out, "text") - blend
    docs, prior = Ragged.load(held_out, "docs"), np.array([USUAL_SHARE])
    (share,), _ = conditional_logit(docs, instead[:, None], offset, gains, prior, SHARE_SPREAD)
    return replace(stages, choices=replace(stages.choices, text_share=float(np.clip(share, 0, 1))))
