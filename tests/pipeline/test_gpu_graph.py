"""As much of the GPU path as can be checked without a GPU."""

import contextlib
import dataclasses
import json
import pickle
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dali_jigsaw
from dali_jigsaw import DecoderOptions, Permutations, View
from dali_jigsaw.loader import placement
from dali_jigsaw.operator import kernels
from dali_jigsaw.pipeline.options import GraphChoice
from dali_jigsaw.puzzle import finish
from dali_jigsaw.puzzle.finish import Cut
from dali_jigsaw.puzzle.plan import Planner
from dali_jigsaw.training.settings import Settings

from ..support import AUGMENTED, SMALL, WAYS

dali = pytest.importorskip("nvidia.dali")

from dali_jigsaw.operator import libraries
from dali_jigsaw.pipeline import backend, fallback_graph, native_graph
from dali_jigsaw.pipeline import jigsaw as operator
from dali_jigsaw.pipeline.graph import for_card
from dali_jigsaw.pipeline.options import GraphChoice

CPU, CARD = torch.device("cpu"), torch.device("cuda", 0)
OPTIONS = DecoderOptions(hw_decoder_load=0.8, preallocate=(1200, 1600))


@pytest.fixture(autouse=True)
def operators(monkeypatch):
    libraries.load(libraries.build_operators())
    if not torch.cuda.is_available():
        monkeypatch.setattr(kernels, "kernel", lambda device, dtype: 2**40)


def cuts(dtype=torch.float32):
    return {"tiles": Cut(AUGMENTED, "none", dtype), "view": Cut(View(20), "none", dtype)}


def define(graph):
    pipeline = graph.pipeline(None, batch_size=8, num_threads=2, device_id=None)
    assert pipeline.serialize()
    return pipeline._graph_out[0]


def decoder_behind(node):
    if node.source._op.schema.Name() == "decoders__Image":
        return node.source
    return next(filter(None, map(decoder_behind, node.source.inputs)), None)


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("route", ["patches", "whole"])
def test_the_gpus_graph_is_the_cpus_but_for_two_devices(dtype, route):
    on_gpu, on_cpu = (
        operators_behind(
            define(native_graph.NativeGraph(cuts(dtype), device, OPTIONS, False, route))
        )
        for device in (CARD, CPU)
    )
    assert_registered(on_gpu)
    assert on_gpu - on_cpu == {("decoders__Image", "mixed"), ("dali_jigsaw__Cut", "gpu")}
    assert {name for name, _ in on_gpu} == {name for name, _ in on_cpu}


def test_the_fallback_has_stock_operators_alone():
    output = define(fallback_graph.FallbackGraph(cuts(), CARD, OPTIONS, 2))
    operators = operators_behind(output)
    assert_registered(operators)
    assert output.device == "gpu" and {("decoders__Image", "mixed"), ("Resize", "gpu")} <= operators
    assert not [name for name, _ in operators if "jigsaw" in name or "Python" in name]


@pytest.mark.parametrize("fancy", [True, False])
def test_the_knobs_reach_the_decoder(fancy):
    options = DecoderOptions(fancy_upsampling=fancy, hw_decoder_load=0.25)
    graph = native_graph.NativeGraph(cuts(), CARD, options, False, "patches")
    spec = repr(decoder_behind(define(graph)).spec)
    assert f"jpeg_fancy_upsampling: {str(fancy).lower()}" in spec.lower() or (
        f"jpeg_fancy_upsampling: {int(fancy)}" in spec
    )
    assert "hw_decoder_load: 0.25" in spec


@pytest.mark.parametrize("cache", [None, "memory"])
def test_the_gpus_graph_is_exact_on_the_cpu(make_loader, monkeypatch, cache):
    monkeypatch.setattr(native_graph, "DECODES_REGIONS", ())
    monkeypatch.setattr(native_graph, "GATHERS_PIXELS", ("cpu",))
    monkeypatch.setattr(native_graph.fn.decoders, "image_slice", None)
    options = {"puzzle": AUGMENTED, "repeats": 2, "views": {"view": View(30, scale=(0.1, 1))}}
    for more in ({}, options):
        loader, reference = make_loader(cache=cache, **WAYS["native"], **more), make_loader(**more)
        for _ in range(2):
            torch.testing.assert_close(list(loader), list(reference), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "route"),
    [
        ({"cache": "memory"}, "patches"),
        ({"cache": "memory", "repeats": 4}, "whole"),
        ({"cache": "memory", "views": {"a": View(224), "b": View(96, scale=(0.1, 0.5))}}, "whole"),
        ({"repeats": 4}, "patches"),
    ],
)
def test_a_gpu_gets_a_cached_image_whole_where_that_is_less(
    make_loader, monkeypatch, options, route
):
    routes, choose = [], native_graph.pixel_route

    def also_for_a_card(config):
        routes.append(choose(dataclasses.replace(config, device=CARD)))
        return choose(config)

    monkeypatch.setattr(native_graph, "pixel_route", also_for_a_card)
    make_loader(puzzle=None, batch_size=1, backend="dali", tiler="native", **options).peek()
    assert routes == [route]


@pytest.mark.parametrize("how", ["tile", "imagenet"])
def test_the_python_tiler_and_colour_never_need_a_value_from_the_device(how):
    """A meta tensor has no values, so anything that would wait for one raises."""
    puzzle, seen = dataclasses.replace(AUGMENTED, normalize=how), set()

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function.__name__.partition(".")[0])
            return function(*args, **kwargs or {})

    plan = Planner(puzzle, np.asarray(Permutations.generate(5)), 0).draw(0, np.arange(4))
    crops = torch.empty(4, 49, 49, 3, dtype=torch.uint8, device="meta")
    with Noting():
        graph = fallback_graph.FallbackGraph(
            {"tiles": Cut(puzzle, how, torch.float16)}, CARD, OPTIONS, 2
        )
        tiles = graph.tiles(crops.split(2), {"tiles": plan})["tiles"]
        assert finish.mosaic(tiles, 3).shape == (4, 3, 36, 36)
    assert (tiles.shape, tiles.dtype) == ((4, 9, 3, 12, 12), torch.float16)
    assert "where" in seen and not seen & {"nonzero", "_local_scalar_dense", "index_put_"}


@pytest.mark.parametrize("puzzle", [SMALL, AUGMENTED])
def test_the_gpus_branches_of_tiler_and_colour_give_the_same_bits(make_loader, monkeypatch, puzzle):
    options = {"puzzle": dataclasses.replace(puzzle, normalize="tile"), **WAYS["python"]}
    options |= {"repeats": 2, "outputs": ("tiles", "mosaic", "view")}
    options["views"] = {"view": View(150, scale=(0.1, 1), color_jitter=(9, 9, 9, 0.5))}
    expected = list(make_loader(**options))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(list(make_loader(**options)), expected, rtol=0, atol=0)


@pytest.mark.parametrize("tiler", ["native", "python"])
@pytest.mark.parametrize("puzzle", [SMALL, AUGMENTED])
def test_in_a_users_pipeline_torch_works_on_dalis_stream_and_nothing_waits(
    monkeypatch, tiler, puzzle
):
    """The function that DALI would call on a GPU is called here, on tensors without values."""
    given, define_step = [], dali.fn.dl_tensor_python_function
    monkeypatch.setattr(
        operator, "choose_graph", lambda asked, *_: GraphChoice(asked, DecoderOptions())
    )
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(
        dali.fn,
        "dl_tensor_python_function",
        lambda *a, **k: given.append(k) or define_step(*a, **k),
    )
    with dali.Pipeline(8, 2, None):
        jpegs, indices = (dali.fn.external_source(name=name) for name in "ab")
        images = dali.fn.decoders.image(jpegs, device="mixed")
        tiles, _ = dali_jigsaw.jigsaw(images, indices, 0, puzzle=puzzle, tiler=tiler)
    assert tiles.device == "gpu"
    assert_registered(operators_behind(tiles))
    if tiler == "native":
        assert given == []
        return
    assert given[0]["synchronize_stream"] is False

    current, used = [None], []

    @contextlib.contextmanager
    def on_stream(stream):
        current.append(stream)
        yield
        current.pop()

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            used.append(current[-1])
            return function(*args, **kwargs or {})

    monkeypatch.setattr(dali.ops.PythonFunction, "current_stream", lambda: mock.Mock(ptr=1234))
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda pointer, device: (pointer, device))
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    for name in ("from_dlpack", "to_dlpack"):
        monkeypatch.setattr(operator, name, lambda tensor: tensor)
    inputs = [
        [torch.empty(shape, dtype=dtype, device="meta")] * 2
        for shape, dtype in [
            ((49, 49, 3), torch.uint8),
            (77 + 120 * (puzzle != SMALL), torch.int32),
        ]
    ]
    with Noting():
        made = given[0]["function"](*inputs)
    assert [tile.shape for tile in made] == [(9, 3, 12, 12)] * 2
    assert set(used) == {(1234, CARD)}


@pytest.mark.parametrize(
    ("capability", "given", "expected"),
    [((12, 0), {}, 0), ((12, 0), {"hw_decoder_load": 0.65}, 0.65), ((9, 0), {}, 0.65)],
)
def test_on_sm_120_the_hardware_decoder_is_off_unless_asked_for(
    monkeypatch, capability, given, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    saved = json.loads(json.dumps(Settings(**given).as_dict()))
    resumed = DecoderOptions(**Settings.resolve({}, saved).options_of(DecoderOptions))
    for options in (pickle.loads(pickle.dumps(DecoderOptions(**given))), resumed):
        assert for_card(options, CARD).hw_decoder_load == expected


def test_only_the_false_warnings_about_cufft_and_npp_are_silenced(monkeypatch):
    def said():
        monkeypatch.setattr(dali.backend, "cuda_checked", False)
        dali.backend.check_cuda_runtime()

    for name in ("GetCudaVersion", "GetCufftVersion", "GetNppVersion"):
        monkeypatch.setattr(dali.backend, name, lambda: -1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        said()
        with backend.without_false_warnings():
            said()
    assert [str(warning.message)[:3] for warning in caught] == ["GPU", "nvi", "nvi", "GPU"]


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


@pytest.mark.parametrize(("backend", "batches"), [("dali", 4), ("torch", 1)])
def test_a_batch_that_cannot_fit_on_the_card_is_refused_up_front(
    make_loader, monkeypatch, backend, batches
):
    class Accepted(Exception):
        pass

    needed = batches * 23 * 100 * 9 * 3 * 64 * 64 * 4
    monkeypatch.setattr("dali_jigsaw.loader.placement.resolve_device", lambda _: CARD)
    monkeypatch.setattr(
        "dali_jigsaw.pipeline.tiler_choice.choose_graph",
        lambda *_: GraphChoice("native", DecoderOptions()),
    )
    monkeypatch.setattr("dali_jigsaw.loader.setup.BatchStream", mock.Mock(side_effect=Accepted))
    loader = make_loader(backend=backend, puzzle=None, batch_size=64, repeats=100, device="cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (needed - 1, 10**11))
    with pytest.raises(ValueError, match=r"are free on cuda.*lower batch_size"):
        loader.peek()
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (needed, 10**11))
    with pytest.raises(Accepted):
        loader.peek()
