"""Compiling on first use, and what happens when that cannot be done."""

import subprocess

import pytest
import torch

from dali_jigsaw import OperatorError
from dali_jigsaw.native import toolchain

from ..support import NEEDS_DALI, python

COMPARED = """
import sys, torch, warnings
from dali_jigsaw import *
from tests.support import SMALL
def load(**options):
    return JigsawLoader(sys.argv[1], batch_size=23, puzzle=SMALL, device="cpu", **options)
loader, reference = load(), load(backend="torch", num_workers=0)
gap = (loader.peek()[0] - reference.peek()[0]).abs().mean().item()
print(loader.backend, loader.tiler, gap < 0.5)
"""


def fake_nvcc(folder, release, architectures):
    path = folder / "nvcc"
    listed = " ".join(f"compute_{number}" for number in architectures)
    path.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}' {listed}\n")
    path.chmod(0o755)
    return str(path)


@NEEDS_DALI
def test_gxx_and_pip_are_enough_with_the_toolkit_hidden(photos, tmp_path):
    wrapper = tmp_path / "my-g++"
    wrapper.write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\nexec g++ "$@" -O0 -MD -MF {tmp_path}/used$$\n'
    )
    wrapper.chmod(0o755)
    hidden = {
        "CUDA_HOME": str(tmp_path / "no toolkit"),
        "PATH": "/usr/bin:/bin",
        "CXX": str(wrapper),
    }
    done = python(COMPARED, photos, XDG_CACHE_HOME=str(tmp_path), **hidden)
    assert done.stdout == "dali native True\n"
    assert f"compiling the CPU operator (once) into {tmp_path}/dali_jigsaw" in done.stderr
    headers = [word for used in tmp_path.glob("used*") for word in used.read_text().split()]
    assert any("cuda_runtime_api.h" in header for header in headers)
    assert all("site-packages/nvidia" in header for header in headers if "/cuda_runtime" in header)


def test_eight_processes_at_once_compile_once(tmp_path):
    code = """
        import multiprocessing, sys
        from dali_jigsaw.native.build import LIBRARY, build
        def make(_):
            slow = f"echo half > {LIBRARY}; sleep 1; echo whole > {LIBRARY}"
            command = ["sh", "-c", f"echo x >> {sys.argv[1]}; {slow}"]
            return build("thing", [command], []).read_text()
        with multiprocessing.get_context("fork").Pool(8) as pool:
            print(*set(pool.map(make, range(8), 1)), end="")
    """
    done = python(code, tmp_path / "builds", XDG_CACHE_HOME=str(tmp_path))
    assert (done.stdout, (tmp_path / "builds").read_text()) == ("whole\n", "x\n")


def test_an_unwritable_cache_folder_only_costs_time(tmp_path, monkeypatch):
    from dali_jigsaw.native.build import LIBRARY, build

    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    first, second = (build("thing", [["touch", LIBRARY]], [version]) for version in ("1", "2"))
    assert first.exists() and second.exists() and first != second


@NEEDS_DALI
def test_with_no_compiler_auto_warns_once_and_native_raises(photos, tmp_path):
    more = "load().peek()\ntry: load(tiler='native').peek()\nexcept OperatorError as e: print(e)"
    done = python(COMPARED + more, photos, CXX="/no/such/g++", PYTHONWARNINGS="always::UserWarning")
    assert done.stdout.startswith("dali python True\nThe native jigsaw operator is not available")
    assert done.stderr.count("/no/such/g++ does not run. Set CXX") == 1


def test_without_dali_the_torch_backend_runs_and_dali_says_what_to_install(photos):
    more = "try: load(backend='dali')\nexcept ImportError as e: print(e)"
    done = python("import sys; sys.modules['nvidia.dali'] = None" + COMPARED + more, photos)
    assert done.stdout.startswith("torch None True\n")
    assert "pip install nvidia-dali-cuda120" in done.stdout


def test_a_compiler_newer_than_the_driver_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDACXX", fake_nvcc(tmp_path, "13.1", [75, 80, 86, 90]))
    nvcc = toolchain.find_nvcc([80, 89], (13, 0))
    assert toolchain.target_flags(nvcc, [80, 89, 120]) == [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_86,code=sm_86",
        "-gencode=arch=compute_90,code=compute_90",
    ]
    for cards, driver in (([90], (12, 8)), ([120], (13, 0))):
        with pytest.raises(OperatorError, match="newer than the driver"):
            toolchain.find_nvcc(cards, driver)
    with pytest.raises(OperatorError, match="cannot build for sm_70"):
        toolchain.find_nvcc([70], (13, 1))


@NEEDS_DALI
class TestSelfCheck:
    """The check is the same on either device, so the CPU operator stands in for the CUDA one."""

    def test_a_right_operator_passes_and_is_remembered(self, monkeypatch):
        from dali_jigsaw.backends.dali import libraries, self_check

        arguments = libraries.build_cpu_operator(), torch.device("cpu"), "a card"
        self_check.require_pass(*arguments)
        monkeypatch.setattr(subprocess, "run", None)
        self_check.require_pass(*arguments)
        assert len(list(arguments[0].parent.glob("*.passed-*"))) == 1

    def test_wrong_tiles_fail(self, make_loader, monkeypatch):
        from dali_jigsaw.backends.dali import layout, self_check

        assert make_loader(backend="dali", tiler="native").tiler == "native"
        monkeypatch.setattr(layout, "FLIP", layout.GREY)
        with pytest.raises(OperatorError, match="not the reference's"):
            self_check.compare_with_reference(torch.device("cpu"))

    def test_a_crash_makes_auto_fall_back_and_native_raise(self, tmp_path, monkeypatch):
        from dali_jigsaw.backends.dali import libraries, tiler_choice

        (tmp_path / "crash.cc").write_text("#include <cstdlib>\nint x = (std::abort(), 0);\n")
        subprocess.run(
            ["g++", "-shared", "-fPIC", "crash.cc", "-o", "crash.so"], cwd=tmp_path, check=True
        )
        monkeypatch.setattr(libraries, "build_gpu_operator", lambda cards: tmp_path / "crash.so")
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "a card")
        with pytest.warns(UserWarning, match=r"self-check on a card \(exit status -6\).*python"):
            assert tiler_choice.choose_tiler("auto", torch.device("cuda", 77)) == "python"
        with pytest.raises(OperatorError, match="self-check"):
            tiler_choice.choose_tiler("native", torch.device("cuda", 77))
