"""What operators do to log files, and what must come of it in `clean/`."""

import gzip
import json
import lzma
import os
from pathlib import Path

import pandas as pd
import pytest
from deltalake import write_deltalake
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.ingest.test_ingest import LOG, clicked, searched, site_with, table
from tests.jobs.faults import after_writes, disk_full
from tests.support import Site, write_lines

HEAD = "search_id,user_id,time,query,results\n"


def day(number, count=20, query="q"):
    return [f"{number}-{n},u{n % 7},2026-03-{number:02} 10:{n:02}:00,{query},a|b\n" for n in range(count)]


def days(first, last):
    return [row for number in range(first, last + 1) for row in day(number)]


@pytest.fixture
def log(spark, tmp_path):
    """A site whose log is a folder, and a function that writes one of its files."""

    def write(rows, name="searches.csv"):
        (tmp_path / "searches").mkdir(exist_ok=True)
        (tmp_path / "searches" / name).write_text(HEAD + "".join(rows))
        return tmp_path / "searches" / name

    return Site.of(tmp_path, LOG.format("searches")), write


def ids(site):
    return sorted(name for (name,) in table(site, "searches", "search_id"))


def named(rows):
    return sorted(row.split(",")[0] for row in rows)


def stored(site):
    return sum(row["rows"] for row in site.rows("events"))


def test_a_rotated_file_keeps_its_history_even_with_a_late_row_in_the_new_one(log):
    site, write = log
    write(days(1, 10))
    site.ok("ingest")
    write(after := ["late,u,2026-03-03 10:05:30,q,a\n", "tie,u,2026-03-10 10:19:00,q,a\n", *day(11)])
    site.ok("ingest")
    assert ids(site) == named(days(1, 10) + after)


@pytest.mark.parametrize(
    "again", [[-15, -1], [-3, -1], [25, *range(40, 60)]], ids=["a retry", "a short retry", "a rolling export"]
)
def test_old_rows_at_the_head_of_a_file_do_not_widen_the_period_that_it_replaces(log, again):
    site, write = log
    write(days(1, 3))
    site.ok("ingest")
    write([*(days(1, 3)[at] for at in again), *day(4)])
    site.ok("ingest")
    assert ids(site) == named(days(1, 4))


def frame(rows):
    return pd.DataFrame([row.strip().split(",") for row in rows], columns=HEAD.strip().split(",")).assign(clicks="a")


@pytest.mark.parametrize(
    ("columns", "change", "settings"),
    [
        (slice(1, None), lambda rows: rows.assign(session_id="s"), []),
        (slice(None), lambda rows: rows.assign(time=rows.time + ".250"), []),
        (slice(None), lambda rows: rows[::-1], ["--set", "timezone=Asia/Tokyo"]),
    ],
    ids=["a new column", "finer times", "another order and zone"],
)
def test_an_export_that_is_written_again_under_another_name_is_not_doubled(log, columns, change, settings):
    site, write = log
    rows, first = frame(days(1, 3)).iloc[:, columns], write([]).with_name("part-1.parquet")
    rows.to_parquet(first)
    site.ok("ingest")
    first.unlink()
    change(rows).to_parquet(first.with_name("part-2.parquet"), index=False)
    site.ok("ingest", *settings)
    assert (len(ids(site)), len(table(site, "clicks"))) == (60, 60)


def test_another_servers_file_for_the_same_seconds_replaces_nothing(log):
    site, write = log
    first = write(day(1), "a.csv")
    site.ok("ingest")
    first.unlink()
    write(other := [f"b{row}" for row in day(1)], "b.csv")
    site.ok("ingest")
    assert ids(site) == named(day(1) + other)


def test_what_else_a_log_folder_holds_is_understood(log):
    site, write = log
    live = write(day(1))
    site.lake = live.with_name("lake")
    site.ok("ingest")
    live.with_name("searches.csv.1.xz").write_bytes(lzma.compress((HEAD + "".join(days(1, 2))).encode()))
    live.write_text("\0" * 5000 + "".join(day(3)))  # truncated under its writer, so it has no header
    live.with_name("searches.csv.md5").write_text("d41d8cd98f00b204e9800998ecf8427e  searches.csv\n")
    live.with_name("current.csv").symlink_to("gone.csv")
    live.with_name("next.csv").write_text(HEAD[:14])
    write(["half,u,2026-0"], "today.csv")
    for rows in (day(5), day(4)):
        write_deltalake(live.with_name("table"), frame(rows), mode="overwrite")
    site.ok("ingest")
    assert ids(site) == named(days(1, 4)) and len(table(site, "rejected")) == 1


@pytest.mark.slow
def test_numbered_rotation_loses_no_day_and_stores_each_once(log):
    site, write = log
    for today in range(3, 6):
        for age, suffix in enumerate(["", ".1", ".2"]):
            write(day(today - age), f"searches.csv{suffix}")
        site.ok("ingest")
    assert ids(site) == named(days(1, 5)) and stored(site) == 100


@pytest.mark.slow
def test_a_rolling_export_corrects_its_own_period_and_leaves_the_rest(log):
    site, write = log
    write(days(1, 4))
    site.ok("ingest")
    edited = [row.replace(",q,", ",fixed,") if row.startswith("3-0,") else row for row in days(3, 5)]
    write(row for row in edited if not row.startswith("4-7,"))
    site.ok("ingest")
    assert ids(site) == [name for name in named(days(1, 5)) if name != "4-7"]
    assert [row for row in table(site, "searches", "search_id", "query") if row[1] != "q"] == [("3-0", "fixed")]


def test_a_file_whose_every_row_is_corrected_replaces_them(log):
    site, write = log
    write(day(1))
    site.ok("ingest")
    write(day(1, query="fixed"))
    site.ok("ingest")
    assert table(site, "searches", "query") == [("fixed",)] * 20


@pytest.mark.parametrize(
    "rows",
    [days(1, 3)[::3], [f"other{n},v,2026-03-0{n} 10:00:30,q,a\n" for n in (1, 2, 3)]],
    ids=["thinned", "other rows"],
)
def test_a_replacement_that_would_lose_much_stops_the_run_until_it_is_allowed(log, rows):
    site, write = log
    write(days(1, 3))
    site.ok("ingest")
    write(rows)
    before, refused = site.files(), site.run("ingest")
    assert (refused.code, site.files()) == (2, before) and "searches.csv has changed" in refused.err
    site.ok("ingest", "--set", "logs.0.allow_shrink=true")
    assert set(named(rows)) <= set(ids(site)) and len(ids(site)) < 25


@pytest.mark.parametrize("ingest_between", [False, True])
def test_a_file_that_is_compressed_and_read_in_another_zone_is_not_doubled(log, ingest_between):
    site, write = log
    file = write(row[row.index(",") :] for row in days(1, 3))  # no ids
    site.ok("ingest")
    Path(f"{file}.gz").write_bytes(gzip.compress(file.read_bytes()))
    file.unlink()
    if ingest_between:
        site.ok("ingest")
    site.ok("ingest", "--set", "timezone=Pacific/Auckland")
    assert [time.hour for (time,) in table(site, "searches", "time")] == [21] * 60


def test_a_row_that_was_read_half_written_gives_way_to_the_whole_one_after_rotation(log):
    site, write = log
    file = write([*day(1), ",u,2026-03-01 11:00:00,half,a"])
    site.ok("ingest")
    write([*day(1), ",u,2026-03-01 11:00:00,half,a|b|c\n"]).rename(f"{file}.1")
    write(day(2))
    site.ok("ingest")
    assert [row for row in table(site, "searches", "query", "results") if row[0] != "q"] == [("half", ["a", "b", "c"])]


def test_files_of_one_size_and_time_that_swap_names_are_read(log):
    site, write = log
    for number in (1, 2):
        os.utime(write(day(number)), (0, 0))
        site.ok("ingest")
    assert ids(site) == named(days(1, 2))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["/events", "ledger.json", "clean/searches"])
def test_a_rotation_whose_ingest_dies_is_finished_by_the_next(log, place):
    site, write = log
    write(days(1, 2))
    site.ok("ingest")
    write(day(3))
    with after_writes(lambda where: where.endswith(place) and disk_full(where)):
        assert site.run("ingest").code == 1
    write(days(3, 4))
    site.ok("ingest")
    assert ids(site) == named(days(1, 4)) and stored(site) == 80


UNREADABLE = [row.replace("2026-03", "soon") for row in day(28)]


@pytest.mark.parametrize("how", ["appended", "at the end of a first file", "a file of its own"])
def test_a_wholly_unreadable_day_stops_the_run_however_long_the_log(log, how):
    site, write = log
    write(days(1, 27))
    if how == "appended":
        site.ok("ingest")
    write(UNREADABLE, "other.csv") if how == "a file of its own" else write(days(1, 27) + UNREADABLE)
    refused = site.run("ingest")
    assert refused.code == 2 and "20 " in refused.err and "time is not ISO 8601" in refused.err


def test_one_bad_row_that_is_appended_does_not_stop_the_run_and_goes_once_it_is_corrected(log):
    site, write = log
    for last, rejected in (([], 0), (UNREADABLE[:1], 1), (day(3, 1), 0)):
        write(days(1, 2) + last)
        site.ok("ingest")
        assert len(table(site, "rejected")) == rejected


def test_one_position_of_zero_does_not_shift_a_log(spark, tmp_path):
    rows = [clicked(None, n, f"d{n % 3 + 1}", query="q", position=n % 3 + 1) for n in range(30)]
    site = site_with(tmp_path, clicks=[*rows, clicked(None, 40, "odd", query="q", position=0)])
    site.ok("ingest")
    assert set(table(site, "clicks", "doc_id", "position")) == {("d1", 1), ("d2", 2), ("d3", 3), ("odd", None)}


def test_one_row_from_years_later_does_not_push_the_history_out_of_the_window(log):
    site, write = log
    write([*(row.replace("2026", "2020") for row in days(1, 3)), "odd,u,2026-03-04 10:00:00,q,a\n"])
    site.ok("ingest")
    assert len(ids(site)) == 61


def test_one_file_may_be_two_logs(spark, tmp_path):
    write_lines(tmp_path / "both.jsonl", [searched("s", 0, doc_id="b")])
    site = Site.of(
        tmp_path, "".join(f'[[logs]]\nformat = "{f}"\npath = "both.jsonl"\n' for f in ("searches", "clicks"))
    )
    for _ in range(2):
        site.ok("ingest")
        assert (ids(site), table(site, "clicks", "doc_id", "position")) == (["s"], [("b", 2)])


class Server:
    """A folder of one server's log, and all that was ever written to it. Rows tie in time, and some come late."""

    def __init__(self, folder):
        self.folder, self.live, self.rows, self.read = folder, folder / "log.jsonl", [], set()
        folder.mkdir(parents=True)
        self.append(3)

    def others(self):
        return sorted(set(self.folder.iterdir()) - {self.live})

    def append(self, count):
        for n in range(len(self.rows), len(self.rows) + count):
            second = 20_000 * (n // 2) - 50_000 * (n % 5 == 4)
            name = f"{self.folder.name}-{n}"
            self.rows.append(json.dumps(searched(name if n % 3 else None, second, name, clicks=["a"] * (n % 2))) + "\n")
            with self.live.open("a") as file:
                file.write(self.rows[-1])

    def rotate(self, _):
        for file in sorted(self.folder.glob("log.jsonl.?"), reverse=True):
            file.rename(f"{self.live}.{int(file.name[-1]) + 1}")
        self.live.rename(f"{self.live}.1")
        self.live.touch()

    def copy_and_truncate(self, n):
        (self.folder / f"copy-{len(self.rows)}-{len(self.others())}-{n}.jsonl").write_bytes(self.live.read_bytes())
        self.live.write_text("")

    def rename(self, n):
        for file in self.others()[n % 2 :][:1]:
            if not (other := file.with_name(f"x{file.name}")).exists():
                file.rename(other)

    def compress(self, _):
        for file in self.others():
            if file.suffix != ".gz":
                with gzip.open(f"{file}.gz", "ab") as packed:
                    packed.write(file.read_bytes())
                file.unlink()

    def redeliver(self, n):
        with (self.folder / f"again-{len(self.rows)}-{n}.jsonl").open("w") as file:
            file.writelines(self.rows[-3 * n :])

    def delete_what_was_read(self, _):
        for file in self.folder.iterdir():
            if file.read_bytes() in self.read:
                file.write_text("") if file == self.live else file.unlink()

    def keep_the_tail(self, n):
        if self.live.read_bytes() in self.read:
            self.live.write_text("".join(self.live.read_text().splitlines(True)[-n:]))


OPERATIONS = ["append"] * 3 + [name for name in vars(Server) if name[0] != "_" and name not in ("others", "append")]
NIGHT = st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(1, 6)), min_size=1, max_size=4)
# Many servers share each ingest, since Spark's cost hardly depends on how many there are.
HISTORIES = st.lists(st.lists(NIGHT, min_size=4, max_size=4), min_size=25, max_size=25)


@pytest.mark.slow
@settings(max_examples=2, phases=[Phase.generate])
@given(HISTORIES)
def test_any_handling_of_the_files_gives_the_tables_of_the_plain_log(spark, tmp_path_factory, histories):
    folder = tmp_path_factory.mktemp("handled")
    site, plain = (Site.of(folder / name, LOG.format("searches")) for name in ("handled", "plain"))
    servers = [Server(folder / f"handled/searches/{n}") for n in range(len(histories))]
    for night in zip(*histories, strict=True):
        for server, operations in zip(servers, night, strict=True):
            for name, number in operations:
                getattr(server, name)(number)
            server.read = {file.read_bytes() for file in server.folder.iterdir()}
        site.ok("ingest")
    (folder / "plain/searches").write_text("".join(row for server in servers for row in server.rows))
    plain.ok("ingest")
    assert [table(site, name) for name in ("searches", "clicks")] == [
        table(plain, name) for name in ("searches", "clicks")
    ]


@settings(max_examples=3, phases=[Phase.generate])
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 2), st.integers(0, 5)), min_size=60, max_size=120))
def test_rows_read_are_those_kept_plus_duplicates_plus_rejected(spark, tmp_path_factory, rows):
    """Each row is a search's number, its file, and how it is spoilt, if at all."""
    site = Site.of(tmp_path_factory.mktemp("counted"), LOG.format("searches"))
    (logs := site.config.with_name("searches")).mkdir()
    spoil = [lambda line: line[:-9], lambda line: line.replace(b'"q"', b"{}")]
    for number, file, how in [(number, 0, 5) for number in range(100, 700)] + rows:
        line = json.dumps(searched(f"s{number}", number)).encode()
        with (logs / f"{file}.jsonl").open("ab") as opened:
            opened.write((spoil[how](line) if how < len(spoil) else line) + b"\n")
    written = [line for file in logs.iterdir() for line in file.read_bytes().splitlines()]
    good = [line for line in written if line.endswith(b'"q", "results": ["a", "b"]}')]
    assert json.loads(site.run("validate", "--json").out)["rows"] == {
        "read": len(written),
        "kept": len(set(good)),
        "duplicates": len(good) - len(set(good)),
        "rejected": len(written) - len(good),
        "kept_but_unused": 0,
    }
