"""Which device each process trains or scores on, and whether a cluster can train as the settings ask."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

import torch
from pyspark import TaskContext

from slatewise.infra.errors import BadInput
from slatewise.infra.session import is_local
from slatewise.infra.settings import Train

TASK_GPUS = "spark.task.resource.gpu.amount"


def on_executors(train: Train, conf: Mapping[str, str]) -> bool:
    """Return whether training runs on a cluster's executors, rather than on the driver's machine."""
    return train.processes > 1 and not is_local(conf["spark.master"])


def trains_on_gpu(train: Train, conf: Mapping[str, str], driver_gpus: int) -> bool:
    """Return whether training uses GPUs. Raise, saying what to set, if it would fail to start hours into the night."""
    if not on_executors(train, conf):
        if train.device == "gpu" and not driver_gpus:
            raise BadInput('train.device is "gpu", but Torch finds none here. Set it to "auto".')
        return train.device != "cpu" and driver_gpus > 0
    if conf.get("spark.dynamicAllocation.enabled", "").lower() == "true":
        raise BadInput(
            f"train.processes is {train.processes}, and Spark cannot start several trainers together under dynamic"
            " allocation. Set spark.dynamicAllocation.enabled=false with a fixed number of executors, or set"
            " train.processes=1."
        )
    has_gpus = conf.get(TASK_GPUS) == "1"
    if train.device == "gpu" and not has_gpus or train.device == "auto" and TASK_GPUS in conf and not has_gpus:
        raise BadInput(f'Each trainer needs one whole GPU of its executor. Set {TASK_GPUS}=1, or train.device="cpu".')
    return train.device != "cpu" and has_gpus


class Placement(NamedTuple):
    """A training process's device and its `torch.distributed` backend."""

    device: torch.device
    backend: str


def placement(gpus: int, local_rank: int, local_processes: int) -> Placement:
    """Assign a machine's GPUs to its trainers round-robin. NCCL is used only if no two share one, as it requires."""
    if not gpus:
        return Placement(torch.device("cpu"), "gloo")
    return Placement(
        torch.device("cuda", local_rank % gpus), "cpu:gloo,cuda:nccl" if local_processes <= gpus else "gloo"
    )


def scoring_device(setting: str) -> torch.device:
    """Return the GPU that Spark gave this task, else the first GPU; the CPU if there is none or `setting` is `cpu`."""
    if setting == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    task = TaskContext.get()
    given = task.resources().get("gpu") if task and "CUDA_VISIBLE_DEVICES" not in os.environ else None
    return torch.device("cuda", int(given.addresses[0]) if given and given.addresses[0].isdigit() else 0)
