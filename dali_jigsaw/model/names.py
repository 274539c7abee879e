"""The networks that can be chosen by name."""

from typing import Any

from ..errors import one_of

VARIANTS = ("default", "paper")
RESNETS = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"),
    *("resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2"),
)
BACKBONES = ("alexnet", *RESNETS)
TIMM_PREFIX = "timm:"


def backbone_name(name: str, value: Any) -> str:
    if not (isinstance(value, str) and value.startswith(TIMM_PREFIX)):
        one_of(name, value, (*BACKBONES, "timm:NAME"))
    return value
