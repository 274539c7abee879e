"""Which backend a loader gets, and how to start it."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from ..backend import Backend, BackendConfig
from ..errors import InputError
from ..pipeline import GET_DALI, why_no_dali
from ..pipeline.options import DecoderOptions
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


def backend_maker(options: LoaderOptions, tiler: str | None) -> Callable[[BackendConfig], Backend]:
    """With no tiler it is the torch backend."""
    if tiler is None:
        return functools.partial(TorchBackend, context=options.multiprocessing_context)
    from ..pipeline.backend import DaliBackend

    return functools.partial(DaliBackend, tiler=tiler, options=options.decoder or DecoderOptions())
