import pytest

from slatewise.infra import settings
from slatewise.infra.errors import BadInput

LEAST = 'lake = "lake"\n[[logs]]\nformat = "clicks"\npath = "logs/*.tsv"\n'


@pytest.fixture
def load(tmp_path):
    def load(text=LEAST, *overrides):
        (tmp_path / "s.toml").write_text(text)
        return settings.load(tmp_path / "s.toml", settings.assignments(overrides))

    return load


def test_paths_are_relative_to_the_file_and_urls_stay_as_they_are(load, tmp_path):
    chosen = load(LEAST, "lake=s3a://bucket/lake/", "train.epochs=3", "spark.spark.driver.memory=8g")
    assert (chosen.logs[0].path, chosen.lake, chosen.train.epochs) == (f"{tmp_path}/logs/*.tsv", "s3a://bucket/lake", 3)
    assert chosen.spark == {"spark.driver.memory": "8g"}


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("timzone = 1\n" + LEAST, "seed=0", "unknown setting 'timzone'; did you mean 'timezone'"),
        (LEAST, "train.epoch=3", "train: unknown setting 'epoch'; did you mean 'epochs'"),
        (LEAST, "timezone=Europe/Pariss", "did you mean 'Europe/Paris'"),
        (LEAST, "logs.3.path=x", "no such setting"),
        ('lake = "x"', "seed=0", "logs: this setting is required"),
        ("lake = ", "seed=0", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(load, text, override, message):
    with pytest.raises(BadInput, match=message):
        load(text, override)
