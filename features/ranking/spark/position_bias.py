"""Estimates each position's propensity, from like results that were shown at different positions.

Results are grouped into strata within which position says nothing about relevance. Mantel-Haenszel ratios compare
every two positions within the strata, and a Bradley-Terry fit around a power law reconciles them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.ranking import overlap
from slatewise.features.ranking.spark.shards import key_lists, keys, list_offsets
from slatewise.features.ranking.vector_space import Catalogue
from slatewise.infra.arrays import Array, Ragged, mix, pairs_among
from slatewise.infra.plan import PositionBias

POSITIONS, EXTENDED = 30, 100  # measured, and given by the fitted power law
SWAPPED = 5  # a swap is between two of this many top results
LEAST_PANEL_PROPENSITY = 0.2  # so no weight is above 5
LEAST_EVIDENCE, LEAST_RANDOMISED, LEAST_CONTROL = 30, 100, 1000
LEAST_UNCLICKED = 0.05  # the share of searches with no click, in a log that records them
SLOPE_SPREAD, POSITION_SPREAD = 0.3, 0.15  # prior deviations: of the power law's exponent, and of a position from it


class Stratum(IntEnum):
    """The kinds of stratum."""

    UNCONTROLLED = 0  # lists of one length, where relevance falls with position too
    NATURAL = 1  # one document under one query in lists of like length, wherever the engine happened to put it
    RANDOMISED = 2  # shuffled lists of one length, or the results that had one place before a random swap


def before_swap(place: Array, seed: Array, length: Array) -> Array:
    """Return where each result stood before the swap that `examples/swaps.py` makes from this seed."""
    one, other = seed % SWAPPED, seed // SWAPPED % SWAPPED
    moved = np.select([place == one, place == other], [other, one], place)
    return np.where(np.maximum(one, other) < length, moved, place)


def of_results(
    searches: DataFrame, control: str, catalogue: Callable[[], Catalogue], earlier: PositionBias | None = None
) -> PositionBias:
    """Estimate the bias of the result list from first pages. `earlier` is kept if the log now says far less.

    Where a list was re-ranked for its user, position does say something about relevance, so only its swap counts.
    """
    listed = searches.where("first_position = 1 and sort is null")
    as_engine = F.slice(activity.engine_order(), 1, F.size("results")) == F.col("results")
    in_control = F.col("variant") == control
    if listed.where(in_control).limit(LEAST_CONTROL).count() == LEAST_CONTROL:
        as_engine &= in_control
    seed = F.col("swap_seed").try_cast("long")
    marked = listed.withColumns({"natural": as_engine, "seed": F.when(seed >= 0, seed)})
    found = _estimate(marked, F.col("results"), activity.clicked_docs(), catalogue)
    if earlier and found.source != "randomised" and earlier.evidence >= max(4 * found.evidence, LEAST_EVIDENCE):
        return earlier
    return found.model_copy(update=_stopping(listed, found.propensity))


def _stopping(searches: DataFrame, propensity: list[float]) -> dict[str, object]:
    """Return what a click at each position costs in later clicks, where people stop once they have found something.

    The first result is always examined, so it shows that cost directly. Lower down, it shrinks with the clicks that are
    left to lose. A log that leaves out the searches with no click cannot tell.
    """
    clicked = F.coalesce(activity.clicked_docs(), F.array())
    hits = F.transform(F.slice("results", 1, POSITIONS), lambda doc, at: F.when(F.array_contains(clicked, doc), at))
    lists = searches.where("size(results) > 1").select(
        F.array_compact(hits).alias("places"), (F.size(clicked) == 0).alias("unclicked")
    )
    # Place -1 counts the searches, and -2 those with no click.
    marks = F.concat("places", F.array(F.lit(-1)), F.array_compact(F.array(F.when(F.col("unclicked"), -2))))
    counts = np.zeros((2, POSITIONS + 2))
    cells = lists.select(F.array_contains("places", 0).cast("int").alias("first"), F.explode(marks).alias("place"))
    for first, place, count in cells.groupBy("first", "place").count().collect():
        counts[first, place] = count
    clicks, (unclicked, total) = counts[:, :POSITIONS], counts[:, POSITIONS:].T
    only_clicked = bool(unclicked[0] < LEAST_UNCLICKED * total.sum())
    if only_clicked or not propensity or total.min() < LEAST_RANDOMISED or not clicks[:, 1:].any():
        return {"only_clicked": only_clicked}
    without, after = clicks[:, 1:].sum(axis=1) / total
    steps = max(without - after, 0) * clicks[:, 1:].sum(axis=0) / clicks[:, 1:].sum()
    steps = np.minimum(steps, -np.diff(propensity[:POSITIONS]))  # so a higher place is never worth less
    return {"displaced": np.append(steps[::-1].cumsum()[::-1], 0).round(4).tolist()}


def of_panels(searches: DataFrame) -> tuple[float, ...]:
    """Return the propensity of each slot of the entity panel, as weights; equal ones where the log cannot tell."""
    panels = searches.where("size(entities) > 0")
    if not panels.head():
        return (1.0,)
    none = {"seed": F.lit(None).cast("long"), "pinned": F.lit(None).cast("array<string>")}
    plain = panels.withColumns({"natural": F.lit(True), "shuffled": F.lit(False), **none})
    bias = _estimate(plain, F.col("entities"), F.col("clicks.entity_id"), Catalogue.blank)
    return (1.0,) if bias.source == "assumed" else tuple(np.maximum(bias.propensity, LEAST_PANEL_PROPENSITY).tolist())


def _cells(lists: pa.RecordBatch, catalogue: Catalogue) -> pa.Table:
    """Return the impressions and clicks of these lists, by kind of stratum, stratum and place."""
    shown, clicked = (key_lists(pa.chunked_array([lists[name]])) for name in ("shown", "clicked"))
    owner, place, length = shown.owner, shown.place, shown.lengths[shown.owner]
    clicks = pairs_among(clicked, shown.values, owner) >= 0
    natural, shuffled = (lists[name].fill_null(False).to_numpy(False)[owner] for name in ("natural", "shuffled"))
    seed = lists["seed"].fill_null(-1).to_numpy()[owner]
    # A result is clicked less below a near-copy of itself, which is no effect of its position.
    docs = shown.having(catalogue.rows(shown.values))
    context = (5 * overlap.nearest_above(docs, overlap.others(docs, catalogue), place)).astype(np.int64) // 2
    # It is also clicked less among many rivals, and only long lists have low positions.
    context = mix(context, (4 * np.log2(lists["length"].fill_null(1).to_numpy()[owner])).astype(np.int64))
    pair = mix(mix((keys(lists["query"]) ^ keys(lists["market"]))[owner], shown.values), context)
    # People treat a paid result differently, so it says nothing of its place.
    earned = pairs_among(key_lists(pa.chunked_array([lists["pinned"]])), shown.values, owner) < 0
    swap = mix(before_swap(place, seed, length), np.minimum(length, SWAPPED))
    kinds = (
        (Stratum.UNCONTROLLED, ~shuffled, length),
        (Stratum.NATURAL, natural & ~shuffled & (seed < 0), pair),
        (Stratum.RANDOMISED, shuffled | ((seed >= 0) & (place < SWAPPED)), np.where(shuffled, length, swap)),
    )
    rows = pa.concat_tables(
        pa.table({"kind": np.full(at.sum(), int(kind)), "stratum": key[at], "place": place[at], "c": 1 * clicks[at]})
        for kind, chosen, key in kinds
        for at in [chosen & earned]
    )
    totals = rows.group_by(["kind", "stratum", "place"], use_threads=False).aggregate([("c", "count"), ("c", "sum")])
    return totals.rename_columns({"c_count": "shown", "c_sum": "clicks"})


def _wins(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield, by kind of stratum, how much each position was clicked where another might have been."""
    total = np.zeros((len(Stratum), POSITIONS, POSITIONS))
    for batch in batches:
        flat, kinds = batch["cells"].flatten(), batch["kind"].to_numpy()
        place = Ragged(flat.field("place").to_numpy(), list_offsets(pa.chunked_array([batch["cells"]])))
        impressions, clicks = np.zeros((2, len(place), POSITIONS))
        impressions[place.owner, place.values] = flat.field("shown").to_numpy()
        clicks[place.owner, place.values] = flat.field("clicks").to_numpy()
        shares = clicks / impressions.sum(axis=1, keepdims=True)
        for kind in Stratum:
            total[kind] += shares[kinds == kind].T @ impressions[kinds == kind]
    yield pa.RecordBatch.from_pydict({"cell": np.arange(total.size), "wins": total.ravel()})


def _estimate(searches: DataFrame, shown: Column, clicked: Column, catalogue: Callable[[], Catalogue]) -> PositionBias:
    names = ("kind", "stratum", "place", "shown", "clicks")
    lists = searches.select(
        F.slice(shown, 1, POSITIONS).alias("shown"),
        F.size(shown).alias("length"),
        clicked.alias("clicked"),
        *("query", "market", "pinned", "natural", "shuffled", "seed"),
    )
    cells = lists.mapInArrow(
        lambda batches: (part for batch in batches for part in _cells(batch, catalogue()).select(names).to_batches()),
        ", ".join(f"{name} long" for name in names),
    )
    counted = cells.groupBy(*names[:3]).agg(F.sum("shown").alias("shown"), F.sum("clicks").alias("clicks"))
    strata = counted.groupBy("kind", "stratum").agg(
        F.collect_list(F.struct(*names[2:])).alias("cells"), F.sum("clicks").alias("clicks")
    )
    sums = strata.where("clicks > 0 and size(cells) > 1").mapInArrow(_wins, "cell long, wins double")
    table = np.zeros(len(Stratum) * POSITIONS * POSITIONS)
    for cell, value in sums.groupBy("cell").sum("wins").collect():
        table[cell] = round(value, 6)
    return reconcile(*table.reshape(-1, POSITIONS, POSITIONS) * (1 - np.eye(POSITIONS)))


def reconcile(uncontrolled: Array, natural: Array, randomised: Array) -> PositionBias:
    """Fit propensities to the best evidence that there is. With none, position explains half of the fall in clicks."""
    from sklearn.isotonic import isotonic_regression

    if not (uncontrolled + randomised).any():
        return PositionBias(source="no lists")
    assumed = max(_power_law(uncontrolled, 1.0, 1.0)[0], 0) / 2
    is_randomised = randomised.sum() >= LEAST_RANDOMISED
    wins = randomised if is_randomised else randomised + natural
    # The assumption gives way as evidence grows, or it would pull every estimate towards too little bias.
    slope, deviations, error = _power_law(wins, assumed, SLOPE_SPREAD * max(1, np.sqrt(wins.sum() / LEAST_RANDOMISED)))
    logs = np.pad(deviations, (0, EXTENDED - POSITIONS)) - slope * np.log(np.arange(1, EXTENDED + 1))
    falling = isotonic_regression(logs, increasing=False)
    return PositionBias(
        propensity=np.exp(falling - falling[0]).clip(0.005).round(4).tolist(),
        slope_error=round(error, 4),
        evidence=float(wins.sum()),
        source="randomised" if is_randomised else "natural" if wins.sum() >= LEAST_EVIDENCE else "assumed",
    )


def _power_law(wins: Array, usual_slope: float, spread: float) -> tuple[float, Array, float]:
    """Return the likeliest exponent, each position's deviation in logarithms, and the top five's error in slope."""
    design = np.column_stack([-np.log(np.arange(1, POSITIONS + 1)), np.eye(POSITIONS)])
    prior = np.append(usual_slope, np.zeros(POSITIONS))
    precision = np.append(spread, np.full(POSITIONS, POSITION_SPREAD)) ** -2
    found, met = np.zeros_like(prior), wins + wins.T
    for _ in range(30):  # Newton's method
        logs = design @ found
        chance = 1 / (1 + np.exp(logs - logs[:, None]))
        variance = met * chance * chance.T
        gradient = design.T @ (wins - met * chance).sum(axis=1) - precision * (found - prior)
        curvature = design.T @ (np.diag(variance.sum(axis=1)) - variance) @ design + np.diag(precision)
        found += np.linalg.solve(curvature, gradient)
    centred = design[:SWAPPED, 0] - design[:SWAPPED, 0].mean()
    contrast = centred @ design[:SWAPPED] / (centred @ centred)
    return float(found[0]), found[1:], float(np.sqrt(contrast @ np.linalg.solve(curvature, contrast)))
