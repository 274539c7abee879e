"""Find out which ways of loading work on this machine, by running each."""

from __future__ import annotations

import importlib.metadata
import json
import platform
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .._system.machine import child_environment, free_memory, processor_name, usable_cores
from .._system.storage import cache_folder, temporary_folder
from ..errors import OperatorError, describe
from ..images.synthetic import write_scenes
from ..operator import driver, kernel_check, nvrtc, toolchain
from ..operator.build import COMPILING
from ..pipeline import GET_DALI, why_no_dali
from .parity import measure_parity

_SECONDS = 600
_VERDICT = "verdict: "
_PATHS = (("torch", "auto"), ("dali", "native"), ("dali", "python"))


@dataclass(frozen=True)
class Finding:
    path: str
    works: bool
    detail: str
    is_installed: bool = True


def describe_machine() -> dict[str, str]:
    versions = {
        (package.name or "").lower().replace("_", "-"): package.version
        for package in importlib.metadata.distributions()
    }
    dali = [
        f"{name} {version}" for name, version in versions.items() if name.startswith("nvidia-dali")
    ]
    release = driver.version()
    cards = [torch.cuda.get_device_properties(i) for i in range(_gpu_count())]
    facts = {
        "dali_jigsaw": versions.get("dali-jigsaw", "a checkout that is not installed"),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": f"{torch.__version__}, built for CUDA {torch.version.cuda or 'none'}",
        **{
            name: versions.get(name, "not installed") for name in ("torchvision", "numpy", "pillow")
        },
        "DALI": ", ".join(dali) + " (keep only one)" * (len(dali) > 1) or "not installed",
        "processor": f"{processor_name()}, {usable_cores()} cores",
        "free memory": f"{free_memory() / 2**30:.0f} GiB",
        "driver": f"runs CUDA up to {release[0]}.{release[1]}" if release else "none",
        "cards": ", ".join(f"{card.name} (sm_{card.major}{card.minor})" for card in cards)
        or "none",
    }
    try:
        cxx = toolchain.find_cxx()
        facts["C++ compiler"] = cxx.banner.partition("\n")[0]
    except OperatorError as error:
        facts["C++ compiler"] = str(error)
    try:
        facts["NVRTC"] = f"{nvrtc.version()}, for sm_{min(nvrtc.architectures())} and newer"
    except OperatorError as error:
        facts["NVRTC"] = str(error)
    return {**facts, "cache folder": str(cache_folder())}


def try_paths(only_device: str | None = None) -> Iterator[Finding]:
    """Each in its own process, since a failure may crash it."""
    no_dali = why_no_dali()
    with temporary_folder(lambda at: write_scenes(at, range(8), (500, 375))) as scenes:
        folder = str(scenes)
        for device in [only_device] if only_device else ["cpu", "cuda"]:
            if device == "cuda":
                if not _gpu_count():
                    yield Finding(
                        "cuda", False, f"not tried, since {driver.why_torch_has_no_gpu()}"
                    )
                    return
                yield Finding("cuda: the kernels alone", *_try_path(folder, "kernels", "", device))
            for backend, tiler in _PATHS:
                path = f"{device}: dali, {tiler} tiler" if backend == "dali" else f"{device}: torch"
                if backend == "dali" and no_dali:
                    yield Finding(
                        path,
                        False,
                        f"DALI does not import ({no_dali}); {GET_DALI}",
                        is_installed=False,
                    )
                else:
                    yield Finding(path, *_try_path(folder, backend, tiler, device))


def _try_path(*arguments: str) -> tuple[bool, str]:
    command, lines = [sys.executable, "-m", __name__, *arguments], [""]
    output: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=child_environment(), errors="replace", **output) as child:
        (timer := threading.Timer(_SECONDS, child.kill)).start()
        try:
            for line in child.stdout or ():
                if line.startswith(COMPILING):
                    print(f"    Compiling {line.removeprefix(COMPILING).strip()}", flush=True)
                lines += [line.strip()] * bool(line.strip())
            timed_out = timer.finished.is_set()
        finally:
            timer.cancel()
    for line in lines:
        if line.startswith(_VERDICT):
            works, detail = json.loads(line.removeprefix(_VERDICT))
            return works, detail
    if timed_out:
        return False, f"it gave no answer in {_SECONDS} s; use a path that works"
    said = lines[-1][:300]
    return False, f"it crashed with status {child.returncode} ({said}); use a path that works"


def _gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _run_path(folder: str, backend: str, tiler: str, device: str) -> tuple[bool, str]:
    try:
        if backend == "kernels":
            launches = kernel_check.check_kernels(torch.device(device, 0))
            return True, f"equal to the reference to the bit, in {launches} launches"
        parity = measure_parity(
            folder, 8, batch_size=4, backend=backend, tiler=tiler, device=device, num_workers=1
        )
    except Exception as error:
        return False, str(error) if isinstance(error, OperatorError) else describe(error)[:600]
    return parity.holds, str(parity) + ("" if parity.holds else "; use a path that works")


if __name__ == "__main__":
    print(f"\n{_VERDICT}{json.dumps(_run_path(*sys.argv[1:]))}")
