"""Classes for shards that have no labels."""

from __future__ import annotations

import itertools
import os
import re
import warnings

import numpy as np

from ..packed_strings import PackedStrings
from ..splits import SPLIT

_WORDNET = re.compile(r"n\d{8}(\D|$)")  # as in ImageNet
_GENERATED = re.compile(r"[-_]\d+$|^tmp|(^|[-_])(?=[a-f]*\d)[0-9a-f]{6,}([-_]|$)", re.IGNORECASE)


def classes_from_names(
    members: PackedStrings, paths: PackedStrings, bounds: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """From the members' folders, or else from the tars' own names. Returns classes and targets."""
    folders = [members[index].split("/")[:-1] for index in range(len(members))]
    levels = zip(*folders, strict=False)
    depth = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    names = [parts[depth] if len(parts) > depth else "" for parts in folders]
    if not any(names):
        filled = np.flatnonzero(counts := np.diff(bounds))
        stems = [os.path.basename(paths[at]).partition(".")[0] for at in filled.tolist()]
        if stems and _name_classes(stems):
            names = np.repeat(stems, counts[filled]).tolist()
    classes = sorted(set(names) - {""})
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, np.array([numbers.get(name, -1) for name in names], np.int32)


def _name_classes(stems: list[str]) -> bool:
    """Not if they differ only in digits, or are all numbered, hashes, temporary names or splits."""
    if all(map(_WORDNET.match, stems)):
        return True
    if len({re.sub(r"\d+", "", stem) for stem in stems}) == 1:
        return False
    if all(_GENERATED.search(stem) or SPLIT.search(stem) for stem in stems):
        return False
    warnings.warn(
        f"The shards have no labels, so their names, such as {stems[0]!r}, are taken for classes.",
        stacklevel=2,
    )
    return True
