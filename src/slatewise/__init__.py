"""Nightly search personalisation on Spark.

    project = slatewise.open("slatewise.toml", spark=spark)
    release = project.nightly()
    ranked = project.rerank(requests)

The names in `__all__` are the public API. Each is loaded when it is first used.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from pyspark.sql import SparkSession

    from slatewise.infra.errors import BadInput, Busy, Refused
    from slatewise.infra.releases import Release
    from slatewise.jobs.project import Project

__all__ = ["BadInput", "Busy", "Project", "Refused", "Release", "open"]
_MODULES = {
    **dict.fromkeys(("BadInput", "Busy", "Refused"), "infra.errors"),
    "Release": "infra.releases",
    "Project": "jobs.project",
}


def open(
    config: str | Path = "slatewise.toml", spark: SparkSession | None = None, settings: Mapping[str, Any] | None = None
) -> Project:
    """Open the project that a settings file describes.

    `spark` is your own session, which is left as it is. `settings` override the file's, as `{"train.epochs": 3}`.
    """
    from slatewise.infra.settings import load
    from slatewise.jobs.project import Project

    return Project(load(config, settings or {}), spark)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
