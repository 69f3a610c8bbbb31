"""The gate's decision, and `staged/<release>/` into `published/`."""

from __future__ import annotations

from typing import Any

from infra import clock
from infra.errors import BadInput, Refused
from infra.lake import OWN_TABLES, InUse
from infra.plan import Plan
from infra.releases import Release, Releases, now
from jobs import reporting
from jobs.context import Context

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
    from scoring.evaluation.gate import headline
    from scoring.release import INDEX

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


def rollback(run: Context, name: str | None) -> str:
    with run.writing():
        releases = Releases(run.lake)
        live = releases.require_live()
        kept = [release for release in releases.all if release.versions]
        earlier = [release for release in kept if release.status == "superseded" and release.created < live.created]
        target = next(
            (release for release in reversed(kept if name else earlier) if name in (None, release.release)), None
        )
        if not target:
            cause = f"{name} is not a kept release" if name else "There is no earlier release to go back to"
            raise BadInput(f"{cause}. Those kept are: {', '.join(release.release for release in kept)}.")
        if target is not live:
            releases.go_live(run.spark, target, "rolled_back", f"rolled back to {target.release}")
        target.held, target.reason = True, "restored by rollback"
        releases.commit(run.spark)
        return f"{target.release} is live, and held until `slatewise resume`."


def resume(run: Context) -> str:
    with run.writing():
        releases = Releases(run.lake)
        live = releases.require_live()
        if live.held:
            live.held = False
            releases.commit(run.spark)
        return f"{live.release} is live and not held: the next release that passes the gate replaces it."


def raise_if_refused(metrics: dict[str, Any]) -> None:
    if metrics["status"] == "rejected":
        raise Refused(f"{metrics['release']} was not published: {metrics['reason']}.")


if __name__ == "__main__":
    from jobs.cli import submitted

    submitted(__file__)
