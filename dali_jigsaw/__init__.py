"""A fast, exactly reproducible loader for jigsaw-puzzle pretraining in PyTorch."""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import OperatorError, UnreadableError
    from .loader import JigsawLoader
    from .model import CFN, AlexNetTrunk, load_trunk
    from .options.decoder import DecoderOptions
    from .permutations import Permutations
    from .puzzle import Puzzle, View
    from .sources import open_source
    from .training import train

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
    "train",
]

# Each is imported at first use, since torch takes seconds and --help needs none of it.
_HOMES = {
    **dict.fromkeys(("CFN", "AlexNetTrunk", "load_trunk"), "model"),
    **dict.fromkeys(("OperatorError", "UnreadableError"), "errors"),
    **dict.fromkeys(("Puzzle", "View"), "puzzle"),
    "DecoderOptions": "options.decoder",
    "JigsawLoader": "loader",
    "Permutations": "permutations",
    "open_source": "sources",
    "train": "training",
    "jigsaw": "backends.dali.operator",
}


def __getattr__(name: str) -> Any:
    if name == "jigsaw":
        from .backends import GET_DALI, why_no_dali

        if obstacle := why_no_dali():
            raise ImportError(
                f"jigsaw needs NVIDIA DALI, which does not import ({obstacle}); {GET_DALI}."
            )
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f".{name}", __name__):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
