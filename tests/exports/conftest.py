import shutil

import pytest

from benchmarks.servers import free_port, redis_server


@pytest.fixture(scope="session")
def exported(first_night, tmp_path_factory):
    """A release, its scorer, and the day after it ingested."""
    site = first_night.copy(tmp_path_factory.mktemp("exported") / "lake")
    site.ok("export", "scorer", "--out", site.lake.with_name("scorer"))
    site.ok("ingest")
    return site


@pytest.fixture
def redis_port():
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    return free_port()


@pytest.fixture
def redis_url(redis_port, tmp_path):
    with redis_server(redis_port, tmp_path):
        yield f"redis://127.0.0.1:{redis_port}"
