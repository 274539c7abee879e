"""Which backend a loader gets, and how to start it."""

from __future__ import annotations

import functools
import warnings

import torch

from ..backend import MakeBackend
from ..errors import InputError, OperatorError
from ..pipeline import GET_DALI, why_no_dali
from ..pipeline.options import MOST_PREFETCH, DecoderOptions, GraphChoice
from ..torch_backend.backend import TorchBackend
from .options import LoaderOptions


def choose_backend(asked: str, device: torch.device | None) -> str:
    if asked == "torch":
        return asked
    obstacle = why_no_dali()
    if obstacle and asked == "dali":
        raise ImportError(
            f'backend="dali" needs NVIDIA DALI, which does not import ({obstacle}); {GET_DALI}, '
            'or pass backend="torch".'
        )
    elsewhere = device is not None and device.type not in ("cpu", "cuda")
    if elsewhere and asked == "dali":
        raise InputError(f'DALI cannot deliver to {device}; pass backend="torch".')
    return "torch" if obstacle or elsewhere else "dali"


def graph_for(options: LoaderOptions, device: torch.device) -> GraphChoice | None:
    """None where no graph works on this device, and the torch backend may take DALI's place."""
    from ..pipeline.tiler_choice import choose_graph

    decoder = options.decoder
    if decoder is None and options.prefetch_factor:
        decoder = DecoderOptions(prefetch=min(options.prefetch_factor, MOST_PREFETCH))
    try:
        return choose_graph(options.tiler, device, decoder)
    except OperatorError as error:
        if (options.backend, options.tiler) != ("auto", "auto"):
            raise
        warnings.warn(f"{error} Using that backend, which is slower.", stacklevel=2)
        return None


def may_fall_back(options: LoaderOptions, device: torch.device) -> bool:
    """Whether a self-check has yet to decide between DALI and the torch backend."""
    return device.type == "cuda" and (options.backend, options.tiler) == ("auto", "auto")


def backend_maker(graph: GraphChoice | None) -> MakeBackend:
    if graph is None:
        return TorchBackend
    from ..pipeline.backend import DaliBackend

    return functools.partial(DaliBackend, tiler=graph.tiler, options=graph.options)
