import numpy as np
import pytest
import torch

from slatewise.models import files
from slatewise.models.base import TrainableModel
from slatewise.training.loop import Schedule, fit


class Line(TrainableModel):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.out = torch.nn.Embedding(10, 2, sparse=True), torch.nn.Linear(2, 1)

    def loss(self, batch):
        return (self.out(self.table(batch["x"]))[:, 0] - batch["y"]) ** 2


class Kept:
    content = None

    def load(self):
        return self.content and files.loads(self.content)

    def save(self, tensors, progress):
        self.content = files.dumps(tensors, progress)


def data(epoch, sign=1):
    return [
        {"x": (x := np.random.default_rng(epoch + n).integers(10, size=8)), "y": sign * x.astype("f")} for n in range(5)
    ]


def test_training_resumes_from_a_checkpoint_to_the_same_weights():
    def dying(epoch):
        if epoch == 3:
            raise KeyboardInterrupt
        return data(epoch)

    whole, resumed, kept, epochs = Line(), Line(), Kept(), []
    fit(whole, data, data, Schedule(4))
    with pytest.raises(KeyboardInterrupt):
        fit(Line(), dying, data, Schedule(4), kept)
    fit(resumed, lambda epoch: epochs.append(epoch) or data(epoch), data, Schedule(4), kept)
    assert epochs == [3, 4]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


def test_a_model_keeps_its_weights_when_training_only_hurts_validation():
    model = Line()
    progress = fit(model, data, lambda epoch: data(epoch, -1), Schedule(9, rate=0.1))
    assert (progress.best_epoch, progress.epoch) == (0, 2)
    torch.testing.assert_close(model.state_dict(), Line().state_dict())


def test_training_stops_when_its_gains_are_too_small_to_pay_for_an_epoch():
    progress = fit(Line(), data, data, Schedule(9, rate=1e-6, table_rate=1e-6))
    assert (progress.best_epoch, progress.epoch) == (2, 2)
