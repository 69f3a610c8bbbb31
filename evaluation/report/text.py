"""The figures as plain text."""

from __future__ import annotations

from typing import Any

from slatewise.evaluation.report.tables import interval, number, percent, text_table
from slatewise.evaluation.results import GOALS, PATHS, SHUFFLED, Evaluation
from slatewise.scoring.rankers import RANKERS
from slatewise.serving.signals import RIVALS

SYSTEMS = {name: ranker.label for name, ranker in RANKERS.items()} | {
    "server": "Slatewise, server",
    "published": "Slatewise, tables",
}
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
_ENTITIES = {
    "mrr": "MRR",
    "hit_at_1": "hit@1",
    "hit_at_10": "hit@10",
    "hit_at_20": "hit@20",
    "hit_at_30": "hit@30",
    "recall_at_10": "recall@10",
    "concept_coverage": "under a concept",
}
Rows = list[list[str]]


def goals_of(systems: dict[str, Any]) -> list[str]:
    """Return clicks, and whichever of purchases and revenue there are figures for."""
    return [goal for goal in GOALS if goal == "clicks" or systems["logged"].get(f"{goal}_gain")]


def ranking_rows(systems: dict[str, Any]) -> Rows:
    goals = goals_of(systems)
    head = ["ranker", *(f"estimated {goal} [95%]" for goal in goals), *_RANKING.values(), "MAP over logged [95%]"]
    return [head] + [
        [
            label,
            *(percent(systems[name].get(f"{goal}_gain")) for goal in goals),
            *(number(systems[name][m]) for m in _RANKING),
            interval(systems[name]["gain"]),
        ]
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


def sales_basis(ranking: dict[str, Any]) -> str:
    awaited = f" and {ranking['purchases_awaited']:,} that the model still expects" * bool(ranking["purchases_awaited"])
    return f"on {ranking['purchases_logged']:,} held-out purchases{awaited}"


def coverage(served: dict[str, float]) -> str:
    slates = served["personal"] + served["shared"]
    return f"{slates:.0%} of searches found a slate, and {served.get('boosts', 0):.0%} boosts"


def _gains(ranking: dict[str, Any]) -> Rows:
    """Return the lines about gains: each path's gain, the best simple rival's, and MAP on the logged clicks."""
    systems, served, rows = ranking["systems"], ranking["served"], []
    if ranking["clicks"]["scorer"]:
        rival = max(RIVALS, key=lambda name: systems[name]["clicks_gain"]["value"])
        rows += [
            *([["clicks, server", percent(server)]] if (server := ranking["clicks"]["server"]) else []),
            [
                "clicks, scorer",
                f"{percent(ranking['clicks']['scorer'])} over the engine, estimated on {ranking['searches']:,} held-out"
                " searches with a click",
            ],
            ["clicks, tables", f"{percent(ranking['clicks']['tables'])}; {coverage(served)}"],
            ["best simple rival", f"{percent(systems[rival]['clicks_gain'])}: {SYSTEMS[rival]}"],
        ]
    for goal in goals_of(systems)[1:]:
        server, scorer, tables = (ranking[goal][path] for path in ("server", "scorer", "tables"))
        rows += [
            *([[f"{goal}, server", percent(server)]] if server else []),
            [f"{goal}, scorer", f"{percent(scorer)}, {sales_basis(ranking)}"],
            [f"{goal}, tables", percent(tables)],
        ]
    if ranking["purchases_logged"] and not ranking["purchases"]["scorer"]:
        rows.append(["purchases", f"no figure: the held-out searches have only {ranking['purchases_logged']}"])
    named = (each for each in ({"engine": "logged"} | PATHS).items() if each[1] in systems)
    rows.append(["logged MAP", ", ".join(f"{path} {number(systems[name]['map'])}" for path, name in named)])
    if (found := ranking["click_among_candidates"]) < 1:
        rows.append(["misses", f"{1 - found:.0%} of the held-out searches had no click among their candidates"])
    return rows


def backtest(found: dict[str, Any]) -> str:
    """Return the result of a back-test: each path and each rival, and then the notes of its night."""
    ranking = found["ranking"]
    if not ranking["systems"]:
        return f"No search since {found['from']} has a click on one of its results, so there is nothing to judge."
    head = f"Learned from before {found['from']}, and replayed {ranking['searches']:,} later searches with a click"
    names = [*reversed(PATHS.values()), *(name for name in SYSTEMS if name not in (*PATHS.values(), "personal"))]
    tables = [("", ranking["systems"]), (f"{SHUFFLED}, over their order", ranking["slices"].get(SHUFFLED))]
    parts = [
        text_table(
            [[title, *(f"estimated {goal} [95%]" for goal in goals_of(systems)), "logged MAP"]]
            + [
                [
                    SYSTEMS[n],
                    *(percent(systems[n][f"{goal}_gain"]) for goal in goals_of(systems)),
                    number(systems[n]["map"]),
                ]
                for n in names
                if n in systems
            ]
        )
        for title, systems in tables
        if systems
    ]
    notes = [text_table(list(found["notes"].items()))] if found["notes"] else []
    return "\n\n".join([head + " (simulated data)" * found["simulated"] + ".", *parts, *notes])


def explanations(found: dict[str, Any]) -> str:
    """Return each request's results with their moves and reasons."""
    lines = []
    for request in found["requests"]:
        lines += ["", f'Request {request["request_id"]}: "{request["query"]}"']
        for place, result in enumerate(request["results"], 1):
            move = (
                "stays"
                if place == result["was"]
                else f"{'up' if place < result['was'] else 'down'} from {result['was']}"
            )
            name = f"{result['title']} [{result['doc_id']}]" if result["title"] else result["doc_id"]
            lines.append(f"{place:>4}. {name}, {move}")
            for reason in result["reasons"]:
                lines.append(
                    f"{'' if reason['effect'] is None else format(reason['effect'], '+.2f'):>13}  {reason['text']}"
                )
    # Titles and queries are users' text, and may hold what a terminal would act on.
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines[1:])


def summary(metrics: dict[str, Any], lake: str) -> str:
    """Return the few lines that sum up a night in the terminal."""
    rows = [["release", f"{metrics['release']}: {metrics['status']}" + " (simulated data)" * metrics["simulated"]]]
    metrics = metrics | Evaluation.model_validate(metrics).as_json()
    ranking, entities = metrics["ranking"], metrics["entities"]
    rows += _gains(ranking) if ranking and ranking["systems"] else []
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
