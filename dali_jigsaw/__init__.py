"""A fast, exactly reproducible loader for jigsaw-puzzle pretraining in PyTorch."""

from __future__ import annotations

from typing import Any

from .backends import GET_DALI, DecoderOptions, why_no_dali
from .errors import OperatorError, UnreadableError
from .loader import JigsawLoader
from .model import CFN, AlexNetTrunk, load_trunk
from .permutations import Permutations
from .puzzle import Puzzle, View
from .sources import open_source

__version__ = "0.1.0"

__all__ = [
    "CFN",
    "AlexNetTrunk",
    "DecoderOptions",
    "JigsawLoader",
    "OperatorError",
    "Permutations",
    "Puzzle",
    "UnreadableError",
    "View",
    "load_trunk",
    "open_source",
]


def __getattr__(name: str) -> Any:
    """`jigsaw` imports DALI, so it is loaded only when asked for."""
    if name != "jigsaw":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if obstacle := why_no_dali():
        raise ImportError(
            f"jigsaw needs NVIDIA DALI, which does not import ({obstacle}); {GET_DALI}."
        )
    from .backends.dali.operator import jigsaw

    return jigsaw
