"""Which members of a tar are samples.

Members that share a key are one sample: of `key.jpg`, `key.seg.mask.png` and `key.cls`, the first
is the image and the last its label. WebDataset ends a key at its first dot, but a packed-up folder
has names such as `cat.1.jpg` and `j.smith.jpg`. So middle parts count as a field only where the
key has a label, other keys have the same field, or it names a mask.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Mapping

from ...images.formats import EXTENSIONS, RARE_EXTENSIONS

_RANKS = {extension: at for at, extension in enumerate(EXTENSIONS + RARE_EXTENSIONS)}
_PHOTOGRAPH = re.compile(r"\.(rgb|image|img|input)(\.|$)")
_MASK = re.compile(r"\.(seg|segmentation|mask|depth|normals?|labels?|gt)(\.|$)")


def choose_images(
    names: list[str], labels: Mapping[str, str], image_key: str | None
) -> list[tuple[int, str]]:
    """Each sample's place in `names`, and its label. `labels` are by key."""
    wanted = f".{image_key.lower().lstrip('.')}" if image_key else ""
    images = [
        (at, stem, _RANKS.get(extension.lower(), 0))
        for at, (stem, extension) in enumerate(map(posixpath.splitext, names))
        if extension.lower() in _RANKS or (wanted and names[at].lower().endswith(wanted))
    ]
    uses = Counter(field for _, stem, _ in images for _, field in _splits(stem))
    best: dict[str, tuple[tuple[bool, bool, bool, int], list[int]]] = {}
    for at, stem, kind in images:
        if not names[at].lower().endswith(wanted):
            continue
        key, field = _key_and_field(stem, labels, uses)
        rank = bool(field), bool(_MASK.search(field)), not _PHOTOGRAPH.search(field), kind
        if key not in best or rank < best[key][0]:
            best[key] = rank, [at]
        elif names[best[key][1][0]] == names[at]:  # tars that were joined may repeat names
            best[key][1].append(at)
    return [(at, _label(key, labels)) for key, (_, places) in best.items() for at in places]


def _splits(stem: str) -> list[tuple[str, str]]:
    """Each (key, field) that the stem might be, the longest key first."""
    splits, key = [], stem
    while (split := posixpath.splitext(key))[1][1:2].isalpha():
        key = split[0]
        splits.append((key, stem[len(key) :]))
    return splits


def _key_and_field(stem: str, labels: Mapping[str, str], uses: Counter[str]) -> tuple[str, str]:
    splits = _splits(stem)
    for key, field in [(stem, ""), *splits]:
        if key in labels:
            return key, field
    for key, field in reversed(splits):
        if uses[field] > 1 or _MASK.match(field):
            return key, field
    return stem, ""


def _label(key: str, labels: Mapping[str, str]) -> str:
    """Numbered frames, as in `key.0.jpg` and `key.1.jpg`, share their key's label."""
    return labels.get(key) or labels.get(posixpath.splitext(key)[0], "")
