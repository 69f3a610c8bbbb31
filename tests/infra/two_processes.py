"""Trains on unequal shards in two processes, and prints what each read and held. Run by test_launch.py."""

import json
import os
import sys

import numpy as np
import torch
import torch.distributed as dist

from slatewise.infra import session, stream
from slatewise.infra.delta import Table
from slatewise.infra.launch import launch
from slatewise.infra.settings import Settings
from slatewise.infra.store import Place, pack
from slatewise.training import collective, loop, optimiser

ROWS = 90


class Line(loop.TrainableModel):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.out = torch.nn.Embedding(ROWS, 2, sparse=True), torch.nn.Linear(2, 1)
        self.read = []

    def loss(self, batch):
        self.read += batch["row"].tolist()
        return (self.out(self.table(batch["row"]))[:, 0] - 1) ** 2


def work(device, rows, die):
    model, held, step = Line(), [], optimiser.Optimiser.step

    def recording(self, losses):
        if die and collective.rank() and held:
            os._exit(1)
        outcome = step(self, losses)
        held.append(torch.cat([p.flatten() for p in model.parameters()]).tolist())
        return outcome

    def join(packs):
        return {"row": np.concatenate([each["row"] for each in packs])}

    optimiser.Optimiser.step = recording
    loop.fit(model, lambda epoch: rows.batches(4, join, epoch, collective.rank(), 2), None, loop.Schedule(2))
    everyone = [None, None]
    dist.all_gather_object(everyone, {"read": model.read, "held": held, "code": loop.__file__, "folder": os.getcwd()})
    return everyone


if __name__ == "__main__":
    folder, master, mode = sys.argv[1:]
    chosen = Settings(
        lake=folder,
        logs=[{"format": "clicks", "path": folder}],
        train={"processes": 2, "timeout_seconds": 60},
        spark={"spark.master": master},
    )
    spark, table = session.start(chosen), Table(Place(folder))
    rows = spark.createDataFrame(
        [("train", 1, row, pack({"row": np.array([row])})) for row in range(ROWS)], stream.SCHEMA
    )
    version = stream.write(table, rows, 17)
    stream.write(table, rows.limit(1), 1)  # a later version, which must not be read
    print(json.dumps(launch(spark, chosen.train, work, stream.Stream.of(table, version, "train"), mode == "die")))
