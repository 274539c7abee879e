"""Build and load the native operators."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path

import nvidia.dali as dali
from nvidia.dali import plugin_manager, sysconfig

from ...errors import OperatorError, describe
from ...native import toolchain
from ...native.build import CXX_FLAGS, LIBRARY, build

# DALI aborts the process when a second copy of an operator is loaded, even from another path.
_loaded: dict[str, Path] = {}
_loading = threading.Lock()


def build_cpu_operator() -> Path:
    cxx = toolchain.find_cxx()
    command = _link_command(cxx, "operator_cpu.cc", toolchain.cuda_include_flags())
    return build("CPU operator", [command], [cxx.banner, *_dali_version()])


def build_gpu_operator(cards: Sequence[int]) -> Path:
    """For cards of these compute capabilities. Building needs no GPU."""
    cxx, nvcc = toolchain.find_cxx(), toolchain.find_nvcc(cards, toolchain.driver_version())
    kernel = [
        *nvcc.command,
        *("-std=c++17", "-O3", "--fmad=false", "-Xcompiler=-fPIC", f"-ccbin={cxx.command[-1]}"),
        *toolchain.target_flags(nvcc, cards),
        *("-c", str(toolchain.plugin_folder() / "launch.cu"), "-o", "launch.o"),
    ]
    link = [
        *_link_command(cxx, "operator_gpu.cc", toolchain.cuda_include_flags(nvcc)),
        *("launch.o", *toolchain.cuda_library_flags(nvcc), "-lcudart_static", "-ldl", "-lrt"),
        # A private copy of the CUDA runtime, since torch's and DALI's may be other releases.
        "-Wl,--exclude-libs,ALL",
    ]
    return build("CUDA operator", [kernel, link], [cxx.banner, nvcc.banner, *_dali_version()])


def is_loaded(device: str) -> bool:
    return device in _loaded


def load(device: str, library: Path) -> None:
    """Make `fn.dali_jigsaw.cut_cpu` or `cut_gpu` exist."""
    with _loading:
        if device in _loaded:
            return
        try:
            plugin_manager.load_library(str(library))
        except RuntimeError as error:
            raise OperatorError(
                f"DALI cannot load {library} ({describe(error)[:300]}). Delete it to have it "
                "rebuilt, and keep XDG_CACHE_HOME off file systems mounted noexec"
            ) from error
        _loaded[device] = library


def _link_command(cxx: toolchain.Compiler, source: str, cuda_headers: list[str]) -> list[str]:
    defines = [flag for flag in sysconfig.get_compile_flags() if not flag.startswith("-I")]
    return [
        *(*cxx.command, *CXX_FLAGS, *defines, "-shared"),
        *("-isystem", sysconfig.get_include_dir(), *cuda_headers),
        *(str(toolchain.plugin_folder() / source), "-o", LIBRARY),
        *(*sysconfig.get_link_flags(), "-ldali_core"),
    ]


def _dali_version() -> list[str]:
    return [
        str(getattr(dali, name, "")) for name in ("__version__", "__cuda_version__", "__git_sha__")
    ]
