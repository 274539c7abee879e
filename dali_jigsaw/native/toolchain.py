"""Find the compilers, CUDA's headers and the driver."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import OperatorError

GET_NVCC = 'run `pip install ".[nvcc]"` in the dali_jigsaw checkout'


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    banner: str  # what --version printed


@dataclass(frozen=True)
class Nvcc(Compiler):
    release: tuple[int, int]
    architectures: tuple[int, ...]


def plugin_folder() -> Path:
    """plugins/ is inside an installed package, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "plugins" if (package / "plugins").is_dir() else package.parent / "plugins"


def find_cxx() -> Compiler:
    chosen = shlex.split(os.environ.get("CXX", ""))
    if not chosen:
        chosen = [name for name in ("g++", "c++", "clang++") if shutil.which(name)][:1]
    if not chosen:
        raise OperatorError(
            "no C++ compiler was found. Install g++ 10 or newer (`apt install g++`), or set CXX"
        )
    if (banner := _output([*chosen, "--version"])) is None:
        raise OperatorError(
            f"the C++ compiler {shlex.join(chosen)} does not run. Set CXX to g++ 10 or newer"
        )
    return Compiler(tuple(chosen), banner)


def cuda_include_flags(nvcc: Nvcc | None = None) -> list[str]:
    """Flags for CUDA's headers: those that go with `nvcc`, else the wheels', else a toolkit's."""
    homes = _homes_of(nvcc) if nvcc else [*_wheel_homes(), *_toolkit_homes()]
    for include in (home / "include" for home in homes):
        if (include / "cuda_runtime_api.h").exists() and (include / "crt").is_dir():
            return ["-isystem", str(include), "-isystem", str(include / "cccl")]
    if nvcc:
        return []  # a distribution's toolkit keeps them in /usr/include
    raise OperatorError(
        "CUDA's headers, which DALI's headers include, were not found. "
        "Run `pip install nvidia-cuda-runtime nvidia-cuda-crt nvidia-cuda-cccl`"
    )


def cuda_library_flags(nvcc: Nvcc) -> list[str]:
    return [f"-L{home / lib}" for home in _homes_of(nvcc) for lib in ("lib64", "lib")]


def find_nvcc(cards: Sequence[int], driver: tuple[int, int] | None) -> Nvcc:
    """The first nvcc whose code this driver can launch on these cards (90 stands for sm_90)."""
    if os.environ.get("CUDACXX"):
        paths = [os.environ["CUDACXX"]]
    else:
        homes = [*_wheel_homes(), *_toolkit_homes()]
        paths = [str(home / "bin" / "nvcc") for home in homes] + ["nvcc"]
    objections = []
    for path in dict.fromkeys(filter(None, map(shutil.which, paths))):
        banner = _output([path, "--version"]) or ""
        if not (release := re.search(r"release (\d+)\.(\d+)", banner)):
            continue
        listed = re.findall(r"compute_(\d+)\b", _output([path, "--list-gpu-arch"]) or "")
        architectures = tuple(sorted(map(int, listed)))
        nvcc = Nvcc((path,), banner, (int(release[1]), int(release[2])), architectures)
        if not (objection := _objection(nvcc, cards, driver)):
            return nvcc
        objections.append(f"{path} (CUDA {release[1]}.{release[2]}) {objection}")
    if objections:
        raise OperatorError("; ".join(objections))
    raise OperatorError(f"nvcc was not found. To get it, {GET_NVCC}, or set CUDACXX")


def target_flags(nvcc: Nvcc, cards: Sequence[int]) -> list[str]:
    """Machine code for each card, or PTX for one that is newer than this nvcc."""
    flags = set()
    for card in cards:
        known = max(number for number in nvcc.architectures if number <= card)
        code = "sm" if known // 10 == card // 10 else "compute"
        flags.add(f"-gencode=arch=compute_{known},code={code}_{known}")
    return sorted(flags)


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA release that the driver runs. Asking makes no CUDA context."""
    with contextlib.suppress(OSError):
        version = ctypes.c_int()
        if ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version)) == 0:
            return version.value // 1000, version.value % 1000 // 10
    return None


def _objection(nvcc: Nvcc, cards: Sequence[int], driver: tuple[int, int] | None) -> str | None:
    if not nvcc.architectures or min(cards) < nvcc.architectures[0]:
        return f"cannot build for sm_{min(cards)}; set CUDACXX to an older toolkit's nvcc"
    # Machine code runs on any driver of the same major release; PTX needs one at least as new.
    needs_ptx = any("code=compute" in flag for flag in target_flags(nvcc, cards))
    if driver and (nvcc.release[0] > driver[0] or (needs_ptx and nvcc.release > driver)):
        return (
            f"is newer than the driver, which runs CUDA {driver[0]}.{driver[1]} at most; update "
            f"the driver, or set CUDACXX to a CUDA {driver[0]} toolkit's nvcc"
        )
    return None


def _homes_of(nvcc: Nvcc) -> list[Path]:
    """Asked of nvcc itself, since the command may be a wrapper script."""
    listing = _output([*nvcc.command, "--dryrun", "-c", "-x", "cu", os.devnull]) or ""
    return [Path(top).resolve() for top in re.findall(r"^#\$ TOP=(.*)$", listing, re.MULTILINE)]


def _wheel_homes() -> list[Path]:
    found = importlib.util.find_spec("nvidia")
    places = (found.submodule_search_locations or []) if found else []
    return [home for place in places for home in sorted(Path(place).glob("cu[0-9][0-9]"))[::-1]]


def _toolkit_homes() -> list[Path]:
    named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    return [Path(named or "/usr/local/cuda")]


def _output(command: list[str]) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout + done.stderr if done.returncode == 0 else None
