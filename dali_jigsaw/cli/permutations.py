"""Make a set of permutations, or describe or convert one."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..permutations import Permutations, count_or_file, resolve_permutations
from ..permutations.generate import METHODS
from .flags import positive

_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "set", nargs="?", metavar="N|FILE", help="how many to make (default 100), or a file to read"
    )
    add("--out", type=Path, metavar="FILE", help="save as .npy, .csv, .tsv, .txt or .bin")
    add("--grid", type=positive, metavar="N", help="cells along a side (default 3, or the file's)")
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
    given, grid = count_or_file(options.set), options.grid or 3
    if isinstance(given, str):
        found = resolve_permutations(given, grid) if options.grid else Permutations.load(given)
    else:
        count = (24 if grid == 2 else 100) if given is None else given
        found = Permutations.generate(count, grid**2, options.seed, options.method)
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
