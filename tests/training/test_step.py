import contextlib
from unittest import mock

import torch

from dali_jigsaw import CFN
from dali_jigsaw.training.distributed import DistContext
from dali_jigsaw.training.settings import Settings
from dali_jigsaw.training.step import Stepper

CPU = torch.device("cpu")


def test_the_host_stays_within_two_steps_of_a_gpu(monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "Event", lambda **_: events.append(mock.Mock()) or events[-1])
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    stepper = Stepper(CFN(4, 2, 12, width=0.03), Settings(), DistContext(CPU), torch.float32)
    stepper._dist = DistContext(torch.device("cuda"))
    monkeypatch.setattr(stepper, "autocast", contextlib.nullcontext)
    for step in range(5):
        stepper.step(torch.randn(2, 4, 3, 12, 12), torch.tensor([0, 1]), step, 5)
    assert [event.synchronize.called for event in events] == [True] * 3 + [False] * 2
