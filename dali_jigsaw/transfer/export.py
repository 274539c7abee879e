"""Take a model or its trunk out of a checkpoint."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..model.cfn import CFN
from ..model.timm_trunks import is_timm
from ..model.trunks import AlexNetTrunk
from ..puzzle.fields import IMAGENET_MEAN, IMAGENET_STD, Normalization
from ..storage.torch_files import read_torch_file, write_torch_file
from .checkpoint import Checkpoint

NORMALIZATION: dict[str, dict[str, Any]] = {
    "tile": {
        "mode": "tile",
        "formula": "(x - mean) / max(std, 1) on 0-255 RGB, with the mean and the population std "
        "of each image's own channel",
    },
    "imagenet": {
        "mode": "imagenet",
        "formula": "(x / 255 - mean) / std on 0-255 RGB",
        "mean": list(IMAGENET_MEAN),
        "std": list(IMAGENET_STD),
    },
    "none": {"mode": "none", "formula": "x, as 0-255 RGB"},
}


def model_of(checkpoint: Checkpoint) -> CFN:
    model = CFN(**checkpoint.model_arguments)
    model.load_state_dict(checkpoint.model)
    return model.eval()


def export_of(checkpoint: Checkpoint) -> dict[str, Any]:
    return export_of_model(model_of(checkpoint), checkpoint.puzzle["normalize"], checkpoint.step)


def export_of_model(model: CFN, normalize: Normalization, step: int) -> dict[str, Any]:
    backbone, arguments = model.arguments["backbone"], {}
    if isinstance(model.trunk, AlexNetTrunk):
        arguments = model.trunk.arguments
    elif is_timm(backbone):
        arguments = {"tile": model.arguments["tile"]}
    return {
        "backbone": backbone,
        "arguments": arguments,
        "normalization": described(normalize),
        "step": step,
        "state_dict": {k: v.cpu().contiguous() for k, v in model.trunk.state_dict().items()},
    }


def expects(export: dict[str, Any], normalize: Normalization) -> bool:
    """Whether that is its normalisation, be it by name or by value."""
    theirs, ours = export["normalization"], described(normalize)
    return all(theirs.get(key) == ours.get(key) for key in ("formula", "mean", "std"))


def described(how: Normalization) -> dict[str, Any]:
    if isinstance(how, str):
        return NORMALIZATION[how]
    return {
        **NORMALIZATION["imagenet"],
        "mode": "mean_std",
        "mean": list(how[0]),
        "std": list(how[1]),
    }


def export(checkpoint: Path, out: Path) -> dict[str, Any]:
    content = export_of(Checkpoint.read(checkpoint))
    if out.exists():
        try:
            read_torch_file(out, "export")
        except (ValueError, FileNotFoundError):
            raise FileExistsError(
                f"{out} exists and is no earlier export; choose another name."
            ) from None
    out.parent.mkdir(parents=True, exist_ok=True)
    write_torch_file(out, "export", content)
    return content
