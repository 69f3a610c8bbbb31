"""`rollback` and `resume`: making a kept release live again, and holding it."""

from __future__ import annotations

from slatewise.infra.errors import BadInput
from slatewise.infra.releases import Release, Releases
from slatewise.jobs.context import Context


def rollback(run: Context, name: str | None) -> Release:
    releases = Releases(run.lake)
    live = releases.require_live()
    kept = [release for release in releases.all if release.versions]
    earlier = [release for release in kept if release.status == "superseded" and release.created < live.created]
    target = next((release for release in reversed(kept if name else earlier) if name in (None, release.release)), None)
    if not target:
        cause = f"{name} is not a kept release" if name else "There is no earlier release to go back to"
        raise BadInput(f"{cause}. Those kept are: {', '.join(release.release for release in kept)}.")
    if target is not live:
        releases.go_live(run.spark, target, "rolled_back", f"rolled back to {target.release}")
    target.held, target.reason = True, "restored by rollback"
    releases.commit(run.spark)
    return target


def resume(run: Context) -> Release:
    releases = Releases(run.lake)
    live = releases.require_live()
    if live.held:
        live.held = False
        releases.commit(run.spark)
    return live
