"""Java and the jars that Spark needs, fetched once into the user's cache."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

from infra.errors import BadInput
from infra.plan import digest

MAVEN = "https://repo1.maven.org/maven2"
# Maven coordinates, and the SHA-256 of each jar.
DELTA = {
    "io.delta:delta-spark_2.13:4.0.1": "a1e76860b19fe1e6b205a4ea7a9099a2f9575d39bb71d49b3e679b299d0efb91",
    "io.delta:delta-storage:4.0.1": "ecc42c5aaa51c423312d9e4e48aa4a12b34740bf2c37de0e8f279277ec3d12e4",
}
S3 = {
    "org.apache.hadoop:hadoop-aws:3.4.1": "01334a07e179cae2b7e251f24857f11e3759108c9d6a79dcbe362a4295227da2",
    "software.amazon.awssdk:bundle:2.24.6": "890bf9f2a80488f7a8aa8277d64d13a9ea3a3cdff8607ef3b63a878d8b467b41",
}
SUPPORTED = (17, 21)


def cache() -> Path:
    return Path(os.environ.get("SLATEWISE_CACHE", Path.home() / ".cache" / "slatewise"))


def _version(program: str | None) -> int | None:
    if not program or not os.access(program, os.X_OK):
        return None
    said = subprocess.run([program, "-version"], capture_output=True, text=True).stderr
    return int(found[1]) if (found := re.search(r'version "(?:1\.)?(\d+)', said)) else None


def _program() -> str | None:
    return f"{home}/bin/java" if (home := os.environ.get("JAVA_HOME")) else shutil.which("java")


def find() -> tuple[str, int]:
    """The Java that Spark will start, and its version. One installed by `install` becomes JAVA_HOME."""
    program = _program()
    if (version := _version(program)) in SUPPORTED:
        return str(program), version
    for installed in sorted((cache() / "java").glob("**/bin/java")):
        os.environ["JAVA_HOME"] = str(installed.parents[1])
        return str(installed), SUPPORTED[0]
    found = f"{program} is Java {version}" if version else f"there is none at {program or 'PATH'}"
    raise BadInput(f"Spark needs Java 17 or 21, and {found}. Run `slatewise doctor --install`, or set JAVA_HOME.")


def install() -> None:
    """From conda-forge where micromamba is at hand, else from Adoptium."""
    import jdk

    folder = str(cache() / "java")
    try:
        if shutil.which("micromamba"):
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", f"openjdk={SUPPORTED[0]}"],
                check=True,
            )
        else:
            jdk.install(str(SUPPORTED[0]), jre=True, path=folder)
    except (jdk.JdkError, OSError, subprocess.CalledProcessError) as error:
        raise BadInput(f"Could not download Java ({error}). Install a Java 17 runtime and set JAVA_HOME.") from None


def jars(wanted: dict[str, str]) -> list[str]:
    """Local paths of the jars, leaving out those that Spark's own installation has."""
    from pyspark.find_spark_home import _find_spark_home

    paths = []
    for coordinate, checksum in wanted.items():
        group, name, version = coordinate.split(":")
        path = cache() / "jars" / f"{name}-{version}.jar"
        if not any(Path(_find_spark_home(), "jars").glob(f"{name}-*.jar")):
            if not path.exists():
                _fetch(f"{group.replace('.', '/')}/{name}/{version}/{path.name}", checksum, path)
            paths.append(str(path))
    return paths


def class_archive() -> Path:
    """Where `infra.rehearsal` leaves its archive for the Java that `find` chose and this PySpark."""
    from pyspark.find_spark_home import _find_spark_home

    installed = [Path(program or "").resolve() for program in (_program(), _find_spark_home())]
    return cache() / "classes" / f"{digest([(str(path), path.stat().st_mtime) for path in installed], DELTA)}.jsa"


def _fetch(address: str, checksum: str, path: Path) -> None:
    import pooch

    try:
        pooch.retrieve(f"{os.environ.get('SLATEWISE_MAVEN', MAVEN)}/{address}", checksum, path.name, path.parent)
    except (OSError, ValueError) as error:
        advice = f"Put it in {path.parent}, or set SLATEWISE_MAVEN to a Maven mirror."
        raise BadInput(f"Could not download {path.name} ({type(error).__name__}). {advice}") from None
