"""Classes for shards that have no labels."""

from __future__ import annotations

import itertools
import os
import re

import numpy as np

from ..names import Names


def classes_from_names(
    members: Names, paths: Names, bounds: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """From the members' folders, or else from the tars' own names. Returns classes and targets."""
    folders = [members[index].split("/")[:-1] for index in range(len(members))]
    levels = zip(*folders, strict=False)
    depth = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    names = [parts[depth] if len(parts) > depth else "" for parts in folders]
    if not any(names):
        stems = [os.path.basename(paths[at]).partition(".")[0] for at in range(len(paths))]
        series = len({re.sub(r"\d+", "", stem) for stem in stems}) == 1
        if not series or all(re.fullmatch(r"n\d{8}", stem) for stem in stems):
            names = np.repeat(stems, np.diff(bounds)).tolist()
    classes = sorted(set(names) - {""})
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, np.array([numbers.get(name, -1) for name in names], np.int32)
