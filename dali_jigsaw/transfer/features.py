"""A frozen trunk's features, from its output or from its inner stages."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..display.progress import Progress
from ..errors import InputError
from ..model.trunks import AlexNetTrunk

OUTPUT = "output"
_POOLED = 3  # a feature map is averaged down to this side
_CALIBRATION_BATCHES = 64

_Batches = Iterable[tuple[torch.Tensor, ...]]


def stages_of(trunk: nn.Module) -> dict[str, nn.Module]:
    """In order, by name. An AlexNet's are taken after their ReLUs."""
    modules = dict(trunk.named_modules())
    if isinstance(trunk, AlexNetTrunk):
        stages = {f"conv{number}": modules[f"layers.relu{number}"] for number in range(1, 6)}
    else:
        of_timm = [stage["module"] for stage in getattr(trunk, "feature_info", ())]
        names = of_timm or [f"layer{number}" for number in range(1, 5)]
        stages = {name: modules[name] for name in names if name and name in modules}
    return stages | {OUTPUT: trunk}


@torch.no_grad()
def calibrate(trunk: nn.Module, batches: _Batches) -> None:
    """Replace its batch norm statistics: a pretrained trunk's are of tiles at another stride, and
    a random one has none."""
    norms = [layer for layer in trunk.eval().modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.train().reset_running_stats()
        layer.momentum = None  # a plain average
    for images, _ in itertools.islice(batches, _CALIBRATION_BATCHES if norms else 0):
        if len(images) > 1:
            trunk(images)
    trunk.eval()


@torch.no_grad()
def features_of(
    trunk: nn.Module, layers: Sequence[str], batches: _Batches
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """A row for each image from each of these stages, and the images' targets."""
    found: dict[str, list[torch.Tensor]] = {name: [] for name in layers}
    channels_last = getattr(trunk, "output_fmt", None) == "NHWC"  # as in timm's Swin
    stages, targets = stages_of(trunk), []

    def note(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if not torch.is_tensor(output):
            raise InputError(f"The stage {name} gives no single tensor; choose another --layer.")
        if output.ndim == 4:
            maps = output.permute(0, 3, 1, 2) if channels_last else output
            output = F.adaptive_avg_pool2d(maps, _POOLED).flatten(1)
        found[name].append(output.mean(1) if output.ndim == 3 else output)  # a ViT's tokens

    with contextlib.ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(stages[name].register_forward_hook(functools.partial(note, name)))
        for images, labels in Progress(batches, "Features", leave=False):
            trunk(images)
            targets.append(labels)
    return {name: torch.cat(rows) for name, rows in found.items()}, torch.cat(targets)
