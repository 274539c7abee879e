"""Make the native operator ready for a device, or fall back to the python tiler."""

from __future__ import annotations

import warnings

import torch

from ..errors import OperatorError
from ..operator import kernels, libraries, nvrtc
from .graph import for_card
from .options import DecoderOptions
from .self_check import Trial, require_pass

# Why a tiler cannot be used, or None where it can. So a process tries, and warns, only once.
_faults: dict[tuple[str, torch.device, DecoderOptions], str | None] = {}
_warned: set[torch.device] = set()


def choose_tiler(asked: str, device: torch.device, options: DecoderOptions | None = None) -> str:
    """On a GPU, the tiler that it returns has passed the self-check with these options."""
    options = for_card(options or DecoderOptions(), device)
    problem = ""
    if asked != "python":
        if not (fault := _fault("native", device, options, try_again=asked == "native")):
            return "native"
        problem = f"The native jigsaw operator is not available on {device}: {fault}. "
        if asked == "native":
            raise OperatorError(f'{problem}Or pass tiler="python", which needs no compiler.')
    if fault := _fault("python", device, options, try_again=True):
        raise OperatorError(
            f"{problem}The python tiler is not available on {device}: {fault}. "
            'Pass backend="torch".'
        )
    if problem and device not in _warned:
        _warned.add(device)
        warnings.warn(f"{problem}Using the python tiler, which is slower.", stacklevel=2)
    return "python"


def _fault(
    tiler: str, device: torch.device, options: DecoderOptions, try_again: bool
) -> str | None:
    key = tiler, device, options
    if key not in _faults or (_faults[key] and try_again):
        try:
            _prepare(tiler, device, options)
            _faults[key] = None
        except OperatorError as error:
            _faults[key] = str(error)
    return _faults[key]


def _prepare(tiler: str, device: torch.device, options: DecoderOptions) -> None:
    library = libraries.build_operators() if tiler == "native" else None
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        module = nvrtc.build_kernels(10 * major + minor).name if library else ""
        require_pass(Trial(device, options, library), torch.cuda.get_device_name(device), module)
        if library:
            kernels.kernel(device, torch.float32)  # so that a module that will not load fails here
    if library:
        libraries.load(library)
