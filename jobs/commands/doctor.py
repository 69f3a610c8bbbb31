"""`doctor`: a check that a night can run on this machine."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import psutil

from slatewise.infra import encoders, jars, java, settings
from slatewise.infra.errors import BadInput

PACKAGES = ("slatewise", "pyspark", "deltalake", "numpy", "petastorm", "pyarrow", "torch", "faiss-cpu")


def _encoder(chosen: settings.Settings | None, install: bool) -> str:
    """Describe the text encoder, and fetch it if asked. With no settings, that is the one that `init` writes."""
    if not (text := chosen.text if chosen else settings.Text(encoder=encoders.DEFAULT, fetch_seconds=120)):
        return "none, since the settings have no [text]"
    if not install and not encoders.cached(text).exists():
        return f"{text.encoder} is not fetched yet; --install or the first night does that"
    try:
        return f"{text.encoder} at {encoders.fetched(text)}"
    except BadInput as error:
        if chosen:
            raise
        return f"not fetched, and only [text] needs it. {error}"


def doctor(install: bool, config: str, overrides: tuple[str, ...]) -> Iterator[str]:
    """Run each check, and yield a line about it."""
    yield (
        f"Python    {platform.python_version()}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB"
    )
    yield "packages  " + ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    try:
        java.find()
    except BadInput:
        if not install:
            raise
        java.install()
    yield "Java      {1} at {0}".format(*java.find())
    yield f"Delta     {', '.join(jars.needed(s3=False)) or 'in the Spark installation'}"
    archive = java.class_archive()
    if install and not archive.exists():
        subprocess.run([sys.executable, "-m", "slatewise.infra.warmup"], check=True)
    yield f"classes   {archive if archive.exists() else 'not archived; with --install, Spark starts sooner'}"
    chosen = (
        settings.load(config, settings.assignments(overrides))
        if Path(config).exists() or config != "slatewise.toml"
        else None
    )
    yield f"settings  {config + ' is valid' if chosen else 'none here; `slatewise init` writes some'}"
    yield f"encoder   {_encoder(chosen, install)}"

    import torch

    from slatewise.infra import launch, session, stream
    from slatewise.infra.delta import Table
    from slatewise.infra.store import Place, pack

    yield f"GPU       {torch.cuda.get_device_name() if torch.cuda.is_available() else 'none; training uses the CPU'}"
    spark = session.start(chosen)
    yield f"Spark     {spark.version} on {spark.sparkContext.master}"
    if chosen:
        launch.check(spark, chosen.train)
    if not session.is_local(spark.sparkContext.master):
        return
    with tempfile.TemporaryDirectory() as folder:
        table = Table(Place(folder))
        row = spark.createDataFrame([("train", 1, 0, pack({"one": torch.ones(1).numpy()}))], stream.SCHEMA)
        (batch,) = stream.Stream.of(table, stream.write(table, row, 1), "train").batches(1, lambda packs: packs[0])
    yield f"stream    {int(batch['one'].sum())} row went from Spark through Delta and Petastorm: all is well"
