"""Features from a search's context, its user's attributes and its results' attributes, whatever their names."""

from __future__ import annotations

import numpy as np

from slatewise.features.ranking.attributes import CENTRED, DOC, IS_PAST, NAME, NUMBER, VALUE, level, signed_log
from slatewise.features.ranking.requests import RequestContext
from slatewise.infra.arrays import (
    Array,
    Arrays,
    Ragged,
    among,
    indices,
    largest,
    mix,
    numbered,
    or_zero,
    total,
)
from slatewise.infra.text import key_of

CONTEXT = "context: "  # before the name of each feature that is the same for a whole list
MOST_MATCHED, TASTE_CLICKS, TASTE_DECAY = 8, 32, 0.9


def _of_list(context: RequestContext) -> Arrays:
    entries, count, found = context.requests.attributes, len(context.requests), {}
    entries = entries.where(entries.values[:, DOC] == 0)
    for name, attribute in context.catalogue.space.attributes.context.items():
        own = entries.where(entries.values[:, NAME] == key_of(name))
        found[f"{name} given"] = np.log1p(own.lengths)
        if attribute.quantiles:
            found[name] = or_zero(level(_numbers(own.owner, own.values, count), attribute.quantiles))
        found |= {f"{name}={value}": own.sum(own.values[:, VALUE] == key_of(value)) for value in attribute.values}
    return {CONTEXT + name: values[context.asked] for name, values in found.items()}


def _numbers(owner: Array, entries: Array, size: int) -> Array:
    """Return the least number among each owner's entries, or NaN."""
    found = np.full(size, np.nan)
    np.fmin.at(found, owner, entries[:, NUMBER].view(np.float64))
    return found


def _extreme_above(docs: Ragged, values: Array) -> Array:
    """Return the greatest value above each in its list, or 0 where there is none."""
    grid = np.maximum.accumulate(docs.having(values).padded(max(docs.longest, 1), -np.inf), axis=1)
    return or_zero(grid[docs.owner, docs.place - 1]) * (docs.place > 0)


def _compared(name: str, docs: Ragged, numbers: Array, touched: Array) -> Arrays:
    """Compare each number with its list's, those above it, and those of the results that the user has looked at."""
    known = ~np.isnan(numbers)
    logs = or_zero(signed_log(numbers))
    count = np.maximum(docs.sum(known), 1)[docs.owner]
    centred = (logs - docs.sum(logs)[docs.owner] / count) * known
    spread = np.sqrt(docs.sum(centred**2)[docs.owner] / count)
    # The mean of the ranks from both ends, so that equal numbers do not give away the order of the list.
    down, up = (docs.ranks(np.where(known, sign * logs, -np.inf)) for sign in (1, -1))
    ties = numbered(mix(logs.view(np.int64), docs.owner))[1]
    rank = (np.bincount(ties, up - down) / np.bincount(ties))[ties]
    weight = known * np.where(touched > 0, np.exp(touched - largest(docs.owner, touched, len(docs))[docs.owner]), 0)
    weights = docs.sum(weight)[docs.owner]
    gap = (centred - docs.sum(weight * centred)[docs.owner] / np.maximum(weights, 1e-9)) * (weights > 0) * known
    least, most = (_extreme_above(docs, np.where(known, sign * centred, -np.inf)) * sign for sign in (-1, 1))
    before = np.cumsum(centred) - centred
    mean = (before - before[docs.offsets[docs.owner]]) / np.maximum(docs.place, 1)
    above = {"least": least, "most": most, "mean": mean}
    return {
        f"{name} against {which} above": (centred - each) * (known & (docs.place > 0)) for which, each in above.items()
    } | {
        f"{name} missing": ~known,
        f"{name} against list": centred,
        f"{name} deviations": centred / (spread + 0.01),
        f"{name} rank": rank / count * known,
        f"{name} against own": gap,
        f"{name} gap to own": np.abs(gap),
    }


def _taste(name: str, context: RequestContext, numbers: Array, clicked: Array, request: Array, weight: Array) -> Arrays:
    """Compare each number with those that the user's clicks had. `clicked` are their entries, each for a `request`."""
    logs, count, asked = signed_log(clicked[:, NUMBER].view(np.float64)), len(context.requests), context.asked
    weight = weight * ~np.isnan(logs)
    weights = total(request, weight, count)
    usual, leaning = (total(request, weight * or_zero(each), count) for each in (logs, clicked[:, CENTRED].view(float)))
    gap = or_zero(signed_log(numbers) - (usual / np.maximum(weights, 1e-9))[asked]) * (weights > 0)[asked]
    return {
        f"{name} against usual": gap,
        f"{name} gap to usual": np.abs(gap),
        f"{name} leaning": (leaning / (weights + 1))[asked],
    }


def _of_results(context: RequestContext, touched: Array) -> Arrays:
    (candidate, entries), found = context.candidate_entries, {}
    request, click, ago = context.latest_clicks(TASTE_CLICKS)
    clicked = context.history.click_entries.take(click)
    for name, attribute in context.catalogue.space.attributes.results.items():
        own = clicked.where(clicked.values[:, NAME] == key_of(name))
        at = indices((entries[:, NAME] == key_of(name)) & (entries[:, IS_PAST] == 0))
        if attribute.quantiles:
            numbers = _numbers(candidate[at], entries[at], context.size)
            found[name] = or_zero(level(numbers, attribute.quantiles))
            found |= _compared(name, context.docs, numbers, touched)
            found |= _taste(name, context, numbers, own.values, request[own.owner], TASTE_DECAY ** ago[own.owner])
            found[f"{name} fit"] = found[f"{name} leaning"] * found[f"{name} against list"]
        else:
            known = np.sort(mix(own.values[:, VALUE], request[own.owner]))
            keys = mix(entries[at, VALUE], context.asked[candidate[at]])
            times = known.searchsorted(keys, "right") - known.searchsorted(keys)
            found[f"{name} clicked"] = total(candidate[at], np.log1p(times), context.size)
        for value in attribute.values:
            found[f"{name}={value}"] = total(candidate[at], entries[at, VALUE] == key_of(value), context.size)
    return {f"result: {name}": values for name, values in found.items()}


def _matches(context: RequestContext) -> Arrays:
    """Count each candidate's categories, words and result attributes that are values of its context, as a filter is."""
    names = [name for name, each in context.catalogue.space.attributes.context.items() if not each.quantiles]
    if not names:
        return {}
    catalogue, entries, (candidate, own) = context.catalogue, context.requests.attributes, context.candidate_entries
    traits, terms = (each.take(context.candidate_rows) for each in (catalogue.trait_values, catalogue.terms))
    owner = np.concatenate([traits.owner, terms.owner, candidate])
    keys = mix(np.concatenate([traits.values, terms.values, own[:, VALUE]]), context.asked[owner])
    given = mix(entries.values[:, VALUE], entries.owner)
    return {
        f"matches {name}": np.log1p(
            total(owner, among(keys, given[entries.values[:, NAME] == key_of(name)]), context.size)
        )
        for name in names[:MOST_MATCHED]
    }


def features(context: RequestContext, touched: Array) -> Arrays:
    """Return the features. `touched` is how lately the user clicked or viewed each candidate, or 0."""
    space = context.catalogue.space.attributes
    if not (space.context or space.results or space.traits):
        return {}
    traits = context.candidate_traits
    found = {f"is {trait}": traits.sum(traits.values == key_of(trait)) for trait in space.traits}
    return found | _of_list(context) | _of_results(context, touched) | _matches(context)
