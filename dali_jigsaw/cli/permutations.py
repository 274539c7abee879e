"""Make a set of permutations, or describe or convert one."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from ..permutations import Permutations, count_or_file, resolve_permutations
from ..permutations.generate import METHODS
from ..puzzle.fields import MAX_GRID
from ..puzzle.sizes import area, size_from_text, size_in_range

_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "set", nargs="?", metavar="N|FILE", help="how many to make (default 100), or a file to read"
    )
    add("--out", type=Path, metavar="FILE", help="save as .npy, .csv, .tsv, .txt or .bin")
    about = "cells along a side, or rows x columns (default 3, or the file's)"
    add("--grid", type=size_from_text, metavar="N|HxW", help=about)
    add(
        "--method",
        choices=METHODS,
        default="max-mean",
        help="which distance to maximise (default max-mean)",
    )
    add(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="(default 0, which gives the loader's own sets)",
    )


def run(options: argparse.Namespace) -> int:
    given = count_or_file(options.set)
    grid = size_in_range(1, MAX_GRID)("grid", 3 if options.grid is None else options.grid)
    if isinstance(given, str):
        found = resolve_permutations(given, grid) if options.grid else Permutations.load(given)
    else:
        count = min(100, math.factorial(area(grid))) if given is None else given
        found = Permutations.generate(count, area(grid), options.seed, options.method)
    least, mean = found.distances()
    print(
        f"{len(found)} permutations of {found.tiles} tiles; "
        f"Hamming distance: mean {mean:.2f}, least {least}"
    )
    for label in range(min(_SHOWN, len(found))):
        print(f"label {label}: {' '.join(map(str, found[label]))}")
    if options.out:
        if options.out.exists() and Permutations.load(options.out) != found:
            raise FileExistsError(
                f"{options.out} holds another set, which a trained model may depend on; delete it "
                "or choose another name."
            )
        found.save(options.out)
        print(f"Saved {options.out}")
    return 0
