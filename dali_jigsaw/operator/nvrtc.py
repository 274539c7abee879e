"""Compile the CUDA kernels with the NVRTC that torch brings. Compiling needs no GPU.

That NVRTC is of torch's own CUDA release, so its code fits any driver that torch runs on.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from ..errors import OperatorError, describe
from .build import build_once
from .toolchain import in_nvidia_wheels, plugin_folder

# No fused multiply-add, which would round otherwise than the CPU does.
_OPTIONS = ("--std=c++17", "--fmad=false")


def build_kernels(card: int) -> Path:
    """The kernels' module for a card of this compute capability (90 stands for sm_90)."""
    target = choose_target(card, architectures())
    suffix = ".cubin" if target.startswith("sm_") else ".ptx"
    key = [version(), target, *_OPTIONS]
    return build_once("CUDA kernels", suffix, key, lambda _: compile_kernels(target)[0])


def choose_target(card: int, known: Sequence[int]) -> str:
    """Machine code runs on later cards of its generation. For a newer one the driver needs PTX."""
    if card < min(known):
        raise OperatorError(
            f"torch's NVRTC cannot compile for sm_{card}; install a torch built for an older CUDA"
        )
    nearest = max(number for number in known if number <= card)
    return f"{'sm' if nearest // 10 == card // 10 else 'compute'}_{nearest}"


def compile_kernels(target: str, *more_options: str) -> tuple[bytes, str]:
    """The module, and what the compiler said."""
    folder, program = plugin_folder(), ctypes.c_void_p()
    options = [*_OPTIONS, f"--gpu-architecture={target}", *more_options]
    headers = sorted(folder.glob("*.h"))
    _call(
        "CreateProgram",
        ctypes.byref(program),
        (folder / "kernel.cuh").read_bytes(),
        b"kernel.cuh",
        len(headers),
        _strings([header.read_bytes() for header in headers]),
        _strings([header.name.encode() for header in headers]),
    )
    try:
        encoded = _strings([option.encode() for option in options])
        with _thread_locale_kept():
            failed = _library().nvrtcCompileProgram(program, len(options), encoded)
        log = _result(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if failed:
            raise OperatorError(f"NVRTC {version()} failed ({' '.join(log.split())[:300]})")
        return _result(program, "CUBIN" if target.startswith("sm_") else "PTX"), log
    finally:
        _call("DestroyProgram", ctypes.byref(program))


def version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("Version", ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def architectures() -> list[int]:
    count = ctypes.c_int()
    _call("GetNumSupportedArchs", ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    _call("GetSupportedArchs", numbers)
    return list(numbers)


@functools.cache
def _library() -> ctypes.CDLL:
    """Through ctypes, since older torch releases bring no cuda.bindings."""
    if torch.version.cuda is None:
        raise OperatorError("this torch is not built for CUDA, so it brings no NVRTC")
    major = torch.version.cuda.partition(".")[0]
    try:
        # NVRTC opens its builtins by name, and the wheels' folders are on no search path.
        for builtins in in_nvidia_wheels(f"*/lib/libnvrtc-builtins.so.{major}.*"):
            ctypes.CDLL(str(builtins))
        name = f"libnvrtc.so.{major}"
        library = ctypes.CDLL(str([*in_nvidia_wheels(f"*/lib/{name}"), name][0]))
    except OSError as error:
        raise OperatorError(f"NVRTC does not load ({describe(error)}). Reinstall torch") from error
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library


@contextlib.contextmanager
def _thread_locale_kept() -> Iterator[None]:
    """NVRTC 12 leaves its caller in the C locale, where `open` takes text files for ASCII."""
    uselocale = ctypes.CDLL(None).uselocale
    uselocale.argtypes, uselocale.restype = [ctypes.c_void_p], ctypes.c_void_p
    before = uselocale(None)
    try:
        yield
    finally:
        uselocale(before)


def _call(name: str, *arguments: Any) -> None:
    if result := getattr(_library(), f"nvrtc{name}")(*arguments):
        cause = _library().nvrtcGetErrorString(result).decode()
        raise OperatorError(f"nvrtc{name} failed ({cause})")


def _result(program: ctypes.c_void_p, name: str) -> bytes:
    size = ctypes.c_size_t()
    _call(f"Get{name}Size", program, ctypes.byref(size))
    content = ctypes.create_string_buffer(size.value)
    _call(f"Get{name}", program, content)
    return content.raw


def _strings(values: list[bytes]) -> Any:
    return (ctypes.c_char_p * len(values))(*values)
