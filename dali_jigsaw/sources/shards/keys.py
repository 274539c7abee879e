"""Which members of a tar are samples.

Members that share a key are one sample: of `key.jpg`, `key.seg.mask.png` and `key.cls`, the first
is the image and the last its label. WebDataset ends a key at its first dot, but a packed-up folder
has names such as `cat.1.jpg` and `www.site.com_1.jpg`. So middle parts count as a field only where
the key has a label or a mask; or where other keys have the same field, and it is a usual one or
the key has a member such as `key.json` or `key.jpg`.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Mapping

from ...images.formats import EXTENSIONS, RARE_EXTENSIONS
from ..columns import ColumnError

_RANKS = {extension: at for at, extension in enumerate(EXTENSIONS + RARE_EXTENSIONS)}
_PHOTOGRAPH = re.compile(r"\.(rgb|image|img|input)(\.|$)")
_MASK = re.compile(r"\.(seg|segmentation|mask|depth|normals?|labels?|gt)(\.|$)")
_SIDE = re.compile(r"\.(left|right)(\.|$)")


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
    splits = [split for _, stem, _ in images for split in _splits(stem)]
    uses = Counter(field for _, field in splits)
    stems = {posixpath.splitext(name)[0] for name in names}
    masked = {key for key, field in splits if _MASK.match(field)}
    unclear: dict[str, str] = {}

    def key_and_field(stem: str) -> tuple[str, str]:
        for key, field in [(stem, ""), *_splits(stem)]:
            if key in labels:
                return key, field
        for key, field in reversed(_splits(stem)):
            is_usual = _PHOTOGRAPH.search(field) or _SIDE.match(field) or key in stems
            if key in masked or (uses[field] > 1 and is_usual):
                return key, field
            is_a_word = uses[field] > 1 and not any(map(str.isdecimal, field))
            if is_a_word and not wanted and unclear.setdefault(key, stem) != stem:
                raise ColumnError(
                    f"The members {unclear[key]}.* and {stem}.* may be two samples, or two fields "
                    f"of one. Say which with image_key (--image-key): '{field[1:]}.jpg' takes that "
                    "field alone, and 'jpg' takes every JPEG."
                )
        return stem, ""

    best: dict[str, tuple[tuple[bool, bool, bool, int], list[int]]] = {}
    for at, stem, kind in images:
        if not names[at].lower().endswith(wanted):
            continue
        key, field = key_and_field(stem)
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


def _label(key: str, labels: Mapping[str, str]) -> str:
    """Numbered frames, as in `key.0.jpg` and `key.1.jpg`, share their key's label."""
    return labels.get(key) or labels.get(posixpath.splitext(key)[0], "")
