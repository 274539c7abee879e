"""What a card would meet in the training step, checked without one."""

import contextlib
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

from dali_jigsaw import CFN
from dali_jigsaw.training.distributed import DistContext
from dali_jigsaw.training.meter import Meter
from dali_jigsaw.training.settings import Settings
from dali_jigsaw.training.step import Stepper

CPU = DistContext(torch.device("cpu"))


def make_stepper(dist=CPU, dtype=torch.float32, **settings):
    model = CFN(4, 2, 64, width=0.03, variant=settings.get("variant", "default"))
    return Stepper(model, Settings(batch_size=4, **settings), dist, dtype)


def take_step(stepper, rows=4):
    return stepper.step(torch.randn(rows, 4, 3, 64, 64), torch.arange(rows) % 4, 0, 9)


def test_the_host_stays_within_two_steps_of_a_gpu(monkeypatch):
    events, dist = [], mock.Mock(wraps=CPU, device=CPU.device, world_size=1)
    monkeypatch.setattr(torch.cuda, "Event", lambda **_: events.append(mock.Mock()) or events[-1])
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    stepper = make_stepper(dist)
    dist.device = torch.device("cuda")
    monkeypatch.setattr(stepper, "autocast", contextlib.nullcontext)
    for _ in range(5):
        take_step(stepper)
    assert [event.synchronize.called for event in events] == [True] * 3 + [False] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("settings", [{}, {"accumulate": 2}, {"variant": "paper"}], ids=str)
def test_a_step_reads_no_value_on_the_host(dtype, settings):
    """A fake tensor has no values, so whatever would wait for a card raises."""
    with FakeTensorMode():
        with mock.patch.object(torch.nn.Module, "to", lambda model, *_, **__: model):
            stepper, meter = make_stepper(dtype=dtype, **settings), Meter(CPU)
        for _ in range(4):
            meter.add(take_step(stepper), 4)
        assert meter.has_steps
        with pytest.raises(DataDependentOutputException):
            stepper.is_finite()


@pytest.mark.heavy
@pytest.mark.parametrize("variant", ["default", "paper"])
def test_full_batches_keep_one_whole_static_graph(monkeypatch, variant):
    graphs, calls, compile_ = [], [], torch.compile

    def backend(graph, inputs):
        graphs.append(inputs)
        return lambda *given: calls.append(1) or graph(*given)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda *a, **k: compile_(*a, **k, backend=backend))
    stepper = make_stepper(compile=True, variant=variant)
    for rows in (3, 4, 4, 2, 4, 3, 1, 4):
        assert take_step(stepper, rows).isfinite().all()
    assert (len(graphs), len(calls)) == (1, 4)
    assert not any(isinstance(each, torch.SymInt) for each in graphs[0])
