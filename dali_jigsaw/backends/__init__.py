"""The two ways of carrying plans out. Only `backends.dali` imports DALI."""

from __future__ import annotations

import importlib

from .base import Backend, BackendConfig, Batch, Cut, DecoderOptions

GET_DALI = "run `pip install nvidia-dali-cuda120` (Linux only)"

__all__ = [
    "GET_DALI",
    "Backend",
    "BackendConfig",
    "Batch",
    "Cut",
    "DecoderOptions",
    "why_no_dali",
]


def why_no_dali() -> str | None:
    """None where DALI imports."""
    try:
        importlib.import_module("nvidia.dali")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
