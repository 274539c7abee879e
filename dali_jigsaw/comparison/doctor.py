"""Find out which ways of loading work on this machine, by running each."""

from __future__ import annotations

import functools
import importlib.metadata
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .. import __version__
from ..errors import OperatorError
from ..images.synthetic import write_scenes
from ..machine.resources import free_memory, processor_name, usable_cores
from ..operator import driver, nvrtc, toolchain
from ..pipeline import GET_DALI, why_no_dali
from ..processes.child import call_in_a_child
from ..storage.writing import cache_folder, temporary_folder
from .parity import measure_parity

_SECONDS = 600
_ON_THE_HOST = (
    ". nvJPEG would round otherwise, so JPEGs seem to be decoded on the host, which is slow: check "
    "that nvidia-nvjpeg is installed and fits the driver"
)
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
        "dali_jigsaw": __version__,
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
    if sys.platform != "linux":  # where alone DALI runs, which needs the compilers
        return {**facts, "cache folder": str(cache_folder())}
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
        for device in [only_device] if only_device else ["cpu", "cuda"]:
            if device == "cuda" and not _gpu_count():
                yield Finding("cuda", False, f"not tried, since {driver.why_torch_has_no_gpu()}")
                return
            for backend, tiler in _PATHS:
                path = f"{device}: dali, {tiler} tiler" if backend == "dali" else f"{device}: torch"
                if backend == "dali" and no_dali:
                    detail = f"DALI does not import ({no_dali}); {GET_DALI}"
                    yield Finding(path, False, detail, is_installed=False)
                else:
                    yield Finding(path, *_try_path(str(scenes), backend, tiler, device))


def _try_path(folder: str, backend: str, tiler: str, device: str) -> tuple[bool, str]:
    options = {"backend": backend, "tiler": tiler, "device": device, "num_workers": 1}
    measure = functools.partial(measure_parity, folder, 8, batch_size=4, **options)
    try:
        if tiler == "native":  # here, so that the user sees why it takes a while
            from ..operator.libraries import build_operators

            build_operators()
        parity = call_in_a_child(_SECONDS, measure)
    except OperatorError as error:
        return False, str(error)
    if (device, tiler, parity.largest_gap) == ("cuda", "native", 0) and parity.holds:
        return True, f"{parity}{_ON_THE_HOST}"
    return parity.holds, str(parity) + ("" if parity.holds else "; use a path that works")


def _gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
