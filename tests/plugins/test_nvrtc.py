"""Compiling needs no GPU, and a stand-in for the driver takes the calls that would."""

import ctypes
import functools
import re
from unittest import mock

import pytest
import torch

from dali_jigsaw import OperatorError, Puzzle
from dali_jigsaw.loader import placement
from dali_jigsaw.operator import driver, kernels, nvrtc

from ..support import NEEDS_CXX, NO_GPU, python
from . import kernel_check, launcher
from .harness import compile_cxx

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not torch.version.cuda, reason="this torch brings no NVRTC"),
]


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_no_kernel_spills(target):
    module, log = nvrtc.compile_kernels(target, "--ptxas-options=-v")
    assert module.startswith(b"\x7fELF") and "warning" not in log
    assert len(re.findall(rf"entry function 'cut_\w+' for '{target}'", log)) == 4
    spills = re.findall(
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill", log
    )
    assert set(spills) == {("0", "0", "0")}


def test_the_kernels_round_as_the_cpu_does():
    ptx = nvrtc.compile_kernels("compute_80")[0].decode()
    assert "div.rn.f64" in ptx and "sqrt.rn.f64" in ptx
    # Without .rn the assembler may still fuse; .nc would read scratch memory through a stale cache.
    assert not re.findall(r"fma\.|mad\.\S*f\d\d|\.approx|\.ftz|(?:mul|add|sub)\.f\d\d|\.nc\.", ptx)


def test_a_card_gets_its_own_generations_code_or_else_ptx():
    known = [75, 80, 86, 90]
    targets = [nvrtc.choose_target(card, known) for card in (80, 89, 90, 120)]
    assert targets == ["sm_80", "sm_86", "sm_90", "compute_90"]
    with pytest.raises(OperatorError, match=r"sm_70.*older CUDA"):
        nvrtc.choose_target(70, known)


def test_the_kernels_compile_with_no_compiler_toolkit_or_dali(tmp_path):
    code = """
        import sys
        sys.modules["nvidia.dali"] = None
        import compare.kernel
        sys.addaudithook(lambda what, _: what == "subprocess.Popen" and sys.exit(1))
        from dali_jigsaw.operator import nvrtc
        print(nvrtc.build_kernels(90).read_bytes()[1:4].decode(), nvrtc.build_kernels(990).suffix)
    """
    done = python(code, XDG_CACHE_HOME=str(tmp_path), CXX="/no/g++", CUDA_HOME="/no/toolkit")
    assert done.stdout == "ELF .ptx\n"


@pytest.fixture(scope="module")
def fake_library(tmp_path_factory):
    out = tmp_path_factory.mktemp("driver") / "fake.so"
    return ctypes.CDLL(compile_cxx("fake_driver.cc", out, "-shared", "-fPIC"))


@pytest.fixture
def fake_driver(fake_library, monkeypatch):
    """Two cards, the second in exclusive-process mode, whose memory is the host's."""
    monkeypatch.setattr(driver, "_library", lambda: fake_library)
    monkeypatch.setattr(
        driver, "_retained_context", lambda _, f=driver._retained_context.__wrapped__: f(0)
    )
    monkeypatch.setattr(kernels, "_kernels", functools.cache(kernels._kernels.__wrapped__))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda card: (9, 0))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: mock.Mock(cuda_stream=2**40 + 3))


@NEEDS_CXX
def test_the_kernel_check_passes_through_the_driver_and_can_fail(fake_driver, monkeypatch):
    monkeypatch.setattr(
        kernel_check, "_PUZZLES", [Puzzle(2, 141, 30, 9, 2, 0.5, 0.5, scale=(0.1, 1))]
    )
    assert kernel_check.check_kernels(torch.device("cpu")) == 10
    monkeypatch.setattr(launcher.layout, "fixed_affine", lambda how: [(0, 1)] * 3)
    with pytest.raises(OperatorError, match="not the reference's"):
        kernel_check.check_kernels(torch.device("cpu"))


@NEEDS_CXX
def test_the_benchmarks_launch_makes_normalised_tiles(fake_driver):
    from compare.kernel import make_launch

    tiles = make_launch((375, 500), torch.float32, torch.device("cpu"), 2).run()
    torch.testing.assert_close(tiles.std((3, 4), correction=0), torch.ones(2, 9, 3))
    views = make_launch((375, 500), torch.float32, torch.device("cpu"), 1, "view").run()
    assert views.shape == (1, 1, 3, 224, 224)
    grey = (0.5 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    torch.testing.assert_close(views.mean((0, 1, 3, 4)), grey, atol=0.05, rtol=0)


@NEEDS_CXX
def test_the_driver_is_asked_about_its_cards(fake_driver):
    assert (driver.version(), driver.card_count()) == ((12, 4), 2)
    assert [driver.is_exclusive(card) for card in (0, 1)] == [False, True]
    with pytest.raises(OperatorError, match=r"cuDeviceGet failed \(invalid argument\)"):
        driver.is_exclusive(2)


@NEEDS_CXX
@pytest.mark.parametrize(
    ("built_for", "cause"), [(None, "a CPU build"), ("13.0", r"CUDA 13.0 driver.*CUDA 12\.4")]
)
def test_a_gpu_that_torch_cannot_use_is_pointed_out(fake_driver, monkeypatch, built_for, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    with pytest.warns(UserWarning, match=f"has a GPU, but .*{cause}") as caught:
        devices = [placement.resolve_device(given) for given in (None, torch.device("cpu"))]
    assert (len(caught), {device.type for device in devices}) == (1, {"cpu"})


@pytest.mark.gpu
@NO_GPU
def test_the_kernels_are_right_on_this_card():
    assert kernel_check.check_kernels(torch.device("cuda", 0)) == 40


def test_text_files_still_open_as_utf_8_after_compiling(tmp_path):
    code = """
        import os
        from dali_jigsaw.operator import nvrtc
        nvrtc.build_kernels(80)
        assert open(os.devnull).encoding.upper() == "UTF-8"
    """
    python(code, LC_ALL="C.UTF-8", XDG_CACHE_HOME=str(tmp_path))
