"""The Context Free Network of Noroozi and Favaro (2016)."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from ..errors import InputError, one_of, whole_number
from ..puzzle.fields import MAX_GRID, MAX_TILE
from ..puzzle.sizes import Size, area, pair, size_in_range
from . import trunks
from .layers import SmallBatchNorm
from .names import backbone_name
from .timm_trunks import is_timm, timm_trunk


class CFN(nn.Module):
    """Names the permutation of [B, slots, 3, height, width] tiles: returns [B, num_permutations].

    All tiles pass through one trunk and fc6 as a single batch, and first meet in fc7.

    Args:
        grid, tile: The puzzle's, each a side or (height, width).
        backbone: "alexnet", a torchvision ResNet such as "resnet18", "timm:NAME", or any module
            that maps [N, 3, height, width] to features.
        variant: "default" has batch norm after every hidden layer, and learns from the first
            hundred steps. "paper" is the authors' Caffe model: LRN, dropout and Gaussian weights.
        fc6: Features for each tile; 512 by default, and 1024 in the paper's variant.
        width: Scales the AlexNet's channels, and the default sizes of fc6 and fc7.
        input_scale: Multiplies the AlexNet's input; 50 by default in the paper's variant, whose
            weights are made for inputs at pixel scale.
    """

    def __init__(
        self,
        num_permutations: int,
        grid: Size = 3,
        tile: Size = 64,
        *,
        backbone: str | nn.Module = "alexnet",
        variant: str = "default",
        fc6: int | None = None,
        fc7: int | None = None,
        width: float = 1.0,
        input_scale: float | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            backbone_name("backbone", backbone)
        one_of("variant", variant, trunks.VARIANTS)
        if not 0.01 <= width <= 16:
            raise InputError(f"width={width!r} must be a factor from 0.01 to 16.")
        grid, tile = (
            size_in_range(1, MAX_GRID)("grid", grid),
            size_in_range(1, MAX_TILE)("tile", tile),
        )
        paper = variant == "paper"
        fc6 = whole_number(
            "fc6", round((1024 if paper else 512) * width) if fc6 is None else fc6, 1
        )
        fc7 = whole_number("fc7", round(4096 * width) if fc7 is None else fc7, 1)
        if input_scale is None:
            input_scale = trunks.PAPER_INPUT_SCALE if paper else 1.0
        # CFN(**model.arguments) makes the same network.
        self.arguments: dict[str, Any] = {
            "num_permutations": whole_number("num_permutations", num_permutations, 1),
            "grid": grid,
            "tile": tile,
            "backbone": backbone,
            "variant": variant,
            "fc6": fc6,
            "fc7": fc7,
            "width": float(width),
            "input_scale": float(input_scale),
        }
        self._shape = (area(grid), 3, *pair(tile))
        if backbone == "alexnet":
            self.trunk, features = trunks.alexnet_for_tiles(
                tile, variant, float(width), input_scale
            )
        elif isinstance(backbone, str) and not is_timm(backbone):
            self.trunk, features = trunks.resnet(backbone)
        else:
            self.trunk = timm_trunk(backbone, tile) if isinstance(backbone, str) else backbone
            advice = "choose another tile, such as a multiple of a ViT's patch size"
            features = trunks.count_features(self.trunk, tile, advice)
        self.fc6 = _hidden_layer(features, fc6, paper)
        self.fc7 = _hidden_layer(area(grid) * fc6, fc7, paper)
        self.fc8 = nn.Linear(fc7, num_permutations)
        if paper:
            trunks.initialise_as_paper(self.fc8, 0.01, 0.0)

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        if tuple(tiles.shape[1:]) != self._shape:
            raise InputError(
                f"The tiles have shape {tuple(tiles.shape)}, but this CFN takes batches of "
                f"{self._shape}; give it the grid and tile of the loader's Puzzle."
            )
        each = tiles.flatten(0, 1)
        if not (each.is_floating_point() and torch.is_autocast_enabled(each.device.type)):
            each = each.to(self.fc8.weight.dtype)
        each = each.contiguous(memory_format=memory_format(self.arguments["backbone"], each.device))
        each = self.fc6(self.trunk(each).reshape(len(each), -1))
        return self.fc8(self.fc7(each.reshape(len(tiles), -1)))


def memory_format(backbone: object, device: torch.device) -> torch.memory_format:
    """channels_last is quicker. But a user's module may call `view`, and with it some of timm's
    networks crash on a CPU."""
    is_safe = isinstance(backbone, str) and not (is_timm(backbone) and device.type == "cpu")
    return torch.channels_last if is_safe else torch.contiguous_format


def _hidden_layer(inputs: int, outputs: int, paper: bool) -> nn.Sequential:
    linear = nn.Linear(inputs, outputs, bias=paper)
    if not paper:
        return nn.Sequential(linear, SmallBatchNorm(outputs), nn.ReLU(inplace=True))
    trunks.initialise_as_paper(linear, 0.005, 1.0)
    return nn.Sequential(linear, nn.ReLU(inplace=True), nn.Dropout(0.5))
