"""The `publish` job, which applies the gate's decision and copies `staged/<release>/` into `published/`."""

from __future__ import annotations

from slatewise.evaluation.results import Evaluation
from slatewise.infra import clock
from slatewise.infra.lake import OWN_TABLES, InUse
from slatewise.infra.plan import Plan
from slatewise.infra.releases import Release, Releases, now
from slatewise.jobs.context import Context
from slatewise.jobs.night import reporting
from slatewise.scoring.release import INDEX

_PASSED = "it passed the gate: its tables are sound, and nothing is significantly worse than what is live or logged"


def publish(run: Context) -> Release:
    """Decide on the candidate, and return its row of `releases`, whether it went live or was rejected."""
    plan, releases = run.plan_for("publish"), Releases(run.lake)
    known, live, found = releases.find(plan.release), releases.live, reporting.evaluation_of(run, plan.release)
    objections = _objections(run, plan, found, live)
    # It was rejected only while the live release was held.
    cleared = known and known.status == "rejected" and not objections
    # The settings went back to what they were: this release is of the same data as the live one.
    returned = known and live and known.status == "superseded" and known.trained_until == live.trained_until
    if not known or cleared or returned:
        with run.job("publish", plan):
            known = _record(run, plan, releases, found, objections)
    tidy(run, releases, plan.release, run.lake.in_use())
    reporting.write_report(run, plan)
    return known


def _objections(run: Context, plan: Plan, found: Evaluation, live: Release | None) -> list[str]:
    if live and live.trained_until > clock.moment(plan.until, run.zone):
        return [f"it is a backfill, and the live release {live.release} is newer"]
    if live and live.held and not found.objections:
        return [f"{live.release} is held since a rollback; `slatewise resume` lets releases go live again"]
    return found.objections


def _record(run: Context, plan: Plan, releases: Releases, found: Evaluation, objections: list[str]) -> Release:
    """Add the candidate to `releases`, and make it live unless there are objections."""
    release = Release(
        release=plan.release,
        date=plan.date,
        status="rejected",
        reason="; ".join(objections) or _PASSED,
        created=now(),
        trained_until=clock.moment(plan.until, run.zone),
        figures=found.headline(),
    )
    if not objections:
        release.entity_index = (run.models(plan.release) / INDEX).url if plan.entities else None
        releases.go_live(run.spark, release, "superseded", f"replaced by {plan.release}")
    elif not releases.live:
        releases.copy(run.spark, "none")  # consumers find empty tables, not missing ones
    releases.all = [*(other for other in releases.all if other.release != plan.release), release]
    published = [other for other in releases.all if other.versions]
    for old in published[: -run.settings.keep_releases]:
        if old.status != "live":
            old.versions, old.entity_index = {}, None
    releases.commit(run.spark)
    return release


def tidy(run: Context, releases: Releases, current: str | None, in_use: InUse) -> None:
    """Delete the files of Slatewise's that neither a kept release nor a running command needs."""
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
