"""Make the native operator ready for a device, or fall back to the python tiler."""

from __future__ import annotations

import warnings

import torch

from ...errors import OperatorError
from ...native import launcher, nvrtc
from . import libraries, self_check

_ready: set[torch.device] = set()
_failures: dict[torch.device, OperatorError] = {}  # so that a process tries, and warns, only once
_warned: set[torch.device] = set()


def choose_tiler(asked: str, device: torch.device) -> str:
    if asked == "python":
        return asked
    if device not in _ready and (device not in _failures or asked == "native"):
        try:
            _prepare(device)
            _ready.add(device)
        except OperatorError as error:
            _failures[device] = error.with_traceback(None)
    if device in _ready:
        return "native"
    fault = f"The native jigsaw operator is not available on {device}: {_failures[device]}."
    if asked == "native":
        raise OperatorError(f'{fault} Or pass tiler="python", which needs no compiler.')
    if device not in _warned:
        if isinstance(_failures[device], self_check.SelfCheckError):
            try:  # the fault may be the decoder's, which the python tiler shares
                _check(device, "python")
            except OperatorError as error:
                raise OperatorError(
                    f'{fault} Nor is the python tiler: {error}. Pass backend="torch".'
                ) from None
        _warned.add(device)
        warnings.warn(f"{fault} Using the python tiler, which is slower.", stacklevel=2)
    return "python"


def _prepare(device: torch.device) -> None:
    if device.type == "cuda":
        _check(device, "native")
        launcher.kernel(device, torch.float32)  # so that a module that will not load fails here
    libraries.load(libraries.build_operators())


def _check(device: torch.device, tiler: str) -> None:
    major, minor = torch.cuda.get_device_capability(device)
    library, kernels = libraries.build_operators(), nvrtc.build_kernels(10 * major + minor)
    self_check.require_pass(
        library, device, torch.cuda.get_device_name(device), kernels.name, tiler
    )
