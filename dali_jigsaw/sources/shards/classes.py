"""Classes for shards that have no labels."""

from __future__ import annotations

import itertools
import os
import re

import numpy as np

from ..packed_strings import PackedStrings
from ..splits import SPLIT

# Hexadecimal, digits among letters, or a longer run of consonants than words have.
_RANDOM = re.compile(r"^(?=.*\d)[0-9a-f]{6,}$|\d[a-z]+\d|[b-df-hj-np-tv-xz]{7}", re.I)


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
    """Not if they are numbered, are splits, or look like hashes or temporary files' names."""
    if all(re.match(r"n\d{8}(\D|$)", stem) for stem in stems):  # WordNet's, as in ImageNet
        return True
    if len({re.sub(r"\d+", "", stem) for stem in stems}) == 1:
        return False
    if all(re.search(r"[-_]\d+$", stem) or SPLIT.search(stem) for stem in stems):
        return False
    parts = [set(re.split(r"[-_ ]", stem)) for stem in stems]
    own = [words - set.intersection(*parts) for words in parts]
    random = sum(any(map(_RANDOM.search, words)) for words in own)
    rests = ["".join(words).lower() for words in own]
    if len(stems) > 2 and len(set(map(len, rests))) == 1 and len(rests[0]) >= 6:
        letters = "".join(rests)  # of equally long names, words have many vowels and no digits
        is_wordy = letters.isalpha() and sum(map(letters.count, "aeiouy")) > 0.3 * len(letters)
        if not is_wordy or all(rest.startswith("tmp") for rest in rests):
            return False
    return 2 * random < len(stems)
