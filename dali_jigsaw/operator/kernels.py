"""The CUDA kernels, loaded on a card for the operator to launch."""

import functools

import torch

from ..puzzle.tiler import TILE_DTYPES, dtype_name
from . import driver, nvrtc


def kernel(device: torch.device, dtype: torch.dtype) -> int:
    """The CUfunction that writes tiles of `dtype`, compiled and loaded at first use."""
    return _kernels(device.index)[f"cut_{dtype_name(dtype)}"]


@functools.cache
def _kernels(card: int) -> dict[str, int]:
    major, minor = torch.cuda.get_device_capability(card)
    module = nvrtc.build_kernels(10 * major + minor).read_bytes()
    return driver.load_functions(card, module, [f"cut_{name}" for name in TILE_DTYPES])
