"""A trunk's weights, from our files, from anyone's checkpoint, or from timm: each as an export."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from ..model.timm_trunks import is_timm, position_embedding_for, timm_trunk
from ..model.trunks import make_trunk
from ..puzzle.sizes import Size
from ..storage.torch_files import kind_of, read_tensors
from .checkpoint import Checkpoint, checkpoint_file
from .export import described, export_of

_NAMES_SHOWN = 8
_Tensors = dict[str, torch.Tensor]


def read_weights(
    given: str, backbone: str, size: Size, key: str | None, variant: str = "default"
) -> dict[str, Any]:
    """`backbone`, `key` and `variant` are for a file that is not ours, whose export says where its
    trunk was "found_under". Only our own have a "step". `size` is the pictures', for a ViT."""
    if is_timm(given) and not os.path.exists(given):
        trunk = timm_trunk(given, size, pretrained=True)
        normalize = trunk.pretrained_cfg["mean"], trunk.pretrained_cfg["std"]
        return _export(given, size, normalize, trunk.state_dict())
    path = checkpoint_file(Path(given))
    content = read_tensors(path, "give a checkpoint or a state dict, in torch's or safetensors")
    if kind := kind_of(path, content):
        return (
            export_of(Checkpoint.from_content(path, content)) if kind == "checkpoint" else content
        )
    export = _export(backbone, size, "tile" if backbone == "alexnet" else "imagenet", {})
    if backbone == "alexnet":
        export["arguments"]["variant"] = variant
    names = list(make_trunk(backbone, export["arguments"]).state_dict())
    place, weights = _find_trunk(path, dict(_flattened(content, "")), names, key)
    if not weights:
        raise InputError(
            f"{path} has no weights with the names of a {backbone} trunk, such as {names[0]!r}"
            f"{f', under {key!r}' if key else ''}; say which network it holds with --backbone."
        )
    return export | {"state_dict": weights, "found_under": place}


def where_found(export: dict[str, Any]) -> str:
    place, mode = export["found_under"], export["normalization"]["mode"]
    return (
        f"Took the {export['backbone']} weights from {repr(place) if place else 'the top'} of the "
        f"file. It does not say how they normalise, so {mode!r} is assumed."
    )


def fitting_weights(trunk: torch.nn.Module, export: dict[str, Any]) -> tuple[_Tensors, str]:
    """Those that fit the trunk, and a list of any of either side that do not."""
    ours = trunk.state_dict()
    counters = {name: ours[name] for name in ours if name.endswith("num_batches_tracked")}
    theirs = counters | export["state_dict"]  # older files lack those
    if "pos_embed" in theirs.keys() & ours.keys() and hasattr(trunk, "num_prefix_tokens"):
        theirs["pos_embed"] = position_embedding_for(trunk, theirs["pos_embed"])
    fitting = {
        n: value for n, value in theirs.items() if n in ours and value.shape == ours[n].shape
    }
    misfits = [name for name in {**ours, **theirs} if name not in fitting]
    shown = ", ".join(misfits[:_NAMES_SHOWN] + ["…"] * (len(misfits) > _NAMES_SHOWN))
    return fitting, shown and f"{len(misfits)} tensor(s) do not fit: {shown}"


def _export(backbone: str, size: Size, normalize: Any, weights: _Tensors) -> dict[str, Any]:
    return {
        "backbone": backbone,
        "arguments": {"tile": size} if is_timm(backbone) else {},
        "normalization": described(normalize),
        "state_dict": weights,
    }


def _flattened(content: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(content, torch.Tensor):
        yield name, content
    elif isinstance(content, Mapping | list | tuple):
        for key, inner in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _flattened(inner, f"{name}.{key}")


def _find_trunk(
    path: Path, tensors: _Tensors, names: list[str], key: str | None
) -> tuple[str, _Tensors]:
    """The place under which most of the trunk's names are found, and the weights there. Modules
    that the trunk lacks, such as a classifier, are left out."""
    wanted, found = set(names), dict[str, _Tensors]()
    for full, tensor in tensors.items():
        for at in (at for at, letter in enumerate(full) if letter == "."):
            is_chosen = at == 0 if key == "." else not key or f".{key}." in full[: at + 1]
            if is_chosen and full[at + 1 :] in wanted:
                found.setdefault(full[: at + 1], {})[full[at + 1 :]] = tensor
    most = max(map(len, found.values()), default=0)
    if 2 * most < len(names):
        return "", {}
    best, *tied = (place for place in found if len(found[place]) == most)
    for place in tied:
        pairs = ((found[best].get(name), tensor) for name, tensor in found[place].items())
        if not all(other is not None and torch.equal(other, tensor) for other, tensor in pairs):
            raise InputError(
                f"{path} has different weights for the trunk under {best.strip('.')!r} and under "
                f"{place.strip('.')!r}; choose one with --weights-key, where . is the top."
            )
    modules = {name.partition(".")[0] for name in names}
    there = {full[len(best) :]: tensor for full, tensor in tensors.items() if full.startswith(best)}
    return best.strip("."), {n: there[n] for n in there if n.partition(".")[0] in modules}
