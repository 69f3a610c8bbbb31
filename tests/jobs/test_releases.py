import pytest

from slatewise.infra.schemas import TABLES
from tests.support import Site, day, write_lines


def served(site):
    return {row["release"] for name in TABLES for row in site.rows(f"published/{name}")}


def test_a_rollback_restores_a_release_and_holds_it_until_resume(two_days, site, tmp_path):
    old = site.status()["live"]
    write_lines(site.config.parent / "log/3.jsonl", day(3))
    assert "no earlier release" in site.run("rollback").err
    site.ok("rollback", old)
    held = site.run("nightly")
    assert (held.code, served(site)) == (3, {old}) and "resume" in held.err
    site.ok("resume")
    site.ok("nightly")
    assert served(site) == {site.status()["live"]} != {old}
    site.ok("rollback")
    assert served(site) == {old} and [r["status"] for r in site.status()["releases"]] == ["rolled_back", "live"]
    request = [
        {"request_id": 1, "user_id": "u1", "time": "2026-03-02T12:00:00Z", "query": "q1", "results": list("abd")}
    ]
    assert site.ask("rerank", request, tmp_path) == two_days.ask("rerank", request, tmp_path)


@pytest.mark.slow
def test_a_day_without_clicks_is_refused_and_does_not_poison_the_next(spark, tmp_path):
    def write_day(number, clicks):
        rows = [
            {
                "user_id": n % 40,
                "time": f"2026-03-0{number}T10:{n // 4:02}:00",
                "query": "q",
                "results": ["a", "b"],
                "clicks": clicks,
            }
            for n in range(80)
        ]
        write_lines(tmp_path / f"log/{number}.jsonl", rows)

    site = Site.of(tmp_path, 'keep_releases = 2\n[[logs]]\nformat = "searches"\npath = "log"')
    write_day(1, ["a"]), write_day(2, ["a"])
    site.ok("nightly")
    good = served(site) - {None}
    write_day(3, [])
    refused = site.run("nightly")
    assert (refused.code, served(site)) == (3, good) and "usual clicks" in refused.err
    write_day(4, ["a"])
    site.ok("nightly")
    assert site.status()["live"].startswith("2026-03-04") and "2026-03-03" in site.metrics()["notes"]["days"]
    backfill = site.run("nightly", "--date", "2026-03-01")
    assert backfill.code == 3 and "backfill" in backfill.err and site.status()["live"].startswith("2026-03-04")
    write_day(5, ["a"])
    site.ok("nightly")
    kept = [release for release in site.status()["releases"] if release["versions"]]
    assert (
        sorted(path.name for path in (site.lake / "models").iterdir()) == sorted(release["release"] for release in kept)
        and len(kept) == 2
    )
    assert site.rows("published/user_profiles", kept[1]["versions"]["user_profiles"])


def test_a_first_release_whose_slates_do_harm_goes_live_without_them(spark, tmp_path):
    def row(n):
        """People click the second result. In the last hours, the engine changes its order for the common query."""
        query = "common" if n % 3 == 0 else f"rare {n}"
        results = [f"{query} {doc}" for doc in ("dacb" if n >= 1900 else "abcd")]
        when = {"user_id": n % 20, "time": 1772323200 + 300 * n}
        return when | {"query": query, "results": results, "clicks": [results[1]]}

    write_lines(tmp_path / "log.jsonl", map(row, range(2000)))
    site = Site.of(tmp_path, 'train.epochs = 2\n[[logs]]\nformat = "searches"\npath = "log.jsonl"')
    site.ok("nightly")
    assert "No personal or shared slates" in site.metrics()["notes"]["slates"]
    assert site.rows("published/user_profiles") and not site.rows("published/slates")
