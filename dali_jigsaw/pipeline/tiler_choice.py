"""Find a graph that works on a device: the native operator's if it can, or the python tiler's."""

from __future__ import annotations

import dataclasses
import warnings

import torch

from ..errors import OperatorError
from ..operator import kernels, libraries, nvrtc
from ..options import NotGiven
from .graph import for_card
from .options import DecoderOptions, GraphChoice
from .self_check import SelfCheckError, Trial, require_pass

# By what was asked for. So a process tries, and warns, only once. Text says why none works.
_chosen: dict[tuple[str, torch.device, str], GraphChoice | str] = {}
only_timed: set[DecoderOptions] = set()  # settings whose pixels nobody uses, and so go unchecked


def choose_graph(asked: str, device: torch.device, options: DecoderOptions | None) -> GraphChoice:
    """On a GPU, what it returns has passed the self-check."""
    options = options or DecoderOptions()
    is_load_ours = isinstance(options.hw_decoder_load, NotGiven)
    key = asked, device, repr((options, is_load_ours))
    if key not in _chosen:
        try:
            _chosen[key] = _first_that_works(asked, device, for_card(options, device))
        except OperatorError as error:
            if asked != "auto":  # one that is asked for by name is tried again
                raise
            _chosen[key] = str(error)
    if isinstance(chosen := _chosen[key], str):
        raise OperatorError(chosen)
    return chosen


def _first_that_works(asked: str, device: torch.device, options: DecoderOptions) -> GraphChoice:
    settings, problems = [options], dict[str, str]()
    if isinstance(options.hw_decoder_load, NotGiven):
        settings.append(dataclasses.replace(options, hw_decoder_load=0))
    for tiler in ("native", "python") if asked == "auto" else (asked,):
        what = "native jigsaw operator" if tiler == "native" else "python tiler"
        for tried in settings:
            try:
                _prepare(tiler, device, tried)
            except OperatorError as error:
                problems.setdefault(tiler, f"The {what} is not available on {device}: {error}. ")
                if isinstance(error, SelfCheckError):
                    continue
                break
            if problems:
                how = "" if tried is options else " with hw_decoder_load=0"
                found = "".join(problems.values())
                warnings.warn(f"{found}Using the {what}{how}, which is slower.", stacklevel=2)
            return GraphChoice(tiler, tried)
    remedy = 'Or pass tiler="python", which needs no compiler.' if asked == "native" else ""
    raise OperatorError("".join(problems.values()) + (remedy or 'backend="torch" needs no DALI.'))


def _prepare(tiler: str, device: torch.device, options: DecoderOptions) -> None:
    library = libraries.build_operators() if tiler == "native" else None
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        module = nvrtc.build_kernels(10 * major + minor).name if library else ""
        if options not in only_timed:
            require_pass(
                Trial(device, options, library), torch.cuda.get_device_name(device), module
            )
        if library:
            kernels.kernel(device, torch.float32)  # so that a module that will not load fails here
    if library:
        libraries.load(library)
