import pytest
import torch

from slatewise.infra import devices
from slatewise.infra.errors import BadInput
from slatewise.infra.settings import Train

LOCAL, CLUSTER = {"spark.master": "local[2]"}, {"spark.master": "yarn"}
WITH_GPUS = CLUSTER | {devices.TASK_GPUS: "1"}


@pytest.mark.parametrize(
    ("device", "processes", "conf", "driver_gpus", "expected"),
    [
        ("auto", 2, WITH_GPUS, 0, True),
        ("auto", 2, CLUSTER, 1, False),
        ("cpu", 2, WITH_GPUS, 1, False),
        ("auto", 1, WITH_GPUS, 0, False),
        ("auto", 2, LOCAL | {"spark.dynamicAllocation.enabled": "true"}, 1, True),
    ],
)
def test_the_device_is_chosen_where_training_runs(device, processes, conf, driver_gpus, expected):
    assert devices.trains_on_gpu(Train(device=device, processes=processes), conf, driver_gpus) == expected


@pytest.mark.parametrize(("device", "conf"), [("gpu", CLUSTER), ("auto", CLUSTER | {devices.TASK_GPUS: "0.25"})])
def test_a_cluster_that_gives_trainers_no_whole_gpu_is_told_what_to_set(device, conf):
    with pytest.raises(BadInput, match="Set spark.task.resource.gpu.amount=1"):
        devices.trains_on_gpu(Train(device=device, processes=2), conf, 1)


def test_two_processes_share_one_gpu_without_nccl():
    assert devices.placement(1, 1, 2) == (torch.device("cuda", 0), "gloo")
    assert devices.placement(2, 1, 2) == (torch.device("cuda", 1), "cpu:gloo,cuda:nccl")


def test_scoring_keeps_off_a_gpu_when_told_to(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [devices.scoring_device(setting).type for setting in ("cpu", "auto")] == ["cpu", "cuda"]
