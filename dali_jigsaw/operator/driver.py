"""The few calls that we make to the NVIDIA driver."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import byref, c_int, c_void_p
from typing import Any

import torch

from ..errors import OperatorError, describe

_COMPUTE_MODE, _EXCLUSIVE_PROCESS = 20, 3  # from cuda.h


def version() -> tuple[int, int] | None:
    """The newest CUDA release that the driver runs. Asking makes no CUDA context."""
    with contextlib.suppress(OperatorError):
        number = _get("cuDriverGetVersion", c_int).value
        return number // 1000, number % 1000 // 10
    return None


def card_count() -> int:
    """How many cards the driver shows this process, whether or not torch can use them."""
    with contextlib.suppress(OperatorError):
        call("cuInit", 0)
        return _get("cuDeviceGetCount", c_int).value
    return 0


def why_torch_has_no_gpu() -> str:
    """The cause and the fix, for when torch.cuda.is_available() is false."""
    driver = version()
    if driver is None:
        return "there is no NVIDIA driver; in a container, start it with --gpus all"
    if torch.version.cuda is None:
        return "this torch is a CPU build; install one built for CUDA"
    if int(torch.version.cuda.partition(".")[0]) > driver[0]:
        return (
            f"torch needs a CUDA {torch.version.cuda} driver, and this one runs CUDA "
            f"{driver[0]}.{driver[1]} at most; update the driver, or install a torch built for an "
            "older CUDA"
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"torch sees no card; check CUDA_VISIBLE_DEVICES, which is {visible!r}"


def is_exclusive(card: int) -> bool:
    """Whether only one process at a time may have a context on this card."""
    mode = _get("cuDeviceGetAttribute", c_int, _COMPUTE_MODE, _device(card))
    return mode.value == _EXCLUSIVE_PROCESS


def load_functions(card: int, module: bytes, names: list[str]) -> dict[str, int]:
    """Each kernel's CUfunction. The module stays loaded for the life of the process."""
    with primary_context(card):
        loaded = _get("cuModuleLoadData", c_void_p, module)
        return {
            name: _get("cuModuleGetFunction", c_void_p, loaded, name.encode()).value
            for name in names
        }


@contextlib.contextmanager
def primary_context(card: int) -> Iterator[None]:
    """Make current the context that torch and DALI use, whichever card this thread is on."""
    call("cuCtxPushCurrent_v2", _retained_context(card))
    try:
        yield
    finally:
        _get("cuCtxPopCurrent_v2", c_void_p)


@functools.cache
def _retained_context(card: int) -> c_void_p:
    return _get("cuDevicePrimaryCtxRetain", c_void_p, _device(card))


def _device(card: int) -> c_int:
    call("cuInit", 0)
    return _get("cuDeviceGet", c_int, card)


def _get(name: str, kind: Any, *arguments: Any) -> Any:
    """Call a function whose first argument is where it puts its result."""
    result = kind()
    call(name, byref(result), *arguments)
    return result


def call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        text = ctypes.c_char_p()
        _library().cuGetErrorString(status, byref(text))
        raise OperatorError(f"{name} failed ({(text.value or b'').decode() or status})")


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError as error:
        raise OperatorError(f"the NVIDIA driver does not load ({describe(error)})") from error
