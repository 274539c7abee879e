"""Search a folder for images and shards."""

from __future__ import annotations

import os
import warnings
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from .._system.local_files import is_folder
from .._system.retries import retrying
from ..errors import FatalReadError, describe
from ..images.formats import RARE_EXTENSIONS, readable_extensions
from .base import ScanReport
from .file_names import SHARD_EXTENSIONS, is_hidden
from .files import FileSource
from .packed_strings import PackedStrings


@dataclass
class Listing:
    """What a folder holds. `images` has, for each subfolder, its sorted and NUL-joined paths."""

    root: str
    images: dict[str, str] = field(default_factory=dict)
    image_count: int = 0
    shards: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    others: dict[str, str] = field(default_factory=dict)  # one file for each other extension
    damage: dict[str, str] = field(default_factory=dict)


def search(root: str) -> Listing:
    """List each folder under `root` once, however many links lead to it."""
    listing, extensions = Listing(root), readable_extensions()
    real_root = os.path.join(os.path.realpath(root), "")
    waiting, seen = deque([""]), set()
    while waiting:
        relative = waiting.popleft()
        real = os.path.join(os.path.realpath(os.path.join(root, relative)), "")
        # A link to a folder above the root is a loop too, and would pull in its neighbours.
        if real in seen or (relative and real_root.startswith(real)):
            continue
        seen.add(real)
        images = []
        try:
            entries = retrying(list_entries, os.path.join(root, relative))
        except FatalReadError:
            raise
        except OSError as error:
            if not relative:
                raise OSError(error.errno, describe(error), root) from error
            listing.damage[os.path.join(root, relative)] = describe(error)
            continue
        for entry, holds_more in entries:
            path, lower = relative + entry.name, entry.name.lower()
            if is_hidden(entry.name):
                continue
            # Linked folders come last, so that a folder keeps its own name.
            if holds_more and entry.is_symlink():
                waiting.append(path + "/")
            elif holds_more:
                waiting.appendleft(path + "/")
            elif lower.endswith(extensions):
                images.append(path)
            elif lower.endswith(SHARD_EXTENSIONS):
                listing.shards.append(entry.path)
            elif lower.endswith(RARE_EXTENSIONS):
                listing.unsupported.append(entry.path)
            elif entry.is_symlink() and not os.path.exists(entry.path):
                warnings.warn(
                    f"{entry.path} is a link to nothing; is a disk not mounted?", stacklevel=1
                )
            elif len(listing.others) < 20:
                listing.others.setdefault(os.path.splitext(lower)[1], entry.path)
        if images:
            listing.images[relative.rstrip("/")] = "\0".join(images) + "\0"
            listing.image_count += len(images)
    listing.shards.sort()
    return listing


def list_entries(folder: str) -> list[tuple[os.DirEntry[str], bool]]:
    """By name, each with whether it is a folder or a link to one."""
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    return [(e, is_folder(e.path) if e.is_symlink() else e.is_dir()) for e in entries]


def image_folders(listings: list[Listing]) -> FileSource:
    """The images in ImageFolder's order, with its classes: the subfolders at the top.

    Several roots come one after another, and share the classes that have the same name.
    """
    tops, counts, packed = [], [], []
    for listing in listings:
        if listing.unsupported:
            warn_unsupported(listing.root, listing.unsupported)
        prefix = os.path.join(listing.root, "") if len(listings) > 1 else ""
        for folder in sorted(listing.images, key=lambda name: (name.partition("/")[0], name)):
            paths = listing.images[folder]
            tops.append(folder.partition("/")[0])
            counts.append(paths.count("\0"))
            packed.append(os.fsencode(prefix + paths.replace("\0", "\0" + prefix, counts[-1] - 1)))
    classes = sorted(set(tops) - {""})
    numbers = {name: number for number, name in enumerate(classes)}
    targets = np.repeat(np.array([numbers.get(top, -1) for top in tops], np.int32), counts)
    scan = ScanReport(
        folders=[listing.root for listing in listings],
        damage={path: cause for listing in listings for path, cause in listing.damage.items()},
        unsupported=[path for listing in listings for path in listing.unsupported],
    )
    names = PackedStrings(np.frombuffer(b"".join(packed), np.uint8), listings[0].root)
    return FileSource(names, (classes, targets), scan)


def warn_unsupported(place: str, paths: list[str]) -> None:
    kinds = ", ".join(sorted({os.path.splitext(path)[1].lower() for path in paths}))
    warnings.warn(
        f"{len(paths)} image(s) in {place} are left out, because Pillow cannot read {kinds} "
        f"(the first is {min(paths)}). Convert them to JPEG, or register a Pillow plugin such as "
        "pillow-heif before making the loader.",
        stacklevel=2,
    )
