"""Compiling on first use, and what happens when that cannot be done."""

import os
import re
import shutil
from pathlib import Path

import pytest

from ..support import NEEDS_DALI, python

pytestmark = pytest.mark.heavy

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


@NEEDS_DALI
@pytest.mark.slow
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
    assert f"compiling the DALI operators (once) into {tmp_path}/dali_jigsaw" in done.stderr
    headers = [word for used in tmp_path.glob("used*") for word in used.read_text().split()]
    assert any("cuda_runtime_api.h" in header for header in headers)
    assert all("site-packages/nvidia" in header for header in headers if "/cuda_runtime" in header)


def test_eight_processes_at_once_compile_once(tmp_path):
    code = """
        import multiprocessing, sys
        from dali_jigsaw.operator.build import LIBRARY, build_library
        def make(_):
            slow = f"echo half > {LIBRARY}; sleep 1; echo whole > {LIBRARY}"
            command = ["sh", "-c", f"echo x >> {sys.argv[1]}; {slow}"]
            return build_library("thing", command, []).read_text()
        with multiprocessing.get_context("fork").Pool(8) as pool:
            print(*set(pool.map(make, range(8), 1)), end="")
    """
    done = python(code, tmp_path / "builds", XDG_CACHE_HOME=str(tmp_path))
    assert (done.stdout, (tmp_path / "builds").read_text()) == ("whole\n", "x\n")


def test_an_unwritable_cache_folder_only_costs_time(tmp_path, monkeypatch):
    from dali_jigsaw.operator.build import LIBRARY, build_library

    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    first, second = (
        build_library("thing", ["touch", LIBRARY], [version]) for version in ("1", "2")
    )
    assert first.exists() and second.exists() and first != second


@NEEDS_DALI
def test_with_no_compiler_auto_warns_once_and_native_raises(photos, tmp_path):
    more = "load().peek()\ntry: load(tiler='native').peek()\nexcept OperatorError as e: print(e)"
    done = python(COMPARED + more, photos, CXX="/no/such/g++", PYTHONWARNINGS="always::UserWarning")
    assert done.stdout.startswith("dali python True\nThe native jigsaw operator is not available")
    for part in ("jigsaw operator", "file reader"):
        assert (
            len(re.findall(rf"{part} is not available.*/no/such/g\+\+ does not run", done.stderr))
            == 1
        )


def test_without_dali_the_torch_backend_runs_and_dali_says_what_to_install(photos):
    more = "try: load(backend='dali')\nexcept ImportError as e: print(e)"
    done = python("import sys; sys.modules['nvidia.dali'] = None" + COMPARED + more, photos)
    assert done.stdout.startswith("torch None True\n")
    assert "pip install nvidia-dali-cuda120" in done.stdout


@NEEDS_DALI
@pytest.mark.slow
def test_half_a_library_is_rebuilt(make_loader, photos, tmp_path):
    make_loader(backend="dali", tiler="native").peek()
    kept = shutil.copytree(
        Path(os.environ["XDG_CACHE_HOME"], "dali_jigsaw", "operators"),
        tmp_path / "dali_jigsaw" / "operators",
        ignore=shutil.ignore_patterns("tmp*", ".*"),
    )
    for library in kept.glob("file_reader*.so"):
        os.truncate(library, 5000)
    done = python(COMPARED, photos, XDG_CACHE_HOME=str(tmp_path))
    assert done.stdout == "dali native True\n"
    assert re.findall(r"compiling the (.*?) into", done.stderr) == [
        "file reader (again, since the file is damaged)"
    ]
