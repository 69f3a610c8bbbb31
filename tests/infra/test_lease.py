import json
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatewise.infra import lease
from slatewise.infra.errors import Busy
from slatewise.infra.lease import Lease
from slatewise.infra.store import Place


def test_a_second_run_is_refused_until_the_first_has_finished(tmp_path):
    with Lease(Place(str(tmp_path))), pytest.raises(Busy, match="in use by process"), Lease(Place(str(tmp_path))):
        pass
    with Lease(Place(str(tmp_path))) as held:
        held.check()


def test_a_killed_runs_lease_is_taken_over(tmp_path):
    code = f"import os; from slatewise.infra.lease import *; Lease(Place({str(tmp_path)!r})).__enter__(); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert list(tmp_path.iterdir())
    with Lease(Place(str(tmp_path))) as held:
        held.check()
    assert not list(tmp_path.iterdir())


def test_another_machines_lease_blocks_only_while_it_is_renewed(tmp_path):
    (tmp_path / "000000001").write_text(json.dumps({"host": "elsewhere", "pid": 1, "renewed": time.time()}))
    with pytest.raises(Busy, match="elsewhere"), Lease(Place(str(tmp_path))):
        pass
    (tmp_path / "000000001").write_text(json.dumps({"host": "elsewhere", "pid": 1, "renewed": time.time() - 301}))
    with Lease(Place(str(tmp_path))) as held:
        held.check()


def test_of_two_runs_that_start_together_exactly_one_goes_on(tmp_path):
    together = threading.Barrier(2)

    def start(_):
        together.wait()
        with ExitStack() as held:
            with suppress(Busy):
                held.enter_context(Lease(Place(str(tmp_path))))
                return together.wait() >= 0
            return together.wait() < 0

    with ThreadPoolExecutor(2) as pool:
        assert {sum(pool.map(start, range(2))) for _ in range(300)} == {1}


def test_a_stalled_run_neither_passes_its_check_nor_harms_a_later_lease(tmp_path):
    folder = Place(str(tmp_path))
    stalled = Lease(folder).__enter__()
    with patch.object(lease, "_is_alive", return_value=False), Lease(folder):
        pass
    with Lease(folder) as later:
        with pytest.raises(Busy, match="taken over"):
            stalled.check()
        stalled.__exit__()
        later.check()


class Turns:
    """Runs threads one file operation at a time, in a chosen order."""

    def __init__(self, works):
        self.go = {threading.Thread(target=self._run, args=[work]): threading.Semaphore(0) for work in works}
        self.paused, self.done = threading.Semaphore(0), set()
        for thread in self.go:
            thread.start()

    def _run(self, work):
        self.go[threading.current_thread()].acquire()
        try:
            work()
        finally:
            self.done.add(threading.current_thread())
            self.paused.release()

    def pause(self):
        if turn := self.go.get(threading.current_thread()):
            self.paused.release()
            turn.acquire()

    def step(self, choice):
        if waiting := [thread for thread in self.go if thread not in self.done]:
            self.go[waiting[choice % len(waiting)]].release()
            self.paused.acquire()
        return bool(waiting)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 6), st.booleans()), min_size=5, max_size=40))
def test_no_interleaving_lets_two_writers_pass_the_check(schedule):
    """Three runs take the lease twice each, and at any moment may take a live one for dead."""
    holding, lost, faults, seems_alive = set(), set(), [], [True]

    def run():
        for _ in range(2):
            with suppress(Busy), Lease(Place(folder)) as held:
                holding.add(held)
                held._beat()
                holding.remove(held)

    def pausing(operation):
        return lambda *arguments: turns.pause() or operation(*arguments)

    def passes(held):
        with suppress(Busy):
            return held.check() is None

    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches:
        for name in ("children", "read", "write_all", "remove"):
            patches.enter_context(patch.object(Place, name, pausing(getattr(Place, name))))
        patches.enter_context(patch.object(lease, "_is_alive", lambda run: "host" in run and seems_alive[0]))
        patches.enter_context(patch.object(lease.random, "uniform", return_value=0))
        turns = Turns([run] * 3)
        for choice, steps, seems_alive[0] in [*schedule, (0, 10_000, True)]:
            while (steps := steps - 1) >= 0 and turns.step(choice):
                passing = set(filter(passes, holding))
                faults += [passing] if len(passing) > 1 or passing & lost else []
                lost |= holding - passing
    assert not faults
