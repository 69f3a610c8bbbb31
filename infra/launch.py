"""The launcher of a training function, in this process or in several under Spark's TorchDistributor."""

from __future__ import annotations

import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from pyspark.sql import SparkSession

from slatewise.infra import devices
from slatewise.infra.errors import BadInput
from slatewise.infra.frames import on_executor
from slatewise.infra.settings import Train


def _conf(spark: SparkSession) -> dict[str, str]:
    return dict(spark.sparkContext.getConf().getAll())


def check(spark: SparkSession, train: Train) -> None:
    """Raise if training could not start on this cluster with these settings."""
    devices.trains_on_gpu(train, conf := _conf(spark), torch.cuda.device_count())
    if devices.on_executors(train, conf) and conf.get("spark.submit.pyFiles"):
        # A trainer is a new Python process, which does not get the files that Spark ships.
        command = ["-c", f"import {__package__}"]
        if on_executor(spark, lambda: subprocess.run([sys.executable, "-P", *command], capture_output=True).returncode):
            raise BadInput("Trainers cannot import code from --py-files. Install Slatewise on the executors.")


def _process[Result](function: Callable[..., Result], gpu: bool, timeout: int, *arguments: Any) -> Result:
    rank, processes = (int(os.environ[name]) for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    if gpu and not torch.cuda.is_available():
        raise RuntimeError(f"Spark gave this trainer a GPU, but Torch finds none on {socket.gethostname()}.")
    device, backend = devices.placement(torch.cuda.device_count() * gpu, rank, processes)
    if gpu:
        torch.cuda.set_device(device)
    dist.init_process_group(backend, timeout=timedelta(seconds=timeout))
    try:
        return function(device, *arguments)
    finally:
        dist.destroy_process_group()


def launch[Result](spark: SparkSession, train: Train, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function(device, *arguments)` in every training process; return the first one's result."""
    gpu = devices.trains_on_gpu(train, conf := _conf(spark), torch.cuda.device_count())
    if train.processes == 1:
        # A core is left for the reader: Torch's threads stall badly when they must share one.
        torch.set_num_threads(max(1, min(torch.get_num_threads(), (os.cpu_count() or 1) - 1)))
        return function(devices.placement(gpu, 0, 1).device, *arguments)
    from pyspark.ml.torch.distributor import TorchDistributor

    cluster = devices.on_executors(train, conf)
    distributor = TorchDistributor(train.processes, local_mode=not cluster, use_gpu=gpu and cluster)
    distributor.logger.setLevel(logging.WARNING)
    with redirect_stdout(sys.stderr):
        return distributor.run(_process, function, gpu, train.timeout_seconds, *arguments)  # type: ignore[return-value]
