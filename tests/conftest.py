import shutil

import pytest
from hypothesis import HealthCheck, settings

from slatewise.infra import session
from slatewise.infra.settings import Settings
from slatewise.jobs.commands.simulate import simulate
from slatewise.simulator.trade import TradingShop
from tests.support import Site, write_lines

SHOP = TradingShop(9_000, days=6)
RULES = """
[[rules]]
action = "bury"
query = "Kettle"
where = { brand = ["Quill"] }

[[rules]]
action = "boost"
where = { discount = [99] }
"""

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    # One session runs every night of the suite, planning as for a large log. Other processes plan for a tiny one.
    chosen = {"driver.memory": "5g", "sql.adaptive.enabled": True, "sql.shuffle.partitions": 4}
    return session.start(Settings(lake="unused", logs=[{"format": "clicks", "path": "unused"}], spark=chosen))


@pytest.fixture(scope="session")
def first_night(spark, tmp_path_factory):
    """A simulated shop with one release, made with the last day still to come. Do not change it."""
    folder = tmp_path_factory.mktemp("shop")
    site = Site(simulate(folder, SHOP), folder / "first")
    site.config.write_text(site.config.read_text() + "[train]\nepochs = 5\n" + RULES)
    typed = {"query": "zebra socks", "results": ["d0", "d3"], "clicks": ["d3"]}
    rare = [typed | {"user_id": f"shopper-{n % 4}", "time": f"2026-06-29T23:{n:02}:00Z"} for n in range(24)]
    write_lines(folder / "logs/searches/rare.json", [*rare, typed | {"user_id": "shopper-17", "time": "never"}])
    site.ok("nightly", "--date", "2026-06-29")
    return site


@pytest.fixture(scope="session")
def shop(first_night):
    """The same shop after a second night. Do not change it."""
    site = first_night.copy(first_night.lake.with_name("second"))
    site.ok("nightly")
    return site


@pytest.fixture
def own_shop(shop, tmp_path):
    yield shop.copy(tmp_path / "lake")
    shutil.rmtree(tmp_path / "lake")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send all tests of a site to one worker, so that its nights are run once."""
    for item in items:
        site = next((name for name in ("first_night", "two_days") if name in item.fixturenames), item.path.stem)
        item.add_marker(pytest.mark.xdist_group(site))
