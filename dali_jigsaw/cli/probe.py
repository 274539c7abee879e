"""Classify labelled images by the frozen trunk's features, and by random trunks' to compare."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from .._system.options import positive_fraction
from .._system.storage import refuse_inside
from .._system.terminal import table
from ..errors import whole_number
from ..model.names import TIMM_PREFIX
from .flags import add_data_argument, add_flags, add_source_flags, positive, source_arguments
from .output import write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "checkpoint",
        metavar="CHECKPOINT",
        help="last.pt, its folder, an export, or timm:NAME for timm's published weights",
    )
    add_data_argument(parser, "labelled images, such as a folder for each class")
    add("--val", metavar="DATA", help="held-out images (default: a fifth of each class)")
    add(
        "--size",
        type=int,
        default=224,
        metavar="N",
        help="the side of the centre crop (default 224)",
    )
    add("--knn", type=positive, metavar="K", help="K nearest neighbours, and no linear fit")
    add("--fraction", type=float, default=1, metavar="X", help="fit on this share of each class")
    add(
        "--layer",
        default="output",
        metavar="NAME",
        help="an inner stage, such as conv3 or layer2, or all (default: the trunk's output)",
    )
    add_flags(parser, ["val_root", "val_split", "device", "on_error"])
    parser.set_defaults(val_root=None, val_split=None, device=None, on_error="raise")
    add("--seed", type=int, default=0, metavar="N", help="for the random trunks (default 0)")
    add("--json", type=Path, metavar="FILE", help="also write the result here")
    add_source_flags(parser)


def run(options: argparse.Namespace) -> int:
    from ..sources.opening import open_held_out, open_source
    from ..transfer.export import read_trunk, timm_export
    from ..transfer.probe import probe

    size, how = whole_number("size", options.size, 8, 2048), source_arguments(options)
    if options.checkpoint.startswith(TIMM_PREFIX) and not os.path.exists(options.checkpoint):
        trunk = timm_export(options.checkpoint, size)
    else:
        trunk = read_trunk(Path(options.checkpoint))
    data = open_source(options.data, **how)
    val = None
    if options.val or options.val_split:
        val = open_held_out(options.val or options.data, options.val_root, options.val_split, **how)
    for source in (data, val):
        if options.json and source is not None:
            refuse_inside(options.json, source.scan_report().folders)
    result = probe(
        trunk,
        data,
        val,
        size=size,
        device=options.device,
        seed=whole_number("seed", options.seed, -(2**63), 2**63),
        layer=options.layer,
        neighbours=options.knn,
        fraction=positive_fraction("fraction", options.fraction),
        on_error=options.on_error,
    )
    if options.json:
        write_json(options.json, result)
    print(
        "{classes} classes, {train_images:,} images to fit, {val_images:,} held out".format(
            **result
        )
    )
    rows = [["layer", "pretrained trunk", "standard error", "random-init trunk", "over its seeds"]]
    for name, scores in result["layers"].items():
        pretrained, random = scores["pretrained"], scores["random"]
        shares = pretrained["accuracy"], pretrained["standard_error"], random["accuracy"]
        spread = f"{min(random['by_seed']):.1%} to {max(random['by_seed']):.1%}"
        rows.append([name, *(f"{share:.1%}" for share in shares), spread])
    print(table(rows))
    print(f"The commonest class is {result['commonest_class']:.1%} of those held out.")
    return 0
