"""The jars that each version of Spark needs for Delta and for S3, fetched once into the user's cache."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from slatewise.infra.errors import BadInput

MAVEN = "https://repo1.maven.org/maven2"


class Jars(NamedTuple):
    """The Maven coordinates of the jars for one version of Spark."""

    delta: list[str]
    s3: list[str]


_S3 = [
    "org.apache.hadoop:hadoop-aws:3.5.0",
    "software.amazon.awssdk:bundle:2.35.4",
    "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
]
BY_SPARK = {
    (4, 2): Jars(["io.delta:delta-spark_4.2_2.13:4.4.1", "io.delta:delta-storage:4.4.1"], _S3),
    (4, 3): Jars(["io.delta:delta-spark_4.3_2.13:4.5.0", "io.delta:delta-storage:4.5.0"], _S3),
}
SHA256 = {
    "delta-spark_4.3_2.13:4.5.0": "2b764b00df8992ed9443aa7bd2a22c8de3ac09678ffa5b64875fa5f7fbbe8f14",
    "delta-storage:4.5.0": "995fb0ddb2b4bcbde287abe5094d75fb460df5b3e343e2a7bb2accd6b838a25e",
    "delta-spark_4.2_2.13:4.4.1": "2b1d2cd411bf0bbced64b96fe621f8ffce7bb6e394c8064ab783fc6edce449be",
    "delta-storage:4.4.1": "f585818d646cb3625b305270ec24f3e6f0b6ea63ed9bac1ae8f340f8faaeae8f",
    "hadoop-aws:3.5.0": "66bd9eefb938b1a1657487324b63c13df2d8b17164a1dd24e0ef37b905bc5baa",
    "bundle:2.35.4": "db4b55f24ad1b4e70f17eb1717a4de76a8dadc5a27d764be7c44ff67b2c1c677",
    "analyticsaccelerator-s3:1.3.1": "4959a9747cbb479c73c3ffbcd479bee5b014f8b2880994585a8693fb9d24675e",
}


def cache() -> Path:
    return Path(os.environ.get("SLATEWISE_CACHE", Path.home() / ".cache" / "slatewise"))


def spark_home() -> Path:
    """Return the installation that PySpark will start: SPARK_HOME, or else its own."""
    import pyspark

    return Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)


def spark_version() -> str:
    """Return the version of the installation that PySpark will start, which on a cluster is the cluster's."""
    import pyspark

    found = (re.fullmatch(r"spark-core_[\d.]+-(\d.*)\.jar", jar.name) for jar in spark_home().glob("jars/spark-core_*"))
    return next((name[1] for name in found if name), pyspark.__version__)


def check_spark(version: str) -> tuple[int, int]:
    """Return a Spark version's major and minor numbers. Raise if it is too old for Slatewise."""
    major, minor = map(int, re.findall(r"\d+", version)[:2])
    if (major, minor) < min(BY_SPARK):
        raise BadInput(
            f"Spark {version} at {spark_home()} is too old: Slatewise needs {_supported()}. Use a newer cluster, or"
            " unset SPARK_HOME to run on this machine."
        )
    return major, minor


def _supported() -> str:
    return "Spark {}.{} to {}.{}".format(*min(BY_SPARK), *max(BY_SPARK))


def needed(s3: bool) -> list[str]:
    """Return the local paths of the jars that Spark's installation lacks, downloading any that are not cached."""
    version, paths = check_spark(spark_version()), list[str]()
    for kind, installed in {"delta": "delta-spark*", **({"s3": "hadoop-aws*"} if s3 else {})}.items():
        if any(spark_home().glob(f"jars/{installed}.jar")):
            continue
        if version not in BY_SPARK:
            raise BadInput(
                f"Slatewise has {kind} jars for {_supported()}, and this is {spark_version()}. Put some that suit it in"
                f" {spark_home() / 'jars'}."
            )
        paths += map(_fetched, getattr(BY_SPARK[version], kind))
    return paths


def _fetched(coordinate: str) -> str:
    group, name, version = coordinate.split(":")
    path = cache() / "jars" / f"{name}-{version}.jar"
    if not path.exists():
        import pooch

        url = f"{os.environ.get('SLATEWISE_MAVEN', MAVEN)}/{group.replace('.', '/')}/{name}/{version}/{path.name}"
        try:
            pooch.retrieve(url, SHA256[f"{name}:{version}"], path.name, path.parent)
        except (OSError, ValueError) as error:
            advice = f"Put it in {path.parent}, or set SLATEWISE_MAVEN to a Maven mirror."
            raise BadInput(f"Could not download {path.name} ({type(error).__name__}). {advice}") from None
    return str(path)
