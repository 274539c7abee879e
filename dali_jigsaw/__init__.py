"""A fast, exactly reproducible loader for jigsaw-puzzle pretraining in PyTorch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import OperatorError, UnreadableError
    from .loader.loader import JigsawLoader
    from .model.cfn import CFN
    from .model.trunks import AlexNetTrunk, load_trunk
    from .permutations import Permutations
    from .pipeline.jigsaw import jigsaw as jigsaw
    from .pipeline.options import DecoderOptions
    from .puzzle import Puzzle, View
    from .sources.opening import open_source
    from .training.loop import train

__version__ = "0.3.0"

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
    "AlexNetTrunk": "model.trunks",
    "CFN": "model.cfn",
    "DecoderOptions": "pipeline.options",
    "JigsawLoader": "loader.loader",
    "OperatorError": "errors",
    "Permutations": "permutations",
    "Puzzle": "puzzle",
    "UnreadableError": "errors",
    "View": "puzzle",
    "jigsaw": "pipeline.jigsaw",
    "load_trunk": "model.trunks",
    "open_source": "sources.opening",
    "train": "training.loop",
}


def _import_at_first_use(name: str) -> Any:
    if name == "jigsaw":
        from .pipeline import GET_DALI, why_no_dali

        if obstacle := why_no_dali():
            raise ImportError(
                f"jigsaw needs NVIDIA DALI, which does not import ({obstacle}); {GET_DALI}."
            )
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _import_at_first_use


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
