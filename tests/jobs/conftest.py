import shutil

import pytest

from tests.support import MARCH, Site, day, write_lines


@pytest.fixture(scope="session")
def two_days(spark, tmp_path_factory):
    site = Site.of(tmp_path_factory.mktemp("gate"), 'train.epochs = 2\n[[logs]]\nformat = "searches"\npath = "log"')
    for number in (1, 2):
        write_lines(site.config.parent / f"log/{number}.jsonl", day(number))
    write_lines(site.config.parent / "log/2b.jsonl", day(3, 1, time=MARCH + 2 * 86_400 + 2))
    site.ok("nightly")
    return site


@pytest.fixture
def site(two_days, tmp_path):
    shutil.copytree(two_days.config.parent, tmp_path / "site")
    return Site(tmp_path / "site/slatewise.toml", tmp_path / "site/lake")
