"""The Spark session: a local one, the one that spark-submit describes, or one beside the caller's."""

from __future__ import annotations

import glob
import math
import os
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.errors import AnalysisException, PySparkRuntimeError
from pyspark.sql import SparkSession

from slatewise.infra import jars, java
from slatewise.infra.errors import BadInput
from slatewise.infra.settings import Settings, Storage
from slatewise.infra.store import Place, hadoop_options

IMPORT_ROOT = Path(__file__).parents[2]  # the folder that holds the `slatewise` package
# Slatewise hands Spark only Arrow tables.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)

# Below these sizes, planning again after each shuffle and the JVM's optimising compiler cost more than they save.
TINY_BYTES, SMALL_BYTES = 20 << 20, 100 << 20
# The JVM would log to standard output, which is the command's own.
JAVA_OPTIONS = "-XX:+UseParallelGC -XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages -Xlog:disable"
# The first option alone shrinks the code cache to 48 MB, which a night fills.
QUICK_COMPILER = " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m"

DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
DELTA_CATALOG = {"spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog"}
TABLE_DEFAULTS = "spark.databricks.delta.properties.defaults."
# The results depend on these, so they override whatever a cluster or the settings say.
REQUIRED = {
    # No column statistics: the Delta log would keep a user's id after `forget`.
    f"{TABLE_DEFAULTS}dataSkippingNumIndexedCols": "0",
    # Old versions go by release, not by age.
    f"{TABLE_DEFAULTS}enableExpiredLogCleanup": "false",
    # A version is a list of plain Parquet files, and a write is one version.
    f"{TABLE_DEFAULTS}enableDeletionVectors": "false",
    "spark.databricks.delta.delete.deletionVectors.persistent": "false",
    "spark.databricks.delta.autoCompact.enabled": "false",
    "spark.databricks.delta.optimizeWrite.enabled": "false",
    "spark.sql.sources.partitionOverwriteMode": "static",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.session.timeZone": "UTC",
}
DEFAULTS = {
    "spark.app.name": "slatewise",
    "spark.log.level": os.environ.get("SLATEWISE_SPARK_LOG", "ERROR"),
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Nested cached plans make the text of a plan cost more than its work.
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.maxPlanStringLength": "2048",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.execution.arrow.maxBytesPerBatch": "32m",
    "spark.sql.parquet.columnarReaderBatchSize": "256",
    "spark.sql.maxConcurrentOutputFileWriters": "16",  # spares a sort before writing by day
    "spark.sql.files.maxPartitionBytes": "64m",
    "spark.databricks.delta.writeChecksumFile.enabled": "false",
    "spark.hadoop.fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
    # An executor's core is one task: libraries must not start threads of their own.
    "spark.executorEnv.OMP_NUM_THREADS": "1",
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    "spark.executorEnv.MKL_NUM_THREADS": "1",
    # Workers live through all the jobs, so they must hand freed memory back.
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
}
LOCAL = {
    "spark.ui.enabled": "false",
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "2000",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.databricks.delta.snapshotPartitions": "1",
}


def start(settings: Settings | None = None, running: SparkSession | None = None) -> SparkSession:
    """Return a session beside the given one or the one that is running, or else start one."""
    with suppress(PySparkRuntimeError):
        running = running or SparkSession.active()
    return adopt(running, settings) if running else create(settings)


def adopt(running: SparkSession, settings: Settings | None) -> SparkSession:
    """Return a second session on the same cluster, with Delta and our settings. The first one's stay as they are."""
    jars.check_spark(running.version)
    if not isinstance(getattr(running, "_sc", None), SparkContext):
        raise BadInput("Slatewise needs a classic Spark session, and this one is a Spark Connect client.")
    theirs = running.conf.getAll
    # Databricks has Delta built in.
    has_delta = DELTA_EXTENSION in theirs.get("spark.sql.extensions", "") or "DATABRICKS_RUNTIME_VERSION" in os.environ
    spark = running.newSession() if has_delta else _beside_with_delta(running, settings)
    ours = DEFAULTS | DELTA_CATALOG | (LOCAL if is_local(running.sparkContext.master) else {})
    del ours["spark.sql.maxPlanStringLength"]  # which would fill their log with warnings
    for name, value in (ours | theirs | _chosen(settings)).items():
        with suppress(AnalysisException):  # some cannot change once Spark has started
            spark.conf.set(name, value)
    if settings:  # Spark hands a session's own properties to Hadoop without this prefix
        for name, value in hadoop_options(settings.storage).items():
            if name not in theirs:
                spark.conf.set(name.removeprefix("spark.hadoop."), value)
    return _with_required(spark)


def _beside_with_delta(running: SparkSession, settings: Settings | None) -> SparkSession:
    """Load our jars into a running Spark. Python has no way to give a new session an extension, so Java's is used."""
    context: Any = running.sparkContext
    _load_into_driver(paths := _jars_for(settings))
    for path in paths:
        context._jsc.addJar(path)
    loader = context._jvm.Thread.currentThread().getContextClassLoader()
    sessions = context._jvm.org.apache.spark.sql.classic.SparkSession
    builder = sessions.builder().withExtensions(loader.loadClass(DELTA_EXTENSION).newInstance())
    with_delta = builder.sparkContext(context._jsc.sc()).create()
    sessions.setActiveSession(running._jsparkSession)
    return SparkSession(context, with_delta)


def _jars_for(settings: Settings | None) -> list[str]:
    urls = [settings.lake, *(source.path for source in settings.sources)] if settings else []
    return jars.needed(s3=any(Place(url).on_s3 for url in urls))


def _with_required(spark: SparkSession) -> SparkSession:
    for name in spark.conf.getAll:
        if name.startswith(TABLE_DEFAULTS):  # such as column mapping
            spark.conf.unset(name)
    for name, value in REQUIRED.items():
        spark.conf.set(name, value)
    return spark


def _chosen(settings: Settings | None) -> dict[str, str]:
    given = _flat(settings.spark if settings else {})
    return {key if key.startswith("spark.") else f"spark.{key}": value for key, value in given}


def is_local(master: str | None) -> bool:
    return str(master).split("[")[0] == "local"


def create(settings: Settings | None, new_archive: Path | None = None) -> SparkSession:
    """Start Spark, locally or as spark-submit describes. With `new_archive`, Java archives its classes there."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("MALLOC_ARENA_MAX", "2")  # or each of the JVM's threads keeps freed memory of its own
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # spark-submit has started the JVM
    if not submitted:
        java.find()
    paths = _jars_for(settings)
    size = _size(settings)
    if submitted:
        SparkContext._ensure_initialized()
        given = dict(SparkConf().getAll())
        _load_into_driver(paths)
    else:
        small = size < SMALL_BYTES
        given = {
            "spark.master": "local[*]",
            "spark.driver.memory": "2g" if small else "4g",
            "spark.driver.extraClassPath": os.pathsep.join(paths),
            "spark.driver.defaultJavaOptions": JAVA_OPTIONS + QUICK_COMPILER * small + _archive_option(new_archive),
            "spark.ui.showConsoleProgress": "false",
        }
    chosen = _chosen(settings)
    extensions = [*(each.get("spark.sql.extensions", "") for each in (given, chosen)), DELTA_EXTENSION]
    distinct = dict.fromkeys(name.strip() for name in ",".join(extensions).split(",") if name.strip())
    given |= chosen | {"spark.sql.extensions": ",".join(distinct)}
    local = is_local(given["spark.master"])
    if local:
        given = _shuffles(size) | given
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(IMPORT_ROOT), os.environ.get("PYTHONPATH")]))
    else:
        given["spark.jars"] = ",".join(filter(None, [given.get("spark.jars"), *paths]))
    storage = hadoop_options(settings.storage if settings else Storage())
    options: dict[str, Any] = DEFAULTS | DELTA_CATALOG | (LOCAL if local else {}) | storage | given
    with _quiet_launcher():
        return _with_required(SparkSession.builder.config(map=options).getOrCreate())


def _archive_option(new: Path | None) -> str:
    """Return the JVM option that writes a new class archive or uses the existing one. See `infra.warmup`."""
    if new:
        return " " + shlex.quote(f"-XX:ArchiveClassesAtExit={new}")
    return " " + shlex.quote(f"-XX:SharedArchiveFile={old}") if (old := java.class_archive()).exists() else ""


def _size(settings: Settings | None) -> float:
    """Return the bytes of the inputs and of the stored events. Counting stops at `SMALL_BYTES`."""
    if not settings:
        return TINY_BYTES
    patterns = [*(source.path for source in settings.sources), f"{glob.escape(settings.lake)}/events"]
    if any("://" in pattern for pattern in patterns):
        return math.inf
    paths, size = (Path(path) for pattern in patterns for path in glob.glob(pattern)), 0
    for file in (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])):
        with suppress(FileNotFoundError):  # a night may be tidying the lake
            size += file.lstat().st_size
        if size >= SMALL_BYTES:
            break
    return size


def _shuffles(size: float) -> dict[str, str]:
    """Return the shuffle settings for one machine. A large log needs enough partitions to sort in memory."""
    if size < TINY_BYTES:
        return {"spark.sql.shuffle.partitions": "2", "spark.sql.adaptive.enabled": "false"}
    return {"spark.sql.shuffle.partitions": str((2 if size < SMALL_BYTES else 16) * (os.cpu_count() or 1))}


def _flat(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)


def _load_into_driver(paths: list[str]) -> None:
    """Make a plain `spark-submit` work without `--jars`, by adding ours to its class loader."""
    jvm: Any = SparkContext._jvm
    loader = jvm.Thread.currentThread().getContextClassLoader()
    for jar in paths:
        loader.addURL(jvm.java.io.File(jar).toURI().toURL())


@contextmanager
def _quiet_launcher() -> Iterator[None]:
    """Silence the standard error that the JVM inherits, unless Spark's log was asked for."""
    if "SLATEWISE_SPARK_LOG" in os.environ:
        yield
        return
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
