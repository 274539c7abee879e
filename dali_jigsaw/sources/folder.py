"""Search a folder for images and shards."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from .._system.local_files import is_folder
from .._system.retries import retrying
from ..errors import FatalReadError, describe
from ..images.formats import EXTENSIONS, RARE_EXTENSIONS, foreign_format, readable_extensions
from .file_names import SHARD_EXTENSIONS, is_hidden
from .files import FileStore, read_extent
from .labels import ClassTable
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


def folder_of_images(listing: Listing) -> FileStore:
    """The images in ImageFolder's order, with its classes: the subfolders at the top."""
    if paths := listing.unsupported:
        kinds = ", ".join(sorted({os.path.splitext(path)[1].lower() for path in paths}))
        warnings.warn(
            f"{len(paths)} image(s) in {listing.root} are left out, because Pillow cannot read "
            f"{kinds} (the first is {min(paths)}). Convert them to JPEG, or register a Pillow "
            "plugin such as pillow-heif before making the loader.",
            stacklevel=2,
        )
    folders = sorted(listing.images, key=lambda name: (name.partition("/")[0], name))
    packed = b"".join(os.fsencode(listing.images[folder]) for folder in folders)
    tops = [folder.partition("/")[0] for folder in folders]
    table = ClassTable.of_names(tops, [listing.images[folder].count("\0") for folder in folders])
    return FileStore(PackedStrings(np.frombuffer(packed, np.uint8), listing.root), table)


def why_empty(listing: Listing) -> str:
    text = (
        f"There are no images or shards in {listing.root}; looked in all its subfolders for "
        f"{' '.join(EXTENSIONS + SHARD_EXTENSIONS)}."
    )
    if unread := listing.unsupported:
        return (
            f"{text} Pillow cannot read {len(unread)} file(s), such as {min(unread)}; convert them."
        )
    for path in listing.others.values():
        with contextlib.suppress(OSError, ValueError):
            if foreign := foreign_format(read_extent(path, 0, min(512, os.path.getsize(path)))):
                return f"{text} It holds {path}, and {foreign}."
    return text
