"""Notice files that are no samples: masks beside their images, and a copy of the data inside it.

The rules only have to see that a choice is needed. `exclude` then makes it.
"""

from __future__ import annotations

import fnmatch
import glob
import json
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from ..errors import InputError
from ..storage.urls import with_slashes
from .options import SourceOptions

_RUNS, _RUN_LENGTH = 8, 512  # of neighbouring files that are looked at, in a large data set

_IMAGE_FOLDER = re.compile(
    r"(.*[-_ ]|jpeg|png)?(images?|imgs?|rgb|photos?)(tr|[-_ ].*)?|leftimg8bit"
)
_MASK_FOLDER = re.compile(
    r"(.*[-_ ])?(.*masks|mask|labels?|ann(otations?)?|trimaps?|seg(mentation)?s?|depth|gt|"
    r"ground.?truth)(class(aug)?|object|fine|coarse|tr|[-_ ].*)?"
)
_MASKS_OF_A_FOLDER = re.compile(r"(.+)[-_ ](masks|labels|annotations|gt)")
_MASK_WORDS = r"masks?|seg(?:mentation)?|gt|ground.?truth|labels?|anno(?:tation)?|trimap|depth"
_IMAGE_WORDS = r"images?|img|rgb|sat|photo|input|orig(?:inal)?"
_MASK_AFTER = re.compile(rf"(.+?)([-_ .](?:{_MASK_WORDS}))(?:[-_ ]?\d{{1,2}})?", re.IGNORECASE)
_MASK_BEFORE = re.compile(rf"((?:{_MASK_WORDS})[-_ ]?)(.*\d.*)", re.IGNORECASE)
_IMAGE_WORD = re.compile(rf"[-_ .](?:{_IMAGE_WORDS})$|^(?:{_IMAGE_WORDS})[-_ ]?", re.IGNORECASE)


def excluded_by(patterns: Sequence[str] | None) -> Callable[[str], object]:
    """A test of a path. A pattern that matches a folder matches all that is in it."""
    trimmed = [with_slashes(pattern).removeprefix("./").rstrip("/") for pattern in patterns or ()]
    either = [fnmatch.translate(pattern + end) for pattern in trimmed for end in ("", "/*")]
    return re.compile("|".join(either) or "(?!)").match


def under_their_folder(paths: Sequence[str]) -> list[str]:
    """Without the folders that all share."""
    paths = list(map(with_slashes, paths))
    shared = posixpath.commonprefix([min(paths), max(paths)]).rfind("/") + 1
    return [path[shared:] for path in paths]


def some_neighbours(count: int) -> np.ndarray:
    """The indices to look at. Masks that matter are too many for these runs to miss."""
    if count <= _RUNS * _RUN_LENGTH:
        return np.arange(count)
    starts = np.linspace(0, count - _RUN_LENGTH, _RUNS).astype(np.int64)
    return (starts[:, None] + np.arange(_RUN_LENGTH)).ravel()


def refuse_strays(
    place: str, files: Sequence[str], options: SourceOptions, folders: Iterable[str] = ()
) -> None:
    """`files` are some of the samples' paths under `place`, and `folders` may be those of all."""
    if options.split == "all" or options.rules_of_0_2:
        return
    folders = {*folders, *map(posixpath.dirname, files)}
    faults = [*_mask_folders(folders), *_mask_files(files), *_inner_copies(folders)]
    if not faults:
        return
    patterns = list(dict.fromkeys([*(options.exclude or ()), *(each for _, each in faults)]))
    argument = json.dumps(patterns[0] if len(patterns) == 1 else patterns, ensure_ascii=False)
    flags = " ".join(f"--exclude {shlex.quote(pattern)}" for pattern in patterns)
    raise InputError(
        f"{place} holds {faults[0][0]}. Leave those out with exclude={argument} ({flags}). If they "
        'are samples, split="all" (--split all) loads everything.'
    )


def _mask_folders(folders: Collection[str]) -> Iterable[tuple[str, str]]:
    """Each finding is what it is, and the pattern that leaves it out."""
    siblings: dict[str, set[str]] = {}
    for parts in (folder.split("/") for folder in folders):
        for depth, name in enumerate(parts):
            siblings.setdefault("/".join(parts[:depth]), set()).add(name)
    for parent, names in sorted(siblings.items()):
        masks = sorted(name for name in names if _MASK_FOLDER.fullmatch(name.lower()))
        named_after = {found[1] for x in masks if (found := _MASKS_OF_A_FOLDER.fullmatch(x))}
        others = sorted(names - {*masks})
        images = [x for x in others if x in named_after or _IMAGE_FOLDER.fullmatch(x.lower())]
        if masks and images and 2 * len(masks + images) >= len(names):  # else they are classes
            for name in masks:
                what = f"masks in {posixpath.join(parent, name)}/, beside {images[0]}/"
                yield what, f"{'*/' if parent else ''}{glob.escape(name)}/*"


def _mask_files(files: Sequence[str]) -> Iterable[tuple[str, str]]:
    """A mask is named after an image in its folder: `7_mask.png` beside `7.png` or `7_sat.jpg`."""
    images, masks = {}, {}
    for path in files:
        folder, name = posixpath.split(path)
        stem, extension = posixpath.splitext(name)
        if found := _MASK_AFTER.fullmatch(stem):
            narrow = f"*{glob.escape(stem[found.end(1) :] + extension)}"
            masks[path] = (folder, found[1]), f"*{found[2]}*", narrow
        elif found := _MASK_BEFORE.fullmatch(stem):
            start = f"{'*/' if folder else ''}{found[1]}*"
            masks[path] = (
                (folder, found[2]),
                start,
                glob.escape(path[: -len(name)]) + found[1] + "*",
            )
        else:
            images[folder, stem] = images[folder, _IMAGE_WORD.sub("", stem)] = path
    spares_images: dict[str, bool] = {}
    for path, (key, broad, narrow) in masks.items():
        if key in images:
            if broad not in spares_images:
                spares_images[broad] = not any(map(excluded_by([broad]), images.values()))
            what = f"masks such as {path}, beside {posixpath.basename(images[key])}"
            yield what, broad if spares_images[broad] else narrow


def _inner_copies(folders: Collection[str]) -> Iterable[tuple[str, str]]:
    if len({folder.count("/") for folder in folders}) == 1:
        return
    repeated: dict[str, set[str]] = {}
    for parts in (folder.split("/") for folder in folders):
        for depth in range(len(parts) - 1):
            if "/".join(parts[:depth] + parts[depth + 1 :]) in folders:
                repeated.setdefault("/".join(parts[: depth + 1]), set()).add(parts[depth + 1])
    for inner, names in sorted(repeated.items()):
        if len(names) > 1:
            what = f"its class folders again in {inner}/, as a second copy or another split would"
            yield what, f"{glob.escape(inner)}/*"
