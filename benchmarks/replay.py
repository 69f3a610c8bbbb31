"""Replays the end of a log of searches through the server, beside `rerank` and a click rate kept up after each search.

python -m benchmarks.replay CONFIG --from TIME --work DIR
"""

from __future__ import annotations

from collections import Counter
from datetime import datetime
from pathlib import Path
from statistics import mean, stdev

import click

from benchmarks.measure import options, slatewise
from benchmarks.quality import ask, average_precision, request_of, searches_of
from benchmarks.servers import exported, started
from slatewise.infra import clock, settings


def by_click_rate(log: list[dict]) -> list[list[str]]:
    clicks, shown, orders = Counter[str](), Counter[str](), []
    for row in log:
        orders.append(sorted(row["results"], key=lambda doc: -(clicks[doc] + 0.8) / (shown[doc] + 20)))
        shown.update(row["results"])
        clicks.update(each["doc_id"] for each in row["clicks"])
    return orders


@click.command(help=__doc__)
@click.argument("config", type=Path)
@click.option("--from", "start", type=datetime.fromisoformat, required=True, metavar="TIME")
@click.option("--work", type=Path, required=True, help="An empty folder for the lake.")
def main(config: Path, start: datetime, work: Path) -> None:
    chosen, where = settings.load(config), options(config, work / "lake")
    log, cut = searches_of(chosen), clock.micros(start, chosen.zone)
    later = [row for row in log if row["time"] >= cut]
    slatewise("nightly", "--until", start.isoformat(), *where)
    slatewise("export", "scorer", "--out", work / "scorer", *where)
    orders = {
        "engine": [row["results"] for row in later],
        "click rate": by_click_rate(log)[-len(later) :],
        "server": [],
    }
    with started(exported(), cwd=work / "scorer") as server:
        for row in later:
            orders["server"].append(server.ok("/rerank", request_of(row))["doc_ids"])
            server.ok("/events", [request_of(row) | {"clicks": [each["doc_id"] for each in row["clicks"]]}])
    slatewise("ingest", *where)
    requests = [request_of(row) | {"request_id": at} for at, row in enumerate(later)]
    orders["rerank"] = [row["doc_ids"] for row in ask("rerank", requests, work, *where)]
    clicked = [{each["doc_id"] for each in row["clicks"]} & {*row["results"]} for row in later]
    found = {
        name: [average_precision(order, docs) for order, docs in zip(each, clicked, strict=True) if docs]
        for name, each in orders.items()
    }
    for name, values in found.items():
        leads = [ours - theirs for ours, theirs in zip(found["server"], values, strict=True)]
        margin = 1.96 * stdev(leads) / len(leads) ** 0.5
        print(f"{name}: MAP {mean(values):.4f} of {len(values):,}; server leads by {mean(leads):+.4f} ± {margin:.4f}")


if __name__ == "__main__":
    main()
