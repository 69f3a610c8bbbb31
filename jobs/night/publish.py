"""The gate's decision, and `staged/<release>/` into `published/`."""

from __future__ import annotations

from typing import Any

from slatewise.infra import clock
from slatewise.infra.errors import Refused
from slatewise.infra.lake import OWN_TABLES, InUse
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Release, Releases, now
from slatewise.jobs.context import Context
from slatewise.jobs.night import reporting

_PASSED = "it passed the gate: its tables are sound, and nothing is significantly worse than what is live or logged"
_HELD = "is held since a rollback; `slatewise resume` lets releases go live again"


def publish(run: Context) -> dict[str, Any]:
    """Returns the metrics, with the release's `status` and `reason`."""
    with run.writing():
        plan, releases = run.plan_for("publish"), Releases(run.lake)
        known, live = releases.find(plan.release), releases.live
        waited = known and known.reason.endswith(_HELD) and not (live and live.held)
        # The settings went back to what they were: this release is of the same data as the live one.
        returned = known and live and known.status == "superseded" and known.trained_until == live.trained_until
        if not known or waited or returned:
            with run.timed("publish", plan):
                _decide(run, plan, releases)
        tidy(run, releases, plan.release, run.lake.in_use())
        return reporting.write_report(run, plan)


def _decide(run: Context, plan: Plan, releases: Releases) -> None:
    from slatewise.evaluation.gate import headline
    from slatewise.scoring.release import INDEX

    metrics, live = reporting.metrics_file(run, plan.release).read_json(), releases.live
    objections, until = metrics["objections"], clock.moment(plan.until, run.zone)
    if live and live.trained_until > until:
        objections = [f"it is a backfill, and the live release {live.release} is newer"]
    elif live and live.held and not objections:
        objections = [f"{live.release} {_HELD}"]
    reason = "; ".join(objections) or _PASSED
    release = Release(
        release=plan.release,
        date=plan.date,
        status="rejected",
        reason=reason,
        created=now(),
        trained_until=until,
        figures=headline(metrics),
    )
    if not objections:
        release.entity_index = (run.lake / "models" / plan.release / INDEX).url if plan.entities else None
        releases.go_live(run.spark, release, "superseded", f"replaced by {plan.release}")
    elif not live:
        releases.copy(run.spark, "none")  # consumers find empty tables, not missing ones
    releases.all = [*(other for other in releases.all if other.release != plan.release), release]
    published = [other for other in releases.all if other.versions]
    for old in published[: -run.settings.keep_releases]:
        if old.status != "live":
            old.versions, old.entity_index = {}, None
    releases.commit(run.spark)


def tidy(run: Context, releases: Releases, current: str | None, in_use: InUse) -> None:
    """Delete what Slatewise wrote, and neither a kept release nor a running command needs."""
    kept = [release for release in releases.all if release.versions]
    wanted = {current, *in_use.releases, *(release.release for release in kept)}
    run.lake.check_lease()
    for parent, names in (
        ("models", wanted),
        ("staged", wanted),
        ("reports", wanted | {release.release for release in releases.all}),
    ):
        for folder in run.lake.release_folders(parent):
            if folder.name not in names:
                folder.remove()
    for path in OWN_TABLES:
        name = path.removeprefix("published/")
        versions = (release.versions[name] for release in kept if name in release.versions)
        run.lake.table(path).vacuum(versions, in_use.since.get(path))


def raise_if_refused(metrics: dict[str, Any]) -> None:
    if metrics["status"] == "rejected":
        raise Refused(f"{metrics['release']} was not published: {metrics['reason']}.")
