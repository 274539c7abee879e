"""As much of the GPU path as can be checked without a GPU."""

import contextlib
import functools
from unittest import mock

import pytest
import torch

from dali_jigsaw import DecoderOptions, OperatorError
from dali_jigsaw.loader import placement

from ..support import SMALL, puzzles

dali = pytest.importorskip("nvidia.dali")

from dali_jigsaw.backends.dali import backend, graph, libraries


@pytest.fixture(scope="module")
def cuda_operator():
    try:
        libraries.load("gpu", libraries.build_gpu_operator([80, 90]))
    except OperatorError as error:
        if "nvcc was not found" in str(error):
            pytest.skip(str(error))
        raise


@pytest.fixture
def streams(monkeypatch):
    """torch_python_function makes a CUDA stream, and needs nothing else of a GPU."""
    monkeypatch.setattr(torch.cuda, "Stream", mock.Mock())
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: contextlib.nullcontext())


def define(dtype, native):
    options = DecoderOptions(hw_decoder_load=0.8, preallocate=(1200, 1600))
    pipeline = dali.Pipeline(8, 2, None)
    with pipeline:
        tiles = graph.whole_graph(None, SMALL, dtype, gpu=True, native=native, options=options)
        pipeline.set_outputs(tiles)
    assert tiles.device == "gpu"
    return pipeline


def operators_behind(node):
    """{(schema, device)} of the operator that makes a node, and of all that feed it."""
    operator = node.source
    found = {(operator._op.schema.Name(), operator._op.device)}
    return found.union(*map(operators_behind, operator.inputs))


def assert_registered(operators):
    backends = dali.backend
    lists = {
        "cpu": backends.RegisteredCPUOps(internal_ops=True),
        "mixed": backends.RegisteredMixedOps(internal_ops=True),
        "gpu": backends.RegisteredGPUOps(internal_ops=True),
    }
    assert [(name, device) for name, device in operators if name not in lists[device]] == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_gpu_graph_serializes_and_each_operator_has_its_device(cuda_operator, dtype):
    pipeline = define(dtype, native=True)
    serialized = pipeline.serialize()
    assert all(word in serialized for word in (b"hw_decoder_load", b"jpeg_fancy_upsampling"))
    operators = operators_behind(pipeline._graph_out[0])
    assert_registered(operators)
    assert {
        ("decoders__Image", "mixed"),
        ("Resize", "gpu"),
        ("dali_jigsaw__CutGpu", "gpu"),
    } <= operators


def test_the_python_tiler_stays_on_the_gpu(streams):
    operators = operators_behind(define(torch.float32, native=False)._graph_out[0])
    assert_registered(operators)
    assert ("DLTensorPythonFunctionImpl", "gpu") in operators


def test_the_twin_of_the_gpu_graph_passes_parity(make_loader, monkeypatch):
    expected, in_python = (
        puzzles(make_loader()),
        puzzles(make_loader(backend="dali", tiler="python")),
    )
    monkeypatch.setattr(backend, "DaliBackend", functools.partial(backend.DaliBackend, whole=True))
    found = puzzles(make_loader(backend="dali", tiler="native"))
    assert all(
        found[i][1] == expected[i][1] and torch.equal(found[i][0], in_python[i][0])
        for i in expected
    )
    assert 0 < torch.stack([(found[i][0] - expected[i][0]).abs() for i in expected]).mean() < 0.5


def test_the_python_tiler_works_through_torch_python_function(make_loader, streams, monkeypatch):
    options = {"backend": "dali", "tiler": "python", "dtype": torch.bfloat16}
    expected = make_loader(**options).peek()[0]
    monkeypatch.setattr(graph.fn, "python_function", graph.torch_fn.torch_python_function)
    monkeypatch.setattr(graph, "_cut_arrays", graph._cut_tensors)
    assert torch.equal(make_loader(**options).peek()[0], expected)


def test_dalis_batch_is_held_until_the_gpu_has_copied_it(monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "current_stream", mock.Mock())
    monkeypatch.setattr(
        torch.cuda,
        "Event",
        lambda: events.append(mock.Mock(**{"query.return_value": False})) or events[-1],
    )
    adapter = backend.DaliBackend(
        mock.MagicMock(batch_size=1, workers=1, device=torch.device("cpu")),
        "native",
        DecoderOptions(),
    )
    batches = [mock.Mock(is_cuda=True) for _ in range(6)]
    for batch in batches:
        assert adapter._adopt(batch) is batch.clone.return_value.view.return_value
    assert [held for held, _ in adapter._copying] == batches[2:]
    assert [event.synchronize.called for event in events] == [True] * 2 + [False] * 4
    adapter.close()
    assert all(event.synchronize.called for event in events)


@pytest.mark.parametrize(
    ("local_rank", "cards", "chosen", "expected"),
    [("3", 8, None, 3), ("3", 1, None, 0), ("3", 8, 5, 5), ("", 8, None, 0)],
)
def test_each_rank_takes_its_own_card(monkeypatch, local_rank, cards, chosen, expected):
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    answers = {
        "is_available": True,
        "device_count": cards,
        "is_initialized": chosen is not None,
        "current_device": chosen,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, mock.Mock(return_value=answer))
    assert placement.resolve_device(None) == torch.device("cuda", expected)
