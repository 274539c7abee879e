"""Search a folder for images and shards."""

from __future__ import annotations

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import Failure, FatalReadError, InputError, describe
from ..images.formats import EXTENSIONS, RARE_EXTENSIONS, foreign_format, readable_extensions
from ..storage.local_files import exists, is_folder
from ..storage.retries import retrying
from ..storage.urls import with_slashes
from .columns import ColumnError, require_group_by_folder
from .file_names import SHARD_EXTENSIONS, is_hidden
from .files import FileStore, read_extent
from .labels import ClassTable
from .options import SourceOptions
from .packed_strings import PackedStrings
from .shards.manifest import NAME as MANIFEST
from .splits import is_named_for, split_key, splits_of_paths, splits_to_take
from .strays import excluded_by, refuse_strays, some_neighbours

UNSUPPORTED = (
    "Pillow cannot read this format; convert it to JPEG, or register a Pillow plugin such as "
    "pillow-heif before making the loader"
)
_A_FILE = re.compile(r"\.[a-z][a-z0-9]{0,3}$")


@dataclass
class Listing:
    """What a folder holds. `images` has, for each subfolder, its sorted and NUL-joined paths."""

    root: str
    images: dict[str, str] = field(default_factory=dict)
    image_count: int = 0
    shards: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    others: dict[str, str] = field(default_factory=dict)  # one file for each other extension
    damage: dict[str, Failure] = field(default_factory=dict)
    without_samples: list[str] = field(default_factory=list)  # empty or unreadable folders
    links: list[str] = field(default_factory=list)
    packs: list[str] = field(default_factory=list)  # the folders that have a pack.json
    excluded: list[str] = field(default_factory=list)


def search(root: str, exclude: Sequence[str] | None = None) -> Listing:
    """List each folder under `root` once, however many links lead to it."""
    listing, extensions = Listing(root), readable_extensions()
    real_root = os.path.join(os.path.realpath(root), "")
    waiting, seen, is_excluded = deque([""]), set(), excluded_by(exclude)
    while waiting:
        relative = waiting.popleft()
        real = os.path.join(os.path.realpath(os.path.join(root, relative)), "")
        # A link to a folder above the root is a loop too, and would pull in its neighbours.
        if real in seen or (relative and real_root.startswith(real)):
            continue
        seen.add(real)
        images, unsupported = [], []
        try:
            entries = retrying(list_entries, os.path.join(root, relative))
        except FatalReadError:
            raise
        except OSError as error:
            if not relative:
                raise OSError(error.errno, describe(error), root) from error
            listing.damage[os.path.join(root, relative)] = Failure.of(error)
            entries = []
        entries = [
            (entry, holds_more) for entry, holds_more in entries if not is_hidden(entry.name)
        ]
        if not entries:
            listing.without_samples.append(relative.rstrip("/"))
        for entry, holds_more in entries:
            path, lower = relative + entry.name, entry.name.lower()
            if exclude and is_excluded(path):
                listing.excluded.append(entry.path)
                continue
            if entry.is_symlink():
                listing.links.append(entry.path)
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
                unsupported.append(path)
            elif entry.name == MANIFEST:
                listing.packs.append(os.path.dirname(entry.path))
            elif entry.is_symlink() and not _A_FILE.search(lower) and _leads_nowhere(entry.path):
                raise FileNotFoundError(
                    f"{entry.path} is a link to nothing, so its images would be missing and other "
                    "classes would take its number; mount its disk, or remove the link."
                )
            elif len(listing.others) < 20:
                listing.others.setdefault(os.path.splitext(lower)[1], entry.path)
        # A camera saves a JPEG beside each raw file, and then no picture is missing.
        stems = {os.path.splitext(path)[0] for path in images} if unsupported else set()
        lost = (path for path in unsupported if os.path.splitext(path)[0] not in stems)
        listing.unsupported += (os.path.join(root, path) for path in lost)
        if images:
            listing.images[relative.rstrip("/")] = "\0".join(images) + "\0"
            listing.image_count += len(images)
    listing.shards.sort(key=with_slashes)
    return listing


def _leads_nowhere(link: str) -> bool:
    """A link that leads to itself is a loop, and hides nothing."""
    return not exists(link) and not os.path.islink(os.path.realpath(link))


def list_entries(folder: str) -> list[tuple[os.DirEntry[str], bool]]:
    """By name, each with whether it is a folder or a link to one."""
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    return [(e, is_folder(e.path) if e.is_symlink() else e.is_dir()) for e in entries]


def folder_of_images(listing: Listing, options: SourceOptions) -> FileStore:
    """The images in ImageFolder's order, with its classes: the subfolders at the top.

    A split's folder takes the place of the top.
    """
    root, wanted = listing.root, options.split
    require_group_by_folder(options.group_key, f"The images in {root}")
    tops, wanted = _tops(listing, wanted)
    classes = _classes(listing.images, tops, wanted)
    folders = sorted(classes, key=lambda folder: (classes[folder], folder))
    names = _class_names(listing, tops, wanted)
    if names and names <= (of_training := _class_names(listing, tops, "train")):
        names = of_training  # so held-out data keeps the training numbers
    counts = [listing.images[folder].count("\0") for folder in folders]
    table = ClassTable.of_names([classes[folder] for folder in folders], counts).only(sorted(names))
    packed = b"".join(os.fsencode(listing.images[folder]) for folder in folders)
    paths = PackedStrings(np.frombuffer(packed, np.uint8), root)
    refuse_strays(root, list(map(paths.stored, some_neighbours(len(paths)))), options, folders)
    doubt = _wrapper(root, folders, names) if not options.rules_of_0_2 else None
    return FileStore(paths, options, doubt or table, links=listing.links)


def _tops(listing: Listing, wanted: str | None) -> tuple[dict[str, str], str]:
    """The folders that are splits, each with its split; and the split to take."""
    root = listing.root
    by_name = None if is_named_for(root, wanted) else wanted
    tops = dict(splits_of_paths(listing.images, by_name).values())
    if tops and wanted != by_name:  # the root is named for a split, but holds several
        tops = dict(splits_of_paths(listing.images, wanted).values())
    taken = splits_to_take(root, tops.values(), wanted, [root])
    if taken is None or wanted is None:
        return {"": "all"}, "all"
    by_parent: dict[str, list[str]] = {}
    for top in sorted(top for top, split in tops.items() if split in taken):
        by_parent.setdefault(os.path.dirname(top), []).append(top)
    for siblings in by_parent.values():
        exact = [top for top in siblings if split_key(os.path.basename(top)) == wanted]
        if len(chosen := exact or siblings) > 1:
            raise InputError(
                f"{root} has several folders for split={wanted!r}, of which some may hold masks: "
                f"{', '.join(chosen[:10])}. Give split the name of the one that you mean, or give "
                "a list of several folders."
            )
        tops |= dict.fromkeys(siblings, "") | {chosen[0]: wanted}
    return tops, wanted


def _wrapper(root: str, folders: list[str], classes: set[str]) -> ColumnError | None:
    """Where the only class has several subfolders, those may be the real classes."""
    if len(classes) != 1:
        return None
    (name,) = classes
    inside = [parts for parts in (folder.split("/") for folder in folders) if name in parts]
    depth = len(os.path.commonprefix(inside))  # noqa: RUF071
    if name not in inside[0][:depth] or len({x[depth] for x in inside if len(x) > depth}) < 2:
        return None
    wrapper = os.path.join(root, *inside[0][:depth])
    return ColumnError(
        f"{root} has the one class {name!r}, and the subfolders of {wrapper} may be the real "
        f"classes. For those, give {wrapper} as the data; for the one class, give a list file."
    )


def _classes(folders: Iterable[str], tops: dict[str, str], split: str | None) -> dict[str, str]:
    """Each of a split's folders, with its class. `tops` has each split's top folders.

    The class is the subfolder of the top; or in a layout such as cat/train and cat/val, its parent.
    """
    depth = max((top.count("/") + 1 for top in tops if top), default=0)
    has_classes_above = len({top.rpartition("/")[0] for top in tops}) > 1
    classes = {}
    for folder in folders:
        parts = folder.split("/")
        if tops.get("/".join(parts[:depth])) == split:
            above = parts[depth - 2] if has_classes_above else ""
            below = parts[depth:]
            if depth and below[:1] == [parts[depth - 1]]:  # train/train, as unzipping leaves it
                below = below[1:]
            classes[folder] = below[0] if below else above
    return classes


def _class_names(listing: Listing, tops: dict[str, str], split: str | None) -> set[str]:
    """Among other classes, a subfolder with nothing in it is a class with no samples."""
    names = {*_classes(listing.images, tops, split).values()} - {""}
    empty = _classes(listing.without_samples, tops, split).items()
    return names and names | {name for at, name in empty if name and at.rpartition("/")[2] == name}


def why_empty(listing: Listing) -> str:
    text = (
        f"There are no images or shards in {listing.root}; looked in all its subfolders for "
        f"{' '.join(EXTENSIONS + SHARD_EXTENSIONS)}."
    )
    if listing.excluded:
        return f"{text} exclude leaves out {listing.excluded[0]} and any others; narrow it."
    if unread := listing.unsupported:
        return (
            f"{text} Pillow cannot read {len(unread)} file(s), such as {min(unread)}; convert them."
        )
    for path in listing.others.values():
        with contextlib.suppress(OSError, ValueError):
            if foreign := foreign_format(read_extent(path, 0, min(512, os.path.getsize(path)))):
                return f"{text} It holds {path}, and {foreign}."
    return text
