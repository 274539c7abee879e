"""Find our sources, the C++ compiler and CUDA's headers."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ..errors import OperatorError


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    banner: str  # what --version printed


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


def cuda_include_flags() -> list[str]:
    """Flags for CUDA's headers: the wheels', or else a toolkit's. Only declarations are used."""
    toolkit = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda")
    for include in [*sorted(in_nvidia_wheels("cu[0-9][0-9]/include"))[::-1], toolkit / "include"]:
        if (include / "cuda_runtime_api.h").exists() and (include / "crt").is_dir():
            return ["-isystem", str(include), "-isystem", str(include / "cccl")]
    raise OperatorError(
        "CUDA's headers, which DALI's headers include, were not found. "
        "Run `pip install nvidia-cuda-runtime nvidia-cuda-crt nvidia-cuda-cccl`"
    )


def in_nvidia_wheels(pattern: str) -> list[Path]:
    found = importlib.util.find_spec("nvidia")
    places = (found.submodule_search_locations or []) if found else []
    return [path for place in places for path in sorted(Path(place).glob(pattern))]


def _output(command: list[str]) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout + done.stderr if done.returncode == 0 else None
