"""The networks that see one tile at a time, and that are kept after pretraining."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import nn

from ..errors import InputError, describe, one_of, whole_number
from ..puzzle.fields import NORMALIZATIONS, Normalization
from ..puzzle.sizes import Size, pair, spelled
from ..storage.torch_files import read_torch_file
from ..storage.writing import PathLike
from .layers import Float32LocalResponseNorm
from .names import RESNETS, VARIANTS
from .timm_trunks import is_timm, timm_trunk

PAPER_INPUT_SCALE = 50.0  # the authors' code brings normalised tiles back to pixel scale

# Output channels, kernel, padding, groups, whether a pool follows, and the paper's initial bias.
_CONVOLUTIONS = (
    (96, 11, 0, 1, True, 0.0),
    (256, 5, 2, 2, True, 1.0),
    (384, 3, 1, 1, False, 0.0),
    (384, 3, 1, 2, False, 1.0),
    (256, 3, 1, 2, True, 1.0),
)
_SMALLEST_TILE = 25  # below this, three pools would leave nothing


class AlexNetTrunk(nn.Module):
    """conv1 to pool5 of the CFN: [N, 3, H, W] to [N, channels, h, w], for any H and W.

    Args:
        stride: conv1's. It is 2 on tiles, and 4 on whole images.
        variant: "default" has batch norm after each convolution; "paper" has LRN after two.
        width: Scales every layer's channels.
        padding: conv1's, for very small tiles.
        input_scale: Multiplies the input.
    """

    def __init__(
        self,
        stride: int = 4,
        variant: str = "default",
        width: float = 1.0,
        padding: int = 0,
        input_scale: float = 1.0,
    ) -> None:
        super().__init__()
        one_of("variant", variant, VARIANTS)
        whole_number("stride", stride, 1)
        self.arguments = {
            "variant": variant,
            "width": width,
            "padding": padding,
            "input_scale": input_scale,
        }
        self.input_scale, self.channels = input_scale, 3
        self.layers = nn.Sequential()
        paper = variant == "paper"
        for number, (channels, kernel, pad, groups, pool, bias) in enumerate(_CONVOLUTIONS, 1):
            channels = 2 * max(1, round(channels * width / 2))
            step, pad = (stride, padding) if number == 1 else (1, pad)
            convolution = nn.Conv2d(
                self.channels, channels, kernel, step, pad, groups=groups, bias=paper
            )
            self.layers.add_module(f"conv{number}", convolution)
            if paper:
                initialise_as_paper(convolution, 0.01, bias)
            else:
                self.layers.add_module(f"norm{number}", nn.BatchNorm2d(channels))
            self.layers.add_module(f"relu{number}", nn.ReLU(inplace=True))
            if pool:
                self.layers.add_module(f"pool{number}", nn.MaxPool2d(3, 2, ceil_mode=True))
            if paper and number <= 2:
                self.layers.add_module(f"lrn{number}", Float32LocalResponseNorm(5, 1e-4, 0.75))
            self.channels = channels

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images if self.input_scale == 1 else images * self.input_scale)


def alexnet_for_tiles(
    tile: Size, variant: str, width: float, input_scale: float
) -> tuple[nn.Module, int]:
    """The trunk at stride 2, and how many features it makes of a tile."""
    padding = math.ceil(max(0, _SMALLEST_TILE - min(pair(tile))) / 2)
    trunk = AlexNetTrunk(2, variant, width, padding, input_scale)
    sides = [(side + 2 * padding - 11) // 2 + 1 for side in pair(tile)]
    for _ in range(3):
        sides = [math.ceil((side - 3) / 2) + 1 for side in sides]
    return trunk, trunk.channels * math.prod(sides)


def resnet(name: str) -> tuple[nn.Module, int]:
    """torchvision's model without its classifier, and how many features it makes."""
    from torchvision import models  # here, since importing it takes seconds

    one_of("backbone", name, RESNETS)
    model = models.get_model(name, weights=None)
    features, model.fc = model.fc.in_features, nn.Identity()
    return model, features


@torch.no_grad()
def count_features(trunk: nn.Module, size: Size, advice: str) -> int:
    """How many values the trunk makes of a picture of this size. It is left as it was."""
    modes = {layer: layer.training for layer in trunk.modules()}
    pictures = next(trunk.parameters(), torch.empty(0)).new_zeros(2, 3, *pair(size))
    try:
        features = trunk.eval()(pictures)
    except (AssertionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"The backbone cannot take {spelled(size)} pictures ({describe(error)[:200]}); "
            f"{advice}."
        ) from error
    finally:
        for layer, training in modes.items():
            layer.training = training
    if not isinstance(features, torch.Tensor) or features.shape[:1] != (2,):
        raise InputError(
            f"The backbone returns a {type(features).__name__} that is not one row of features "
            "for each picture; wrap it in a module that returns such a tensor."
        )
    return features[0].numel()


def initialise_as_paper(layer: nn.Conv2d | nn.Linear, deviation: float, bias: float) -> None:
    nn.init.normal_(layer.weight, std=deviation)
    if layer.bias is not None:
        nn.init.constant_(layer.bias, bias)


def make_trunk(backbone: str, arguments: dict[str, Any], stride: int = 4) -> nn.Module:
    if is_timm(backbone):
        return timm_trunk(backbone, **arguments)
    return AlexNetTrunk(stride, **arguments) if backbone == "alexnet" else resnet(backbone)[0]


def load_trunk(path: PathLike, stride: int = 4) -> Any:
    """The trunk that `dali-jigsaw export` wrote, ready for whole images and in eval mode.

    Its `normalization` is what it expects of them, as a View's `normalize`.
    """
    return trunk_of(read_torch_file(path, "export"), stride)


def trunk_of(export: dict[str, Any], stride: int = 4) -> nn.Module:
    trunk: Any = make_trunk(export["backbone"], export["arguments"], stride)
    trunk.load_state_dict(export["state_dict"])
    trunk.normalization = normalization_of(export)
    return trunk.eval()


def normalization_of(export: dict[str, Any]) -> Normalization:
    described = export["normalization"]
    if described["mode"] in NORMALIZATIONS:
        return described["mode"]
    return tuple(described["mean"]), tuple(described["std"])
