"""Fit a linear classifier on the frozen trunk, and on a random one to compare."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from .._system.storage import refuse_inside
from ..errors import whole_number
from ..options.model import TIMM_PREFIX
from .flags import add_data_argument, add_flags, add_source_flags, source_arguments
from .output import table, write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "checkpoint",
        metavar="CHECKPOINT",
        help="last.pt, its folder, an export, or timm:NAME for timm's published weights",
    )
    add_data_argument(parser, "labelled images, such as a folder for each class")
    add("--val", metavar="DATA", help="held-out images (default: every fifth of DATA)")
    add(
        "--size",
        type=int,
        default=224,
        metavar="N",
        help="the side of the centre crop (default 224)",
    )
    add_flags(parser, ["val_root", "device", "on_error"])
    parser.set_defaults(val_root=None, device=None, on_error="raise")
    add("--seed", type=int, default=0, metavar="N", help="for the random trunk (default 0)")
    add("--json", type=Path, metavar="FILE", help="also write the result here")
    add_source_flags(parser)


def run(options: argparse.Namespace) -> int:
    from ..sources import open_source
    from ..sources.resolve import open_held_out
    from ..transfer.export import read_trunk, timm_export
    from ..transfer.probe import probe

    size, how = whole_number("size", options.size, 8, 2048), source_arguments(options)
    if options.checkpoint.startswith(TIMM_PREFIX) and not os.path.exists(options.checkpoint):
        trunk = timm_export(options.checkpoint, size)
    else:
        trunk = read_trunk(Path(options.checkpoint))
    data = open_source(options.data, **how)
    val = None if options.val is None else open_held_out(options.val, options.val_root, **how)
    for source in (data, val):
        if options.json and source is not None:
            refuse_inside(options.json, source.scan_report().folders)
    result = probe(
        trunk,
        data,
        val,
        size=size,
        device=options.device,
        seed=options.seed,
        on_error=options.on_error,
    )
    if options.json:
        write_json(options.json, result)
    print(
        "{classes} classes, {train_images:,} images to fit, {val_images:,} held out".format(
            **result
        )
    )
    rows = [["", "accuracy", "standard error"]]
    for name, label in (("pretrained", "pretrained trunk"), ("random", "random-init trunk")):
        rows.append(
            [label, f"{result[name]['accuracy']:.1%}", f"{result[name]['standard_error']:.1%}"]
        )
    print(table([*rows, ["commonest class", f"{result['commonest_class']:.1%}", ""]]))
    return 0
