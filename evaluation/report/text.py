"""The figures as plain text."""

from __future__ import annotations

from typing import Any

from slatewise.evaluation.report.tables import interval, number, text_table
from slatewise.scoring.rankers import RANKERS

SYSTEMS = {name: ranker.label for name, ranker in RANKERS.items()} | {"published": "Slatewise, as published"}
_RANKING = {
    "map": "MAP",
    "mrr": "MRR",
    "p_at_1": "P@1",
    "ndcg_at_10": "NDCG@10",
    "mean_rank": "mean rank",
    "better": "#Better",
    "worse": "#Worse",
    "p_improve": "P-Improve",
}
_ENTITIES = {"mrr": "MRR", "hit_at_1": "hit@1", "hit_at_10": "hit@10", "recall_at_10": "recall@10"}
Rows = list[list[str]]


def ranking_rows(systems: dict[str, Any]) -> Rows:
    head = ["ranker", *_RANKING.values(), "MAP over logged [95%]"]
    return [head] + [
        [label, *(number(systems[name][m]) for m in _RANKING), interval(systems[name]["gain"])]
        for name, label in SYSTEMS.items()
        if name in systems
    ]


def entity_rows(systems: dict[str, Any]) -> Rows:
    ordered = sorted(systems.items(), key=lambda item: item[1]["mrr"] or 0)
    return [["system", *_ENTITIES.values(), "MRR over clicks, then BM25 [95%]"]] + [
        [name, *(number(row[m]) for m in _ENTITIES), interval(row["gain"])] for name, row in ordered
    ]


def slice_rows(part: dict[str, Any], metric: str) -> Rows:
    slices = part["slices"]
    names = [name for name in SYSTEMS if name in part["systems"]] if metric == "map" else list(part["systems"])
    rows = [
        [SYSTEMS.get(name, name), *(number(table.get(name, {}).get(metric)) for table in slices.values())]
        for name in names
    ]
    return [[metric.upper(), *slices], *(row for row in rows if set(row[1:]) - {"–"})]


def comparison(metrics: dict[str, Any]) -> str:
    """Return the tables that compare all rankers and all entity systems, overall and by slice."""
    tables = []
    for part, rows, metric in (("ranking", ranking_rows, "map"), ("entities", entity_rows, "mrr")):
        if metrics[part] and metrics[part]["searches"]:
            tables += [
                (
                    f"{part.capitalize()}, on {metrics[part]['searches']:,} held-out"
                    f" searches\n{text_table(rows(metrics[part]['systems']))}"
                ),
                text_table(slice_rows(metrics[part], metric)),
            ]
    return "\n\n".join(tables) or "No held-out search has a click, so there is nothing to compare."


def summary(metrics: dict[str, Any], lake: str) -> str:
    """Return the few lines that sum up a night in the terminal."""
    rows = [["release", f"{metrics['release']}: {metrics['status']}" + " (simulated data)" * metrics["simulated"]]]
    ranking, entities = metrics["ranking"], metrics["entities"]
    if ranking and ranking["systems"]:
        systems, served = ranking["systems"], ranking["served"]
        rows += [
            ["MAP, logged", f"{number(systems['logged']['map'])} on {ranking['searches']:,} held-out searches"],
            ["MAP, live", f"{number(systems['slate']['map'])}  {interval(systems['slate']['gain'])}"],
            [
                "as published",
                (
                    f"{number(systems['published']['map'])}  {interval(systems['published']['gain'])};"
                    f" {served['personal']:.0%} found a personal slate"
                ),
            ],
        ]
        if ranking["click_among_candidates"] < 1:
            rows.append(
                ["misses", f"{1 - ranking['click_among_candidates']:.0%} of those had no click among their candidates"]
            )
    if entities and entities["systems"]:
        rows.append(
            [
                "entity MRR",
                (
                    f"{number(entities['systems']['panel']['mrr'])}  {interval(entities['systems']['panel']['gain'])}"
                    " over past clicks, then BM25"
                ),
            ]
        )
    rows += [[part, note] for part, note in metrics["notes"].items()]
    rows += [["rows", ", ".join(f"{name} {checks['rows']:,}" for name, checks in metrics["tables"].items())]]
    rows += [
        ["seconds", ", ".join(f"{job} {seconds:.0f}" for job, seconds in metrics["seconds"].items())],
        ["report", f"{lake}/reports/{metrics['release']}/report.html"],
    ]
    return text_table(rows)
