"""Build and load the library of native operators."""

from __future__ import annotations

import threading
from pathlib import Path

import nvidia.dali as dali
from nvidia.dali import plugin_manager, sysconfig

from ..errors import OperatorError, describe
from . import toolchain
from .build import CXX_FLAGS, LIBRARY, build_library

# DALI aborts the process when a second copy of an operator is loaded, even from another path.
_loaded: list[Path] = []
_loading = threading.Lock()


def build_operators() -> Path:
    """For both devices. The CUDA kernels are compiled apart, by NVRTC."""
    cxx = toolchain.find_cxx()
    defines = [flag for flag in sysconfig.get_compile_flags() if not flag.startswith("-I")]
    compile_only, folder = [*cxx.command, *CXX_FLAGS, *defines, "-c"], toolchain.plugin_folder()
    headers = ["-isystem", sysconfig.get_include_dir(), *toolchain.cuda_include_flags()]
    objects = [
        [*compile_only, str(folder / "cpu.cc")],
        [*compile_only, "-O1", *headers, str(folder / "operators.cc")],  # it has no pixel loop
    ]
    # cpu.o comes first, since the linker keeps the first copy of an inline function.
    link = [*cxx.command, "-shared", "-pthread", "cpu.o", "operators.o", "-o", LIBRARY]
    link += [*sysconfig.get_link_flags(), "-ldali_core", "-ldl"]
    names = "__version__", "__cuda_version__", "__git_sha__"
    versions = [cxx.banner, *(str(getattr(dali, name, "")) for name in names)]
    return build_library("DALI operators", link, versions, first=objects)


def load(library: Path) -> None:
    """Make `fn.dali_jigsaw` exist."""
    with _loading:
        if _loaded:
            return
        try:
            plugin_manager.load_library(str(library))
        except RuntimeError as error:
            raise OperatorError(
                f"DALI cannot load {library} ({describe(error)[:300]}). Delete it to have it "
                "rebuilt, and keep XDG_CACHE_HOME off file systems mounted noexec"
            ) from error
        _loaded.append(library)
