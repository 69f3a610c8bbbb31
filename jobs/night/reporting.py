"""The writing of a release's `metrics.json` and `report.html`, kept up to date with its status."""

from __future__ import annotations

from collections import Counter
from typing import Any

from slatewise.evaluation.report.page import render
from slatewise.evaluation.results import Evaluation
from slatewise.infra import clock
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Releases
from slatewise.infra.store import Place
from slatewise.jobs.context import Context


def metrics_file(run: Context, release: str) -> Place:
    return run.lake / f"reports/{release}/metrics.json"


def evaluation_of(run: Context, release: str) -> Evaluation:
    return Evaluation.model_validate(metrics_file(run, release).read_json())


def write_report(run: Context, plan: Plan) -> dict[str, Any]:
    file, releases, ledger = metrics_file(run, plan.release), Releases(run.lake), run.ledger()
    metrics, decided = file.read_json(), releases.find(plan.release)
    days = {
        str(day): summary.model_dump(include={"searches", "clicks", "orphans"})
        for day, summary in sorted(ledger.days.items())
        if plan.start <= day <= plan.date
    }
    kinds, reasons = (
        sum((getattr(stats, name) for stats in ledger.files.values()), Counter[str]()) for name in ("kinds", "reasons")
    )
    metrics.setdefault("data", {"rows": kinds.total(), "rejected": dict(reasons.most_common()), "days": days})
    metrics |= {
        "release": plan.release,
        "date": str(plan.date),
        "status": decided.status if decided else "candidate",
        "reason": decided.reason if decided else "; ".join(metrics["objections"]) or "not yet published",
        "simulated": run.settings.simulated,
        "trained_until": clock.moment(plan.until, run.zone).isoformat(),
        "judged": "before its last step, in which it also learned from the held-out searches",
        "warm_from": plan.warm_from,
        "notes": plan.notes,
        "seconds": plan.seconds,
        "slates_per_user": run.settings.slate.per_user,
        **plan.facts.model_dump(include={"bias", "validation", "slate_gain", "position_weight", "training", "index"}),
    }
    if file.read_json() != metrics or not (run.lake / f"reports/{plan.release}/report.html").exists():
        write_page(run, metrics)
        file.write_json(metrics)
    return dict(metrics)


def write_page(run: Context, metrics: dict[str, Any]) -> None:
    trend = [
        release.model_dump(include={"date", "figures", "status"})
        for release in Releases(run.lake).all
        if str(release.date) <= metrics["date"]
    ]
    (run.lake / f"reports/{metrics['release']}/report.html").write(render(metrics, trend[-60:]).encode())
