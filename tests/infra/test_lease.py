import json
import subprocess
import sys
import time

import pytest

from infra.errors import Busy
from infra.lease import Lease
from infra.store import Place


def test_a_second_run_is_refused_until_the_first_has_finished(tmp_path):
    with Lease(Place(str(tmp_path))), pytest.raises(Busy, match="in use by process"), Lease(Place(str(tmp_path))):
        pass
    with Lease(Place(str(tmp_path))) as lease:
        lease.check()


def test_a_killed_runs_lease_is_taken_over(tmp_path):
    code = f"import os; from infra.lease import *; Lease(Place({str(tmp_path)!r})).__enter__(); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    with Lease(Place(str(tmp_path))) as lease:
        assert lease.file.name == "000000002"


def test_another_machines_lease_blocks_only_while_it_is_renewed(tmp_path):
    (tmp_path / "000000001").write_text(json.dumps({"host": "elsewhere", "pid": 1, "renewed": time.time()}))
    with pytest.raises(Busy, match="elsewhere"), Lease(Place(str(tmp_path))):
        pass
    (tmp_path / "000000001").write_text(json.dumps({"host": "elsewhere", "pid": 1, "renewed": time.time() - 301}))
    with Lease(Place(str(tmp_path))) as lease:
        (tmp_path / "000000003").write_text("{}")
        with pytest.raises(Busy, match="taken over"):
            lease.check()
