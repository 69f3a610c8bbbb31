"""The Java that Spark will start: finding it, or downloading one into the user's cache."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

from slatewise.infra.errors import BadInput
from slatewise.infra.jars import SHA256, cache, spark_home
from slatewise.infra.plan import digest

VERSION = 25


def _version(program: str | None) -> int | None:
    if not program or not os.access(program, os.X_OK):
        return None
    output = subprocess.run([program, "-version"], capture_output=True, text=True).stderr
    return int(found[1]) if (found := re.search(r'version "(?:1\.)?(\d+)', output)) else None


def _program() -> str | None:
    return f"{home}/bin/java" if (home := os.environ.get("JAVA_HOME")) else shutil.which("java")


def _folder() -> Path:
    return cache() / f"java-{VERSION}"


def find() -> tuple[str, int]:
    """Return the path and version of the Java that Spark will start. If that is `install`'s, set JAVA_HOME to it."""
    program = _program()
    if (version := _version(program)) == VERSION:
        return str(program), VERSION
    for installed in sorted(_folder().glob("**/bin/java")):
        os.environ["JAVA_HOME"] = str(installed.parents[1])
        return str(installed), VERSION
    found = f"{program} is Java {version}" if version else f"there is none at {program or 'PATH'}"
    raise BadInput(f"Slatewise needs Java {VERSION}, and {found}. Run `slatewise doctor --install`, or set JAVA_HOME.")


def install() -> None:
    """Download Java into the cache: from conda-forge if micromamba is available, else from Adoptium."""
    import jdk

    folder = str(_folder())
    try:
        if shutil.which("micromamba"):
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", f"openjdk={VERSION}"],
                check=True,
            )
        else:
            jdk.install(str(VERSION), jre=True, path=folder)
    except (jdk.JdkError, OSError, subprocess.CalledProcessError) as error:
        raise BadInput(
            f"Could not download Java ({error}). Install a Java {VERSION} runtime and set JAVA_HOME."
        ) from None


def class_archive() -> Path:
    """Return the path of the class archive that `infra.warmup` writes for this Java, this Spark and these jars."""
    installed = [Path(program or "").resolve() for program in (_program(), spark_home())]
    name = digest([(str(path), path.stat().st_mtime) for path in installed], SHA256)
    return cache() / "classes" / f"{name}.jsa"
