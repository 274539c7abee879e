"""Decode every image, and report bad files, copies, formats and sizes.

Exits with 1 where something cannot be read.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from ..display.terminal import printable
from ..puzzle import Puzzle
from .flags import add_data_argument, add_source_flags, add_threads_flag, positive, source_arguments
from .output import write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report here")
    parser.add_argument(
        "--image-size",
        type=positive,
        default=Puzzle.resize,
        metavar="N",
        help=f"the short side that training will resize to (default {Puzzle.resize})",
    )
    add_threads_flag(parser)
    add_source_flags(parser)


def run(options: argparse.Namespace) -> int:
    from ..preparation.check import check
    from ..sources.opening import open_source
    from ..sources.read_only import refuse_outputs

    source = open_source(options.data, **source_arguments(options))
    if options.json:
        refuse_outputs(source, options.json)
    report = check(source, options.workers, options.image_size)
    if options.json:
        write_json(options.json, report)
    print("{readable:,} of {samples:,} samples are readable; {classes} classes.".format(**report))
    print(
        "Formats: "
        + (", ".join(f"{count:,} {kind}" for kind, count in report["formats"].items()) or "none")
    )
    for label, image in report["sizes"].items():
        print(
            f"{label.capitalize()}: {image['width']}×{image['height']}, {printable(image['name'])}"
        )
    for name, cause in report["bad"].items():
        print(printable(f"BAD {name}: {cause}"))
    if report["stretched"]:
        low, high = report["deep_range"]
        print(
            f"{report['stretched']:,} deep image(s) are each stretched to their own range. To give "
            f"them all the whole set's scale, pass --value-range {low:.10g} {high:.10g}"
        )
    if count := report["grey_in_colour"]:
        is_most = 2 * count > report["readable"]
        advice = "; to spare them coloured fringes, train with --grayscale 1" if is_most else "."
        print(f"{count:,} image(s) are stored in colour but are really grey{advice}")
    if report["copies"]:
        print(f"{report['copies']:,} file(s) have the same content as an earlier one, such as:")
        for first, copy in report["some_copies"]:
            print(printable(f"  {copy} = {first}"))
    if report["bad"]:
        print("Mend or remove the bad files, or train with --on-error skip.")
    return 1 if report["bad"] or not report["samples"] else 0
