"""Write a checkpoint's trunk, for use in your own model."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..model.names import RESNETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", type=Path, metavar="CHECKPOINT", help="last.pt, or its folder"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help=".pt or .safetensors (default: trunk.pt beside it)"
    )


def run(options: argparse.Namespace) -> int:
    from ..transfer.checkpoint import checkpoint_file
    from ..transfer.export import export

    out = options.out or checkpoint_file(options.checkpoint).with_name("trunk.pt")
    content = export(options.checkpoint, out)
    print(f"Wrote the {content['backbone']} trunk of step {content['step']} to {out}")
    how = content["normalization"]
    constants = f", with mean {how['mean']} and std {how['std']}" if "mean" in how else ""
    print(f"It expects its input as {how['formula']}{constants}.")
    print(f"Load it with dali_jigsaw.load_trunk({str(out)!r})", end="")
    if content["backbone"] in RESNETS:
        print(
            f", or load its weights in torchvision's {content['backbone']} with strict=False",
            end="",
        )
    print(".")
    return 0
