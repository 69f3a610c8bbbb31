"""`slatewise backtest` on a log, and then the figures to set beside published ones: logged MAP and entity MRR.

python -m benchmarks.quality CONFIG --work DIR [--compare] [--hold-out-queries] [--encoder NAME]
"""

from __future__ import annotations

import json
import zlib
from collections import defaultdict
from pathlib import Path
from statistics import mean

import click

from benchmarks.measure import options, slatewise
from slatewise.infra import clock, settings
from slatewise.infra.store import Place
from slatewise.ingest.catalogues import CATALOGUES
from slatewise.ingest.files import discover
from slatewise.ingest.input_format import InputFormat
from slatewise.ingest.parse import Parser
from slatewise.ingest.read import LOGS
from slatewise.jobs.commands.backtest import LEARNED

RANKERS = ("slate", "own_clicks")


def rows_of(input_format: InputFormat, source: settings.Source, chosen: settings.Settings) -> list[dict]:
    parser = Parser(input_format, source, chosen.zone)
    batches = (
        batch for url in discover(Place(source.path)) for batch in parser.batches(url, parser.records(Place(url)))
    )
    return [row for batch in batches for row in batch.to_pylist()]


def searches_of(chosen: settings.Settings) -> list[dict]:
    """Each search with its clicks, or where none are logged each click, in order of time."""
    events = [row for log in chosen.logs for row in rows_of(LOGS[log.format], log, chosen)]
    searches, apart = (
        [row for row in events if row["kind"] == "search"],
        [row for row in events if row["kind"] == "click"],
    )
    by_id = defaultdict(list)
    for row in apart:
        by_id[row.get("search_id")] += row["clicks"]
    for row in searches:
        row["clicks"] = row.get("clicks") or by_id.get(row.get("search_id"), [])
    return sorted(searches or apart, key=lambda row: row["time"])


def write(file: Path, rows: list[dict]) -> Path:
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def ask(command: str, rows: list[dict], work: Path, *more: object) -> list[dict]:
    run = slatewise(command, "--input", write(work / "asked.jsonl", rows), "--output", work / "answered.jsonl", *more)
    print(f"  {command} of {len(rows):,} rows: {run.seconds:.0f} s")
    return [json.loads(line) for line in (work / "answered.jsonl").read_text().splitlines()]


def average_precision(order: list[str], clicked: set[str]) -> float:
    ranks = [at for at, doc in enumerate(order, 1) if doc in clicked]
    return mean(hit / rank for hit, rank in enumerate(ranks, 1))


def report(label: str, values: list[float], new: list[bool]) -> None:
    of_new = [value for value, is_new in zip(values, new, strict=True) if is_new]
    print(
        f"{label}: {mean(values):.4f} on {len(values):,}; new queries {mean(of_new or [0]):.4f} on {len(of_new):,}",
        flush=True,
    )


def request_of(search: dict) -> dict:
    """Return a parsed search as `rerank` reads it, with its context and its result attributes under their own names."""
    request = {name: search[name] for name in ("user_id", "time", "query", "results", "market", "pinned", "shuffled")}
    for entry in search["attributes"] or ():
        if entry["doc_id"] is None:
            request.setdefault(entry["name"], []).append(entry["value"])
        else:
            values = request.setdefault(entry["name"], [None] * len(search["results"]))
            values[search["results"].index(entry["doc_id"])] = entry["value"]
    return request


def judge_ranking(log: list[dict], cut: int, work: Path, where: list[object], rankers: tuple[str, ...]) -> None:
    typed, tests = set(), []
    for row in log:
        clicked = {click.get("doc_id") for click in row["clicks"]} & set(row["results"] or ())
        if row["time"] >= cut and clicked and len(row["results"]) > 1 and not row["sort"]:
            tests.append((row, clicked, (row["user_id"], row["query"]) not in typed))
        typed.add((row["user_id"], row["query"]))
    if not tests:
        return
    requests = [request_of(row) | {"request_id": at} for at, (row, _, _) in enumerate(tests)]
    new = [is_new for _, _, is_new in tests]
    report("logged order, MAP", [average_precision(row["results"], clicked) for row, clicked, _ in tests], new)
    for ranker in rankers:
        answers = ask("rerank", requests, work, "--ranker", ranker, "--logged-clicks", *where)
        precisions = [average_precision(a["doc_ids"], test[1]) for a, test in zip(answers, tests, strict=True)]
        report(f"{ranker}, knowing all before each search, MAP", precisions, new)


def judge_entities(
    learned: list[dict], tested: list[dict], chosen: settings.Settings, work: Path, where: list[object]
) -> None:
    documents = rows_of(CATALOGUES["documents"], chosen.documents, chosen) if chosen.documents else []
    entities = {row.get("doc_id"): row.get("entity_ids") for row in documents}
    tests = [
        (row["query"], entity)
        for row in tested
        for c in row["clicks"]
        for entity in ([c["entity_id"]] if c.get("entity_id") else entities.get(c["doc_id"]) or [])
    ]
    if tests:
        answers = ask("recommend", [{"query": query} for query, _ in tests], work, *where)
        ranks = [
            1 / (a["entity_ids"].index(entity) + 1) if entity in a["entity_ids"] else 0
            for a, (_, entity) in zip(answers, tests, strict=True)
        ]
        seen = {row["query"] for row in learned}
        report("entities, MRR@10", ranks, [query not in seen for query, _ in tests])


@click.command(help=__doc__)
@click.argument("config", type=Path)
@click.option("--work", type=Path, required=True, help="An empty folder for the lake.")
@click.option("--compare", is_flag=True, help="Also train LambdaMART and the other baselines.")
@click.option(
    "--hold-out-queries",
    is_flag=True,
    help="For a click log: hold out a third of the queries whole, not the latest rows.",
)
@click.option("--encoder", help="A text encoder to add to the settings.")
def main(config: Path, work: Path, compare: bool, hold_out_queries: bool, encoder: str | None) -> None:
    chosen, where = settings.load(config), options(config, work / "lake")
    where += ["--set", f"text.encoder={encoder}"] * bool(encoder)
    log = searches_of(chosen)
    cut = log[int(LEARNED * len(log))]["time"]
    held = [zlib.crc32(row["query"].encode()) % 3 == 0 if hold_out_queries else row["time"] >= cut for row in log]
    learned, tested = ([row for row, out in zip(log, held, strict=True) if out == side] for side in (False, True))
    work.mkdir(parents=True, exist_ok=True)
    if hold_out_queries:
        clicks = [{name: row[name] for name in ("user_id", "time", "query")} | row["clicks"][0] for row in learned]
        where += ["--set", f"logs.0.path={write(work / 'learned.jsonl', clicks)}", "--set", "logs.0.columns={}"]
        night = slatewise("nightly", *where)
    else:
        start = clock.moment(cut, chosen.zone).isoformat()
        night = slatewise("backtest", "--from", start, "--keep", work / "lake", *["--compare"] * compare, *where)
    print(f"  {night.seconds:.0f} s, {night.peak_gb:.1f} GB")
    judge_entities(learned, tested, chosen, work, where)
    judge_ranking(log, cut, work, where, (*RANKERS, *["sltb_ptm"] * compare))


if __name__ == "__main__":
    main()
