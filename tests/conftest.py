import shutil

import pytest

from features.simulator.shop import Shop
from infra import session
from jobs.simulate import simulate
from tests.support import Site

SHOP = Shop(9_000, days=6)


@pytest.fixture(scope="session")
def spark():
    return session.start()


@pytest.fixture(scope="session")
def first_night(spark, tmp_path_factory):
    """A simulated shop with one release, made with the last day still to come. Do not change it."""
    folder = tmp_path_factory.mktemp("shop")
    site = Site(simulate(folder, SHOP), folder / "first")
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
