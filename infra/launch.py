"""Runs a training function in this process, or in several under Spark's TorchDistributor."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from pyspark.sql import SparkSession

from infra.errors import BadInput
from infra.session import is_local
from infra.settings import Train

Result = TypeVar("Result")


def _uses_gpu(train: Train) -> bool:
    return train.device == "gpu" or (train.device == "auto" and torch.cuda.is_available())


def _device(gpu: bool) -> torch.device:
    if gpu and not torch.cuda.is_available():
        raise BadInput('train.device is "gpu", but Torch finds none here. Set it to "auto".')
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if gpu else torch.device("cpu")


def _process(function: Callable[..., Result], gpu: bool, timeout: int, *arguments: Any) -> Result:
    device = _device(gpu)
    if gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if gpu else "gloo", timeout=timedelta(seconds=timeout))
    try:
        return function(device, *arguments)
    finally:
        dist.destroy_process_group()


def launch(spark: SparkSession, train: Train, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function(device, *arguments)` in every training process; return the first one's result."""
    gpu = _uses_gpu(train)
    if train.processes == 1:
        # A core is left for the reader: Torch's threads stall badly when they must share one.
        torch.set_num_threads(max(1, min(torch.get_num_threads(), (os.cpu_count() or 1) - 1)))
        return function(_device(gpu), *arguments)
    from pyspark.ml.torch.distributor import TorchDistributor

    local = is_local(spark.sparkContext.master)
    distributor = TorchDistributor(train.processes, local_mode=local, use_gpu=gpu and not local)
    distributor.logger.setLevel(logging.WARNING)
    with redirect_stdout(sys.stderr):
        return distributor.run(_process, function, gpu, train.timeout_seconds, *arguments)  # type: ignore[return-value]
