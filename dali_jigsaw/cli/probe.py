"""Classify labelled images by the frozen trunk's features, and by random trunks' to compare."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..display.terminal import printable, table
from ..errors import InputError, whole_number
from ..model.names import backbone_name
from ..options import positive_fraction
from ..storage.urls import absolute, redact
from .flags import add_data_argument, add_flags, add_source_flags, positive, source_arguments
from .output import write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "checkpoint",
        metavar="CHECKPOINT",
        help="last.pt, its folder, an export, anyone's checkpoint, or timm:NAME",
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
    add("--backbone", default="alexnet", metavar="NAME", help="of a checkpoint that is not ours")
    add_flags(parser, ["weights_key", "val_root", "val_split", "device", "on_error"])
    parser.set_defaults(weights_key=None, val_root=None, val_split=None, device=None)
    parser.set_defaults(on_error="raise")
    add("--seed", type=int, default=0, metavar="N", help="for the random trunks (default 0)")
    add("--json", type=Path, metavar="FILE", help="also write the result here")
    add_source_flags(parser)


def run(options: argparse.Namespace) -> int:
    from ..sources.opening import open_held_out, open_with
    from ..sources.read_only import refuse_outputs
    from ..transfer.probe import COPIES_LEFT_OUT, probe
    from ..transfer.weights import read_weights, where_found

    size, how = whole_number("size", options.size, 8, 2048), source_arguments(options)
    if options.json and options.json.resolve() == Path(options.checkpoint).resolve():
        raise InputError(f"--json {options.json} would replace the weights; choose another name.")
    backbone_name("--backbone", options.backbone)
    trunk = read_weights(options.checkpoint, options.backbone, size, options.weights_key)
    if "found_under" in trunk:
        print(where_found(trunk))
    if "group_key" not in options and "step" in trunk:
        how |= _groups_of_the_run(Path(options.checkpoint), options.data)
    data = open_with(options.data, how)
    val = None
    if options.val or options.val_split:
        val = open_held_out(options.val or options.data, options.val_root, options.val_split, **how)
    for source in (data, val):
        if options.json and source is not None:
            refuse_outputs(source, options.json)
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
    if result["copies_left_out"]:
        print(COPIES_LEFT_OUT.format(result["copies_left_out"]))
    rows = [["layer", "pretrained trunk", "standard error", "random-init trunk", "over its seeds"]]
    for name, scores in result["layers"].items():
        pretrained, random = scores["pretrained"], scores["random"]
        shares = pretrained["accuracy"], pretrained["standard_error"], random["accuracy"]
        spread = f"{min(random['by_seed']):.1%} to {max(random['by_seed']):.1%}"
        rows.append([name, *(f"{share:.1%}" for share in shares), spread])
    print(table(rows))
    print(f"The commonest class is {result['commonest_class']:.1%} of those held out.")
    return 0


def _groups_of_the_run(weights: Path, data: str | list[str]) -> dict[str, Any]:
    """The options that keep its groups together, if this is its data or a part of that. An export's
    run is the one in whose folder it lies."""
    from ..storage.torch_files import kind_of, read_tensors
    from ..transfer.checkpoint import CHECKPOINT, Checkpoint, checkpoint_file

    for file in dict.fromkeys([checkpoint_file(weights), weights.parent / CHECKPOINT]):
        if file.is_file() and kind_of(file, content := read_tensors(file, "")) == "checkpoint":
            run = Checkpoint.from_content(file, content)
            break
    else:
        return {}

    def places(paths: Any) -> list[Path]:
        return [
            Path(absolute(redact(path))).resolve()
            for path in ([paths] if isinstance(paths, str) else paths or [])
        ]

    is_own = any(
        ours.is_relative_to(theirs) or theirs.is_relative_to(ours)
        for ours in places(data)
        for theirs in places(run.settings["data"]) + places(run.settings["val"])
    )
    if not (is_own and (key := run.settings["group_key"])):
        return {}
    print(f"Keeping groups together by the run's --group-key {printable(key)}.")
    return {"group_key": key, "rules_of_0_2": run.rules_of_0_2}
